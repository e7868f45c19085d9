//! The native runtime: Linux namespaces over the host's system folders and toolchains, or an image.
//!
//! It describes a sandbox as a [`Jail`], starts the guest in it, and hands back a byte stream.

mod diagnosis;
mod etc;
mod executable;
mod image;
mod launcher;
mod layout;
mod limits;
mod process;
mod toolchains;

use std::{path::Path, sync::OnceLock};

use belljar_linux::{cgroup::Cgroup, jail::Jail, mount_table};
use belljar_protocol::{
    Error, Result, USER_ID, control::GuestConfig, random_id, runtime::RuntimeKind, sandbox::Limits,
};
pub use diagnosis::{Check, Finding};
pub use executable::{GuestExecutable, collect_guests};
pub use limits::InForce;
pub use process::{GuestProcess, left_traces, reap, record_guest};
use rustix::process::Signal;
pub use toolchains::Toolchains;

use self::{image::Base, launcher::Launcher, layout::Layout};
use super::{Driver, Launch, Started, environment, git_identity};
use crate::{Home, resolve::Protected, settings::SandboxSettings, unavailable};

/// What the workload is on the host when root starts it. No account database hands out this range.
const UNPRIVILEGED_ID: u32 = 0x7000_0000;

/// A draft's files have their project's sizes and times only, and git would read them all again.
const DRAFT_GIT: &str = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n";

pub struct Native {
    guest: &'static GuestExecutable,
    home: Home,
    /// Sandboxes see the processes beside them, as the kernel would refuse them a `/proc`.
    shares_processes: bool,
    cgroup: OnceLock<Cgroup>,
    /// Takes its place, once systemd has been asked.
    claimed_cgroup: OnceLock<Cgroup>,
    /// For sandboxes without a project.
    git_settings: OnceLock<String>,
}

impl Native {
    pub fn new(guest: &'static GuestExecutable, settings: &SandboxSettings, home: &Home) -> Self {
        Self {
            guest,
            home: home.clone(),
            shares_processes: settings.share_covered_proc == Some(true)
                && diagnosis::proc_is_covered(),
            cgroup: OnceLock::new(),
            claimed_cgroup: OnceLock::new(),
            git_settings: OnceLock::new(),
        }
    }

    pub fn measures_memory(&self) -> bool {
        self.claim_cgroup().memory.is_some()
    }

    fn cgroup(&self) -> &Cgroup {
        self.claimed_cgroup.get().unwrap_or_else(|| self.cgroup.get_or_init(Cgroup::delegated))
    }

    fn claim_cgroup(&self) -> &Cgroup {
        self.claimed_cgroup.get_or_init(Cgroup::claim)
    }
}

impl Toolchains {
    pub fn of(launch: &Launch<'_>) -> Self {
        match launch.settings.toolchains {
            true => Self::find(
                &toolchains::Host::this(),
                launch.protected,
                launch.resolved.workspace.as_deref(),
                &launch.resolved.writable(),
            ),
            false => Self::default(),
        }
    }
}

impl Driver for Native {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Native
    }

    fn keeps_promises(&self) -> bool {
        !self.shares_processes
    }

    fn limits(&self, asked: Limits) -> Limits {
        InForce::new(asked).into()
    }

    fn examine(&self, home: &Home, protected: &Protected) -> Vec<Finding> {
        self.findings(home, protected)
    }

    fn warnings(&self) -> Vec<String> {
        let shared = self.shares_processes.then(|| diagnosis::SHARED_PROCESSES.into());
        limits::shortfall(self.cgroup()).into_iter().chain(shared).collect()
    }

    fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        let resolved = launch.resolved;
        if let Finding { detail, remedy: Some(remedy), .. } = diagnosis::kernel() {
            return Err(Error::unavailable(format_args!("{detail}; {remedy}")));
        }
        if launch.resumable || resolved.limits.memory.is_some() || resolved.limits.cpus.is_some() {
            self.claim_cgroup();
        }
        limits::check_enforceable(&resolved.limits, self.cgroup())?;
        let limits = InForce::new(resolved.limits);
        let base = resolved
            .image
            .as_ref()
            .map(|name| Base::prepare(launch, name, self.guest, &self.home))
            .transpose()?;
        let mut launcher = Launcher::spawn(self.guest.load(&self.home)?, launch.folder)?;
        launch.make_folders()?;

        let writable = resolved.writable();
        let toolchains =
            if base.is_some() { Toolchains::default() } else { Toolchains::of(launch) };
        let host_mounts = mount_table::read().map_err(unavailable)?;
        let trust = base.as_ref().map_or(launch.trust, |base| &base.trust);
        let layout = Layout { launch, host_mounts: &host_mounts, trust };
        let (mounts, seeds) = match &base {
            Some(base) => layout.on_image(base, &limits),
            None => (layout.on_machine(&toolchains, &limits), toolchains.seeds.clone()),
        };
        let jail = Jail {
            hostname: etc::HOSTNAME.into(),
            user_id: USER_ID,
            host_id: host_id(),
            // Ids repeat between state folders, which can share a parent group.
            cgroup: self.cgroup().child(&format!("belljar-{}-{}", launch.id, random_id(4))),
            layer_stores: launch.storage.layer_stores.clone(),
            is_image: base.is_some(),
            shares_processes: self.shares_processes,
            mounts,
            seeds,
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
            env: match &base {
                Some(base) => base.variables(launch),
                None => environment::on_machine(launch, &toolchains.path, toolchains.env.clone()),
            },
            shell: resolved.shell.clone(),
            max_sessions: launch.settings.max_sessions,
            resumable: launch.resumable,
            own_scratch: !resolved.targets().any(|target| **target == *Path::new("/tmp")),
            host_folders: launch.host_folders(),
            host_ports: resolved.network.host_ports.clone(),
            ssh_agent: resolved.network.ssh_agent,
            tracker: launch.tracker.clone(),
            max_processes: Some(limits.processes),
            max_process_memory: jail.cgroup.memory.is_none().then_some(limits.memory),
            contained: None,
        };
        let (mut process, stream) = launcher.finish(&config)?;
        if self.shares_processes {
            process = process.ending_by(Signal::TERM);
        }
        let private_folders = match base {
            Some(_) => image_folders(),
            None => toolchains.views.iter().map(|view| view.path.display().to_string()).collect(),
        };
        let (process, stream) = (Box::new(process), Box::new(stream));
        Ok(Started { process, stream, cgroup: jail.cgroup, private_folders })
    }
}

/// Those of an image where what is installed stays in the sandbox.
pub fn image_folders() -> Vec<String> {
    image::SYSTEM.iter().map(ToString::to_string).collect()
}

pub fn host_id() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(UNPRIVILEGED_ID)
}
