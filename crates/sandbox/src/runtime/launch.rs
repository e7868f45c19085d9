//! All that a runtime is told of a sandbox.

use std::{
    fs,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
};

use belljar_linux::Step;
use belljar_protocol::{AbsolutePath, Result, places::Places, tracker::TrackerConfig};

use super::native::host_id;
use crate::{
    images::Images,
    network::trust::Trust,
    resolve::{Protected, Resolved},
    settings::SandboxSettings,
    unavailable,
};

/// Host folders for what a sandbox writes outside its workspace.
pub struct Storage {
    pub home: PathBuf,
    /// See [`belljar_linux::jail::Jail::layer_stores`].
    pub layer_stores: Vec<PathBuf>,
}

pub struct Launch<'a> {
    pub id: &'a str,
    /// No start of it was ever tried, so a runtime has nothing to look for.
    pub is_new: bool,
    /// The sandbox's own folder in the state.
    pub folder: &'a Path,
    pub storage: &'a Storage,
    pub volumes: &'a Path,
    pub components: &'a Path,
    /// As the workload sees them.
    pub places: &'a Places,
    pub images: &'a Images,
    pub resolved: &'a Resolved,
    pub settings: &'a SandboxSettings,
    pub protected: &'a Protected,
    /// Patterns of workspace paths to cover.
    pub hidden: &'a [String],
    pub trust: &'a Trust,
    pub agent: Option<&'a crate::Agent>,
    /// Settings by which git offers the placeholders of secrets.
    pub git_credentials: String,
    pub tracker: Option<TrackerConfig>,
    pub resumable: bool,
}

impl Launch<'_> {
    pub fn own_workspace(&self) -> PathBuf {
        self.folder.join("workspace")
    }

    /// Each with its place in the sandbox, unless the creator has put something else there.
    pub fn agent_folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let all =
            self.agent.iter().flat_map(|agent| agent.folders(self.volumes, &self.storage.home));
        all.filter(|(_, place)| self.resolved.targets().all(|target| **target != **place)).collect()
    }

    pub fn make_folders(&self) -> Result<()> {
        let volumes = self.resolved.volumes.iter().map(|volume| self.volumes.join(&volume.name));
        let workspace = self.resolved.workspace.is_none().then(|| self.own_workspace());
        let storage = [self.storage.home.clone(), self.storage.layer_stores[0].clone()];
        let agents = self.agent_folders().into_iter().map(|(folder, _)| folder);
        for folder in volumes.chain(workspace).chain(storage).chain(agents) {
            fs::create_dir_all(&folder)
                .and_then(|()| host_id().map_or(Ok(()), |id| lchown(&folder, Some(id), Some(id))))
                .step(|| format!("make {}", folder.display()))
                .map_err(unavailable)?;
        }
        Ok(())
    }

    pub fn host_folders(&self) -> Vec<AbsolutePath> {
        let workspace = self.resolved.workspace.as_ref().and(self.places.workspace.parse().ok());
        let workspace =
            workspace.filter(|_| self.resolved.writable_workspace && !self.resolved.draft);
        let writable =
            self.resolved.mounts.iter().filter(|mount| mount.writable && mount.source.is_dir());
        workspace.into_iter().chain(writable.map(|mount| mount.target.clone())).collect()
    }
}
