//! The limits of a native sandbox, and what this machine can enforce of them.

use std::{sync::LazyLock, thread::available_parallelism};

use belljar_linux::cgroup::Cgroup;
use belljar_protocol::{ByteSize, Error, Result, sandbox::Limits};

use crate::budget::memory_figure;

const DEFAULT_PROCESSES: u64 = 4096;
const CGROUP_REMEDY: &str = "start Belljar from a login where `systemd-run --user --scope true` works (Debian's package is \
     dbus-user-session), or as a service with Delegate=yes; in a container, limit the container";
/// Before version 252, systemd gives users only the controllers for memory and processes.
const CPU_REMEDY: &str =
    "add Delegate=cpu under [Service] with `sudo systemctl edit user@.service`, and log in anew";

static MACHINE_MEMORY: LazyLock<u64> =
    LazyLock::new(|| memory_figure("MemTotal:").unwrap_or(8 << 30));
static MACHINE_CORES: LazyLock<usize> =
    LazyLock::new(|| available_parallelism().map_or(1, usize::from));

pub struct InForce {
    pub memory: u64,
    /// Without a quota, the sandbox has the weight of one process among the others.
    pub cpus: Option<f64>,
    pub processes: u64,
    pub scratch: u64,
    pub disk: Option<ByteSize>,
}

impl InForce {
    pub fn new(asked: Limits) -> Self {
        let half = |bytes: u64| (bytes / 2) >> 20 << 20;
        let memory = asked.memory.map_or_else(|| half(*MACHINE_MEMORY), |size| size.0);
        Self {
            memory,
            // Cgroup v1 refuses a quota above that of the group around it.
            cpus: asked.cpus.map(|cpus| cpus.min(*MACHINE_CORES as f64)),
            processes: asked.processes.unwrap_or(DEFAULT_PROCESSES),
            scratch: asked.scratch.map_or(half(memory), |size| size.0),
            disk: asked.disk,
        }
    }

    /// No kill frees this, `/run` or `/tmp`, so together they leave room for the guest and a command.
    pub fn shared_memory(&self) -> u64 {
        self.scratch.min(self.memory_beside_scratch() / 2)
    }

    pub fn run_folder(&self) -> u64 {
        self.scratch.min(self.memory_beside_scratch() / 16).min(64 << 20)
    }

    /// For where the memory limit is a cgroup's.
    pub fn check_scratch(&self) -> Result<()> {
        let most = self.memory - self.memory_beside_scratch();
        if self.scratch <= most {
            return Ok(());
        }
        let cause = format!(
            "/tmp counts as memory, so it can be at most {}, three quarters of the memory limit",
            ByteSize(most).rounded()
        );
        Err(Error::invalid("limits.scratch", cause))
    }

    /// At least a quarter. Where the memory limit is a cgroup's, a larger `/tmp` is refused.
    fn memory_beside_scratch(&self) -> u64 {
        self.memory.saturating_sub(self.scratch).max(self.memory / 4)
    }
}

impl From<InForce> for Limits {
    fn from(limits: InForce) -> Self {
        Self {
            memory: Some(ByteSize(limits.memory)),
            cpus: limits.cpus,
            processes: Some(limits.processes),
            scratch: Some(ByteSize(limits.scratch)),
            disk: limits.disk,
        }
    }
}

/// The limits on processes and scratch space need no cgroup.
pub fn check_enforceable(asked: &Limits, cgroup: &Cgroup) -> Result<()> {
    if cgroup.memory.is_some() {
        InForce::new(*asked).check_scratch()?;
    }
    let lacking = if asked.memory.is_some() && cgroup.memory.is_none() {
        "memory"
    } else if asked.cpus.is_some() && cgroup.cpu.is_none() {
        "cpus"
    } else {
        return Ok(());
    };
    let remedy = remedy(cgroup);
    let cause = format!("it cannot be enforced, as no cgroup is delegated for it; {remedy}");
    Err(Error::invalid(format!("limits.{lacking}"), cause))
}

pub fn remedy(cgroup: &Cgroup) -> &'static str {
    if cgroup.unified { CPU_REMEDY } else { CGROUP_REMEDY }
}

/// How the defaults are weaker on this machine, if they are.
pub fn shortfall(cgroup: &Cgroup) -> Option<String> {
    cgroup.memory.is_none().then(|| {
        "this sandbox has no cgroup, so rlimits apply: the memory limit holds for each process, not \
         for their sum. `--memory` asks systemd for one; see `belljar doctor`"
            .into()
    })
}
