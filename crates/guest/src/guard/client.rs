//! A process of the workload that has asked for something through the gate.

use std::{
    fs::{self, File},
    future::pending,
    io::Write,
    os::{
        fd::{OwnedFd, RawFd},
        unix::fs::MetadataExt,
    },
    rc::Rc,
    time::Duration,
};

use belljar_linux::capabilities::{self, Power};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags, open},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};
use tokio::{io::Interest, task::spawn_blocking, time::timeout};

use super::Action;
use crate::pty::register;

/// How long a refused process waits for its reason to be written.
const TELLING: Duration = Duration::from_millis(250);
/// A pipe that is writable takes this much without waiting.
const MAX_REASON: usize = 4000;

pub struct Client {
    pub pid: Pid,
    pub action: Rc<Action>,
    handle: OwnedFd,
}

impl Client {
    pub(super) fn open(pid: Pid, action: Rc<Action>) -> Option<Self> {
        Some(Self { pid, action, handle: pidfd_open(pid, PidfdFlags::empty()).ok()? })
    }

    /// A copy of one of its descriptors.
    pub fn borrow(&self, number: RawFd) -> Option<OwnedFd> {
        let borrow = || pidfd_getfd(&self.handle, number, PidfdGetfdFlags::empty());
        capabilities::with(Power::InspectProcesses, borrow).ok()?.ok()
    }

    /// Writes `reason` to its standard error, if that has room.
    pub async fn tell(&self, reason: &str) {
        // Containers forbid the first way. The second fails for a socket.
        let Some(stderr) = self.borrow(2).or_else(|| self.reopen_stderr()) else {
            return self.action.if_it_fails(Some(reason.into()));
        };
        if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
            let line = format!("{}\n", &reason[..reason.floor_char_boundary(MAX_REASON)]);
            // Another writer can take the room first.
            let write = spawn_blocking(move || File::from(stderr).write(line.as_bytes()));
            _ = timeout(TELLING, write).await;
        }
    }

    fn reopen_stderr(&self) -> Option<OwnedFd> {
        let path = format!("/proc/{}/fd/2", self.pid.as_raw_pid());
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOCTTY;
        // The process may only be reading that file.
        let is_written = fs::symlink_metadata(&path).ok()?.mode() & libc::S_IWUSR != 0;
        is_written.then(|| open(path, flags | OFlags::CLOEXEC, Mode::empty()).ok())?
    }

    pub async fn ended(&self) {
        match self.handle.try_clone().and_then(|handle| register(handle, Interest::READABLE)) {
            Ok(handle) => _ = handle.readable().await,
            Err(_) => pending().await,
        }
    }
}
