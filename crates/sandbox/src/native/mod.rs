//! The native runtime: Linux namespaces over the host's own system folders and toolchains.
//!
//! It describes a sandbox as a [`Jail`], starts the guest in it, and hands back a byte stream.

mod diagnosis;
mod environment;
mod etc;
mod executable;
mod git_identity;
mod launcher;
mod layout;
mod limits;
mod process;
mod toolchains;

use std::{
    fs,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use belljar_linux::{Step, cgroup::Cgroup, jail::Jail, mount_table};
use belljar_protocol::{
    AbsolutePath, Error, Result, USER_ID, WORKSPACE, control::GuestConfig, random_id,
    sandbox::Limits, tracker::TrackerConfig,
};
pub use diagnosis::{Check, Finding};
pub use executable::GuestExecutable;
pub use process::{GuestProcess, left_traces, reap};
use tokio::net::UnixStream;

use self::{launcher::Launcher, layout::Layout, limits::InForce, toolchains::Toolchains};
use crate::{
    network::trust::Trust,
    resolve::{Protected, Resolved},
    settings::SandboxSettings,
    unavailable,
};

/// What the workload is on the host when root starts it. No account database hands out this range.
const UNPRIVILEGED_ID: u32 = 0x7000_0000;

/// A draft's files have their project's sizes and times only, and git would read them all again.
const DRAFT_GIT: &str = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n";

pub struct Native {
    pub guest: &'static GuestExecutable,
    cgroup: OnceLock<Cgroup>,
    /// For sandboxes without a project.
    git_settings: OnceLock<String>,
}

/// Host folders for what a sandbox writes outside its workspace.
pub struct Storage {
    pub home: PathBuf,
    /// See [`Jail::layer_stores`].
    pub layer_stores: Vec<PathBuf>,
}

pub struct Launch<'a> {
    pub id: &'a str,
    /// The sandbox's own folder in the state.
    pub folder: &'a Path,
    pub storage: &'a Storage,
    pub volumes: &'a Path,
    pub components: &'a Path,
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

pub struct Started {
    pub process: GuestProcess,
    pub stream: UnixStream,
    /// Folders outside the home where what the workload installs stays in the sandbox.
    pub private_folders: Vec<String>,
}

impl Launch<'_> {
    fn own_workspace(&self) -> PathBuf {
        self.folder.join("workspace")
    }

    /// Each with its place in the sandbox, unless the creator has put something else there.
    fn agent_folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let all =
            self.agent.iter().flat_map(|agent| agent.folders(self.volumes, &self.storage.home));
        all.filter(|(_, place)| self.resolved.targets().all(|target| **target != **place)).collect()
    }

    fn make_folders(&self) -> Result<()> {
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

    fn host_folders(&self) -> Vec<AbsolutePath> {
        let workspace = self.resolved.workspace.as_ref().and(WORKSPACE.parse().ok());
        let workspace =
            workspace.filter(|_| self.resolved.writable_workspace && !self.resolved.draft);
        let writable =
            self.resolved.mounts.iter().filter(|mount| mount.writable && mount.source.is_dir());
        workspace.into_iter().chain(writable.map(|mount| mount.target.clone())).collect()
    }
}

impl Native {
    pub fn new(guest: &'static GuestExecutable) -> Self {
        Self { guest, cgroup: OnceLock::new(), git_settings: OnceLock::new() }
    }

    pub fn limits(&self, asked: Limits) -> InForce {
        InForce::new(asked)
    }

    pub fn measures_memory(&self) -> bool {
        self.cgroup().memory.is_some()
    }

    pub fn warnings(&self) -> Vec<String> {
        limits::shortfall(self.cgroup()).into_iter().collect()
    }

    /// Blocks until the guest is ready, or has failed.
    pub fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        let resolved = launch.resolved;
        if let Finding { detail, remedy: Some(remedy), .. } = diagnosis::kernel() {
            return Err(Error::unavailable(format_args!("{detail}; {remedy}")));
        }
        limits::check_enforceable(&resolved.limits, self.cgroup())?;
        let limits = InForce::new(resolved.limits);
        let mut launcher = Launcher::spawn(self.guest.load()?, launch.folder)?;
        launch.make_folders()?;

        let writable = resolved.writable();
        let toolchains = match launch.settings.toolchains {
            true => Toolchains::find(
                &toolchains::Host::this(),
                launch.protected,
                resolved.workspace.as_deref(),
                &writable,
            ),
            false => Toolchains::default(),
        };
        let host_mounts = mount_table::read().map_err(unavailable)?;
        let jail = Jail {
            hostname: etc::HOSTNAME.into(),
            user_id: USER_ID,
            host_id: host_id(),
            // Ids repeat between state folders, which can share a parent group.
            cgroup: self.cgroup().child(&format!("belljar-{}-{}", launch.id, random_id(4))),
            layer_stores: launch.storage.layer_stores.clone(),
            mounts: Layout { launch, host_mounts: &host_mounts }.mounts(&toolchains, &limits),
            seeds: toolchains.seeds.clone(),
        };
        launcher.enter(&jail, launch.hidden, &limits)?;
        let config = GuestConfig {
            git_settings: match &resolved.workspace {
                Some(workspace) if resolved.draft => {
                    git_identity::settings(workspace, &writable) + DRAFT_GIT
                }
                Some(workspace) => git_identity::settings(workspace, &writable),
                None => self
                    .git_settings
                    .get_or_init(|| git_identity::settings(Path::new("/"), &writable))
                    .clone(),
            } + &launch.git_credentials,
            env: environment::for_workload(launch, &toolchains),
            shell: resolved.shell.clone(),
            max_sessions: launch.settings.max_sessions,
            resumable: launch.resumable,
            own_scratch: !resolved.targets().any(|target| **target == *Path::new("/tmp")),
            host_folders: launch.host_folders(),
            host_ports: resolved.network.host_ports.clone(),
            ssh_agent: resolved.network.ssh_agent,
            tracker: launch.tracker.clone(),
            max_processes: limits.processes,
            max_process_memory: jail.cgroup.memory.is_none().then_some(limits.memory),
        };
        let (process, stream) = launcher.finish(&config)?;
        let private_folders =
            toolchains.views.iter().map(|view| view.path.display().to_string()).collect();
        Ok(Started { process, stream, private_folders })
    }

    fn cgroup(&self) -> &Cgroup {
        self.cgroup.get_or_init(|| Cgroup::delegated(&mount_table::read().unwrap_or_default()))
    }
}

pub fn host_id() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(UNPRIVILEGED_ID)
}
