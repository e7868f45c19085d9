//! Finds the programs on the user's `PATH`, and the least of the host that makes them work.

mod known;
mod secrets;

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use belljar_linux::jail::{Content, Entry};
use belljar_protocol::HOME;

use self::known::{
    ALWAYS_SHOWN, FOLDER_VARIABLES, MANAGERS, Manager, PREFIX_PARTS, VERSION_VARIABLES,
};
use super::layout::SYSTEM;
use crate::{disk, resolve::Protected};

/// Never shown, even when they are on `PATH`: they hold everybody's files and sockets.
const SHARED: &[&str] = &["/dev/shm", "/etc", "/home", "/mnt", "/run", "/srv", "/tmp", "/var/tmp"];
/// Not the user's own programs: kernel files, launchers that need the host's daemons, and Windows.
const FOREIGN: &[&str] =
    &["/dev", "/proc", "/sys", "/snap", "/var/lib/flatpak", "/var/lib/snapd", "/mnt/c"];

/// The user's side of the machine.
pub struct Host {
    home: PathBuf,
    env: BTreeMap<String, String>,
}

impl Host {
    pub fn this() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        Self {
            home: home.unwrap_or_else(|| "/nonexistent".into()),
            env: env::vars_os().filter_map(text).collect(),
        }
    }

    fn folder(&self, manager: &Manager) -> Option<PathBuf> {
        let set = manager.variable.and_then(|name| self.env.get(name)).map(PathBuf::from);
        set.unwrap_or_else(|| self.home.join(manager.default)).canonicalize().ok()
    }
}

/// A host path, shown at the same path: a folder copy-on-write, a file read-only.
pub struct View {
    pub path: PathBuf,
    pub hidden: Vec<PathBuf>,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub struct Toolchains {
    pub views: Vec<View>,
    /// Host links outside the views that programs are reached by, and their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub seeds: Vec<Entry>,
    pub path: Vec<String>,
    pub env: BTreeMap<String, String>,
}

struct Search<'a> {
    host: &'a Host,
    protected: &'a Protected,
    workspace: Option<&'a Path>,
    /// The workload can change these, so no link in them may choose what else is shown.
    writable: &'a [&'a Path],
    managers: Vec<(&'static Manager, PathBuf)>,
    found: Toolchains,
}

impl Toolchains {
    pub fn find(
        host: &Host,
        protected: &Protected,
        workspace: Option<&Path>,
        writable: &[&Path],
    ) -> Self {
        let managers = MANAGERS.iter().filter_map(|manager| Some((manager, host.folder(manager)?)));
        let mut search = Search {
            host,
            protected,
            workspace,
            writable,
            managers: managers.collect(),
            found: Self::default(),
        };

        for entry in host.env.get("PATH").into_iter().flat_map(|path| path.split(':')) {
            if Path::new(entry).is_absolute() && search.add_path_entry(Path::new(entry)) {
                search.found.path.push(entry.into());
            }
        }
        for (manager, folder) in search.managers.clone() {
            if manager.variable.is_some_and(|name| ALWAYS_SHOWN.contains(&name)) {
                search.add_managed(&folder);
            }
        }
        search.add_user_site_packages();
        search.finish()
    }
}

impl Search<'_> {
    /// Returns whether the sandbox shows the folder.
    fn add_path_entry(&mut self, entry: &Path) -> bool {
        if self.in_workspace(entry) {
            return true;
        }
        let Some(folder) = self.resolve(entry).filter(|folder| folder.is_dir()) else {
            return false;
        };
        if !self.shows(&folder) && !self.add_managed(&folder) && self.add_unmanaged(&folder) {
            // Installers put a link here to a program that lives elsewhere.
            for link in disk::children(&folder).filter(|path| path.is_symlink()) {
                self.add_program(&link);
            }
        }
        self.shows(&folder)
    }

    fn add_program(&mut self, link: &Path) {
        let Some(program) = self.resolve(link).filter(|program| is_program(program)) else {
            return;
        };
        let folder = program.parent().unwrap_or(&program);
        if self.shows(&program) || self.add_managed(folder) {
            return;
        }
        let modules = folder.ancestors().filter(|above| above.ends_with("node_modules")).last();
        match modules {
            Some(modules) => self.add_view(modules),
            None if folder.ends_with("bin") => self.add_unmanaged(folder),
            None => self.add_view(&program),
        };
    }

    /// Adds the manager's folder, conda installation or virtual environment that `folder` is in.
    fn add_managed(&mut self, folder: &Path) -> bool {
        if let Some((manager, root)) =
            self.managers.iter().find(|(_, root)| folder.starts_with(root)).cloned()
        {
            let needed = self
                .managers
                .iter()
                .find(|(other, _)| Some(other.default) == manager.needs)
                .cloned();
            if let Some((_, needed)) = needed {
                self.add_view(&needed);
            }
            return self.add_view(&root);
        }
        let is_installation =
            |above: &&Path| above.join("conda-meta").is_dir() || above.join("Cellar").is_dir();
        if let Some(root) = folder.ancestors().take(4).filter(is_installation).last() {
            return self.add_view(root);
        }
        // Only its own parts, as people make a virtual environment at the top of a project too.
        let Some(settings) =
            folder.parent().map(|root| root.join("pyvenv.cfg")).filter(|file| file.is_file())
        else {
            return false;
        };
        for part in ["bin", "lib", "lib64", "pyvenv.cfg"].map(|part| settings.with_file_name(part))
        {
            // It may lie in another sandbox's workspace, whose links must not lead us out of it.
            if part.canonicalize().is_ok_and(|real| real.parent() == part.parent()) {
                self.resolve(&part).map(|part| self.add_view(&part));
            }
        }
        self.add_program(&folder.join("python"));
        self.shows(folder)
    }

    fn add_unmanaged(&mut self, folder: &Path) -> bool {
        let home = &self.host.home;
        // Beside `~/bin` and `~/.local/bin` lie the user's data.
        let prefix = folder.parent().filter(|prefix| {
            folder.ends_with("bin") && *prefix != home && *prefix != home.join(".local")
        });
        if let Some(prefix) = prefix {
            // Go's standard library is source.
            let go_source = prefix.join("go.env").exists().then_some(&"src");
            for part in PREFIX_PARTS.iter().chain(go_source).map(|part| prefix.join(part)) {
                if part.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
                    self.add_view(&part);
                }
            }
        }
        self.add_view(folder)
    }

    /// What `pip install --user` put on the host, which the scripts in `~/.local/bin` import.
    fn add_user_site_packages(&mut self) {
        for version in disk::children(&self.host.home.join(".local/lib")) {
            let packages = version.join("site-packages");
            if packages.canonicalize().is_ok_and(|real| real == packages)
                && let Ok(relative) = packages.strip_prefix(&self.host.home)
                && self.add_view(&packages)
            {
                let pointer = Path::new(HOME).join(relative).join("belljar-host.pth");
                self.found
                    .seeds
                    .push(Entry::new(pointer, Content::File(format!("{}\n", packages.display()))));
            }
        }
    }

    /// Returns whether the sandbox shows `path`, which has no links.
    fn add_view(&mut self, path: &Path) -> bool {
        let forbidden = path.to_str().is_none()
            || self.protected.objection(path).is_some()
            || SHARED.iter().any(|shared| Path::new(shared).starts_with(path))
            || FOREIGN.iter().any(|foreign| path.starts_with(foreign));
        let known = self.found.views.iter().any(|view| path.starts_with(&view.path));
        if !(forbidden || known || self.in_workspace(path)) {
            let (mut hidden, mut entries) = (Vec::new(), Vec::new());
            if self
                .managers
                .iter()
                .any(|(manager, root)| manager.default == ".cargo" && root == path)
            {
                (hidden, entries) = secrets::cargo_settings(path);
            }
            if path.is_dir() {
                hidden.extend(secrets::hidden(path));
            }
            self.found.views.retain(|view| !view.path.starts_with(path));
            self.found.views.push(View { path: path.into(), hidden, entries });
        }
        self.shows(path)
    }

    /// Follows the links in `path` and notes each, so that the same path works in the sandbox.
    fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut resolved, mut rest) = (PathBuf::new(), path.to_owned());
        for _ in 0..belljar_protocol::MAX_LINKS {
            let mut parts = rest.components();
            let target = loop {
                match parts.next() {
                    None => return Some(resolved),
                    Some(Component::ParentDir) => drop(resolved.pop()),
                    Some(part) => resolved.push(part),
                }
                if self.in_workspace(&resolved) {
                    return None;
                }
                match fs::read_link(&resolved) {
                    Ok(_) if self.writable.iter().any(|top| resolved.starts_with(top)) => {
                        return None;
                    }
                    Ok(target) => break target,
                    Err(_) => {}
                }
            };
            self.found.links.insert(resolved.clone(), target.clone());
            resolved.pop();
            rest = target.join(parts.as_path());
        }
        None
    }

    fn in_workspace(&self, path: &Path) -> bool {
        self.workspace.is_some_and(|workspace| path.starts_with(workspace))
    }

    fn shows(&self, path: &Path) -> bool {
        let private = self.protected.homes.iter().chain(&self.protected.own);
        let in_system = |system: &&str| {
            path.starts_with(system)
                && !private
                    .clone()
                    .any(|folder| folder.starts_with(system) && path.starts_with(folder))
        };
        self.in_workspace(path)
            || SYSTEM.iter().any(in_system)
            || self.found.views.iter().any(|view| path.starts_with(&view.path))
    }

    fn finish(mut self) -> Toolchains {
        let mut env = BTreeMap::new();
        for (manager, folder) in self.managers.iter().filter(|(_, folder)| self.shows(folder)) {
            env.extend(
                manager.variable.map(|name| (name.to_owned(), folder.display().to_string())),
            );
        }
        for (name, value) in &self.host.env {
            let names_shown_folder =
                FOLDER_VARIABLES.contains(&name.as_str()) && self.shows(Path::new(value));
            if names_shown_folder || VERSION_VARIABLES.contains(&name.as_str()) {
                env.insert(name.clone(), value.clone());
            }
        }
        // The system's npm cannot write to its own prefix. Under nvm it can, and nvm forbids this.
        if !env.contains_key("NVM_DIR") {
            env.insert("NPM_CONFIG_PREFIX".into(), format!("{HOME}/.local"));
        }
        let mut links = std::mem::take(&mut self.found.links);
        let holds_a_view =
            |link: &Path| self.found.views.iter().any(|view| view.path.starts_with(link));
        links.retain(|link, _| {
            !self.shows(link)
                && !holds_a_view(link)
                && !Path::new(HOME).starts_with(link)
                && !link.starts_with("/etc")
                && link != Path::new("/var/run")
        });
        // The root's own entries are covered where a home lies under /tmp.
        let seeds =
            links.iter().map(|(link, target)| Entry::new(link, Content::Link(target.clone())));
        self.found.seeds.extend(seeds);
        Toolchains { env, links, ..self.found }
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}
