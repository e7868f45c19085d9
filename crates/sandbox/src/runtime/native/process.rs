//! A guest's process: ending it, and clearing up after an owner that was killed.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use belljar_linux::{Step, cgroup::Cgroup};
use belljar_protocol::{Result, wire};
use futures_util::future::BoxFuture;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions},
};
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;

use crate::{runtime::Running, unavailable};

/// In a sandbox's folder while it runs: one line of JSON for each [`Trace`].
const TRACES: &str = "running";
/// How long a guest without an owner may take to save its state.
const ORPHAN_GRACE: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };
const WARDEN_GRACE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

/// Something on the host that must not outlive a sandbox.
#[derive(Serialize, Deserialize)]
enum Trace {
    Cgroup(Cgroup),
    /// `birth` tells it from a later process with its id.
    Guest {
        pid: i32,
        birth: String,
    },
}

pub struct GuestProcess {
    pidfd: AsyncFd<OwnedFd>,
    folder: PathBuf,
    ending: Signal,
}

impl GuestProcess {
    #[expect(deprecated, reason = "unsound only for a type that can change its descriptor")]
    pub fn new(pidfd: OwnedFd, folder: PathBuf) -> io::Result<Self> {
        Ok(Self { pidfd: AsyncFd::new(pidfd)?, folder, ending: Signal::KILL })
    }

    /// For a process that has others to end first.
    pub fn ending_by(self, ending: Signal) -> Self {
        Self { ending, ..self }
    }
}

impl Running for GuestProcess {
    fn exited(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.pidfd.readable().await) })
    }

    /// The kernel ends all other processes of the sandbox before it reports the guest's end.
    fn end(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            process::pidfd_send_signal(&self.pidfd, self.ending).ok();
            process::pidfd_send_signal(&self.pidfd, Signal::CONT).ok();
            self.exited().await;
            kill_and_reap(Some(self.pidfd.get_ref()), &self.folder);
        })
    }
}

/// For a guest that is our child. Blocks until it has gone.
pub fn kill_and_reap(pidfd: Option<&OwnedFd>, folder: &Path) {
    if let Some(pidfd) = pidfd {
        process::pidfd_send_signal(pidfd, Signal::KILL).ok();
        process::waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED).ok();
    }
    if let Err(error) = reap(folder) {
        tracing::warn!("{error}");
    }
}

pub fn record_cgroup(folder: &Path, cgroup: &Cgroup) -> belljar_linux::Result<()> {
    record(folder, &Trace::Cgroup(cgroup.clone()))
}

pub fn record_guest(folder: &Path, pid: Pid) -> belljar_linux::Result<()> {
    record(folder, &Trace::Guest { pid: pid.as_raw_pid(), birth: birth(pid).unwrap_or_default() })
}

fn record(folder: &Path, trace: &Trace) -> belljar_linux::Result<()> {
    let mut line = wire::to_json(trace);
    line.push(b'\n');
    let traces = File::options().create(true).append(true).open(folder.join(TRACES));
    traces.and_then(|mut traces| traces.write_all(&line)).step(|| "record the sandbox's start")
}

/// The boot, and the time within it at which the process started.
fn birth(pid: Pid) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    let start_time = status.rsplit_once(") ")?.1.split(' ').nth(19)?;
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()? + start_time)
}

pub fn left_traces(folder: &Path) -> bool {
    folder.join(TRACES).exists()
}

/// Removes what the last start of a sandbox left on the host. The caller holds its lock. Blocks.
pub fn reap(folder: &Path) -> Result<()> {
    let Ok(traces) = fs::read_to_string(folder.join(TRACES)) else { return Ok(()) };
    for trace in traces.lines().rev().filter_map(|line| serde_json::from_str(line).ok()) {
        match trace {
            Trace::Guest { pid, birth } => {
                if let Some(pid) = Pid::from_raw(pid) {
                    outwait(pid, &birth);
                }
            }
            Trace::Cgroup(cgroup) => cgroup.remove().map_err(unavailable)?,
        }
    }
    fs::remove_file(folder.join(TRACES)).step(|| "record the sandbox's end").map_err(unavailable)
}

/// A guest ends by itself when its owner is gone. One that does not is killed, by its warden if it
/// has one.
fn outwait(pid: Pid, expected_birth: &str) {
    let Ok(pidfd) = process::pidfd_open(pid, PidfdFlags::empty()) else { return };
    let ends = |within| {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(within)))
            == Ok(1)
    };
    if birth(pid).as_deref() == Some(expected_birth) && !ends(&ORPHAN_GRACE) {
        process::pidfd_send_signal(&pidfd, Signal::TERM).ok();
        ends(&WARDEN_GRACE);
        process::pidfd_send_signal(&pidfd, Signal::KILL).ok();
        ends(&ORPHAN_GRACE);
    }
}
