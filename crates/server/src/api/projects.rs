//! Keeps the host folders that API callers name inside `--projects`.

use std::path::{Path, PathBuf};

use belljar_protocol::{
    Code, Error, Result,
    sandbox::{PolicyChoice, SandboxSpec},
};

/// Without a folder, callers can mount nothing.
pub struct Projects(Option<PathBuf>);

impl Projects {
    pub fn new(folder: Option<&Path>) -> Result<Self> {
        let resolve = |folder: &Path| {
            // The final slash makes anything but a folder an error.
            folder.join("").canonicalize().map_err(|error| {
                Error::invalid("projects", format_args!("{}: {error}", folder.display()))
            })
        };
        folder.map(resolve).transpose().map(Self)
    }

    pub fn folder(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// Of the folders directly in it that can be mounted and are not hidden, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        let Some(root) = &self.0 else { return Ok(Vec::new()) };
        let unreadable = |error| Error::unavailable(format_args!("{}: {error}", root.display()));
        let names = root.read_dir().map_err(unreadable)?.flatten();
        let mut names: Vec<_> = names.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.retain(|name| {
            !name.starts_with('.') && self.resolve(name.as_ref(), "").is_ok_and(|it| it.is_dir())
        });
        names.sort();
        Ok(names)
    }

    /// Replaces each host path in `spec` with what it resolves to.
    pub fn confine(&self, spec: &mut SandboxSpec) -> Result<()> {
        if spec.policy.as_ref().and_then(PolicyChoice::file).is_some() {
            return Err(Error::invalid(
                "policy",
                "give a policy's name, or the policy itself, not a path",
            ));
        }
        if let Some(workspace) = &mut spec.workspace {
            *workspace = self.resolve(workspace, "workspace")?;
        }
        if let Some(upload) = &mut spec.upload {
            *upload = self.resolve(upload, "upload")?;
        }
        for mount in &mut spec.mounts {
            mount.source = self.resolve(&mount.source, "mounts")?;
        }
        Ok(())
    }

    pub fn resolve(&self, path: &Path, field: &str) -> Result<PathBuf> {
        let Some(root) = &self.0 else {
            let cause = "this server mounts no host folders; start it with --projects DIR";
            return Err(Error { field: Some(field.into()), ..Error::new(Code::Forbidden, cause) });
        };
        // One answer for "missing" and "elsewhere", which tells nothing about the rest of the host.
        let resolved = root.join(path).canonicalize().ok();
        resolved.filter(|resolved| resolved.starts_with(root) && resolved != root).ok_or_else(
            || {
                let cause = format_args!(
                    "{path:?} does not lead to anything under the server's --projects folder, {}",
                    root.display()
                );
                Error::invalid(field, cause)
            },
        )
    }
}
