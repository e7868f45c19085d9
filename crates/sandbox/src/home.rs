//! Where Belljar keeps its state and settings.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use belljar_linux::Step;
use belljar_protocol::{Error, Result};
use belljar_store::Format;

use crate::{disk, project::digest, unavailable};

/// Of all that the state folder holds. Raise it for any change that an earlier Belljar would misread.
const FORMAT: Format = Format(1);

#[derive(Debug, Clone)]
pub struct Home {
    state: PathBuf,
    config: PathBuf,
    components: PathBuf,
}

impl Home {
    /// As [`Self::find`], and makes the state folder, for its owner only.
    pub fn locate() -> Result<Self> {
        let Self { state, config, components } = Self::find()?;
        let state = make_private(&state)
            .step(|| format!("keep Belljar's state in {}", state.display()))
            .map_err(unavailable)?;
        FORMAT.mark(&state);
        Ok(Self { state, config, components })
    }

    /// `BELLJAR_HOME`, or else the XDG folders, which need not exist. Enough for reading settings.
    pub fn find() -> Result<Self> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let xdg = |name, default| {
            let base = variable(name).or_else(|| Some(env::home_dir()?.join(default)));
            base.map(|base| base.join("belljar"))
                .ok_or_else(|| Error::unavailable("this user has no home folder; set BELLJAR_HOME"))
        };
        let (state, config) = match variable("BELLJAR_HOME") {
            Some(home) => (home.clone(), home),
            None => (xdg("XDG_STATE_HOME", ".local/state")?, xdg("XDG_CONFIG_HOME", ".config")?),
        };
        FORMAT.check(&state).map_err(|error| {
            Error::unavailable(format_args!("cannot use {}: {error}", state.display()))
        })?;
        let components = variable("BELLJAR_COMPONENTS").unwrap_or_else(|| state.join("components"));
        let [config, components] = [config, components].map(|path| resolve_existing(&path));
        Ok(Self { state, config, components })
    }

    #[cfg(test)]
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self { state: folder.into(), config: folder.into(), components: folder.join("components") }
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    /// Twelve hexadecimal digits, for labelling what is kept elsewhere. They differ from those of
    /// any other state folder, a copy of this one included.
    pub fn identity(&self) -> Result<String> {
        let token = disk::token(&self.state.join("identity"))
            .step(|| "name the state folder")
            .map_err(unavailable)?;
        Ok(digest(&self.state.join(token)))
    }

    /// What `belljar setup` installs, a folder each.
    pub fn components(&self) -> &Path {
        &self.components
    }

    pub fn settings_file(&self) -> PathBuf {
        self.config.join("belljar.toml")
    }

    pub(crate) fn config(&self) -> &Path {
        &self.config
    }

    /// Policies that sandboxes choose by name.
    pub fn policies(&self) -> PathBuf {
        self.config.join("policies")
    }

    /// Copies of the policy files that lie in workspaces.
    pub(crate) fn accepted(&self) -> PathBuf {
        self.state.join("accepted")
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.state.join("belljar.db")
    }

    pub(crate) fn sandboxes(&self) -> PathBuf {
        self.state.join("sandboxes")
    }

    pub(crate) fn projects(&self) -> PathBuf {
        self.state.join("projects")
    }

    /// The file in which the built-in agent keeps its notes on a project.
    pub fn notes(&self, project: &Path) -> PathBuf {
        self.state.join("notes").join(digest(project) + ".md")
    }

    pub(crate) fn histories(&self) -> PathBuf {
        self.state.join("history")
    }

    /// The lower layers of drafts.
    pub(crate) fn bases(&self) -> PathBuf {
        self.state.join("bases")
    }

    /// Copies of the guest's executable, one for each build of Belljar.
    pub(crate) fn guests(&self) -> PathBuf {
        self.state.join("guests")
    }

    pub(crate) fn images(&self) -> PathBuf {
        self.state.join("images")
    }

    pub(crate) fn templates(&self) -> PathBuf {
        self.state.join("templates")
    }

    /// What is known of container engines.
    pub(crate) fn engines(&self) -> PathBuf {
        self.state.join("engines")
    }

    pub(crate) fn volumes(&self) -> PathBuf {
        self.state.join("volumes")
    }
}

fn make_private(folder: &Path) -> io::Result<PathBuf> {
    const STICKY: u32 = 0o1000;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::metadata(folder)?;
    if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & STICKY != 0 {
        return Err(io::Error::other(
            "it is not this user's own folder; set BELLJAR_HOME to one that is",
        ));
    }
    if found.mode() & 0o7777 != 0o700 {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    folder.canonicalize()
}

/// Resolves the links in as much of `path` as exists.
pub(crate) fn resolve_existing(path: &Path) -> PathBuf {
    path.ancestors()
        .find_map(|base| {
            Some(
                base.canonicalize()
                    .ok()?
                    .join(path.strip_prefix(base).ok()?)
                    .components()
                    .collect(),
            )
        })
        .unwrap_or_else(|| path.to_owned())
}
