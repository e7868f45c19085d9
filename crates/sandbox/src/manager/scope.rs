//! What the policy needs to know of a sandbox's folders.

use std::path::Path;

use belljar_policy::Scope;
use belljar_protocol::{AIO_DATA, AIO_HOME, WORKSPACE, places::Places};

use super::{Manager, runtime_of};
use crate::{
    resolve::Resolved,
    runtime::{NATIVE, native},
};

/// `own` are the folders outside the home where what is installed stays in the sandbox.
pub fn of(resolved: &Resolved, places: &Places, own: Vec<String>) -> Scope {
    let mounts = resolved.mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.target);
    let volumes =
        resolved.volumes.iter().filter(|volume| !volume.read_only).map(|volume| &volume.target);
    let mut scope = of_workspace(places, resolved.workspace.as_deref());
    scope.workspaces.extend(mounts.chain(volumes).map(ToString::to_string));
    Scope { own, image: resolved.image.is_some(), ..scope }
}

/// That of a sandbox with no project, mount or image. `folder` counts from its workspace.
pub fn usual_scope(folder: Option<&str>) -> Scope {
    let below = |folder| Path::new(WORKSPACE).join(folder).display().to_string();
    let folder = Some(folder.map_or_else(|| WORKSPACE.into(), below));
    Scope { folder, ..of_workspace(&Places::default(), None) }
}

fn of_workspace(places: &Places, project: Option<&Path>) -> Scope {
    let mut workspaces = vec![places.workspace.clone()];
    // On the host runtime they are not ours.
    if *places == Places::default() {
        workspaces.extend([AIO_HOME, AIO_DATA].map(String::from));
    }
    workspaces.extend(project.map(|folder| folder.display().to_string()));
    Scope { workspaces, home: places.home.clone(), folder: None, ..Scope::default() }
}

impl Manager {
    /// For judging again what a sandbox did, with its workspace as the working folder. Of one that
    /// is gone, only its `project` is known.
    pub fn past_scope(&self, id: &str, project: Option<&Path>) -> Scope {
        let gone = || of_workspace(&Places::default(), project);
        let scope = self.present_scope(id).unwrap_or_else(gone);
        Scope { folder: scope.workspaces.first().cloned(), ..scope }
    }

    fn present_scope(&self, id: &str) -> Option<Scope> {
        let spec = self.record(id).ok()?.spec;
        let resolved = Resolved::new(&spec, self.settings(), &self.0.protected).ok()?;
        let own = match (runtime_of(&spec), &spec.image) {
            (NATIVE, Some(_)) => native::image_folders(),
            _ => Vec::new(),
        };
        Some(of(&resolved, &self.places(id).ok()?, own))
    }
}
