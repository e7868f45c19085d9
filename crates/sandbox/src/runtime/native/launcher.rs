//! Starts the guest's process. It goes in steps, so that the guest's work overlaps the owner's.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net,
    },
    path::{Path, PathBuf},
};

use belljar_linux::{Step, cgroup::Cgroup, jail::Jail, spawn::Spawn};
use belljar_protocol::{
    Error, Result,
    control::{GuestConfig, Startup},
};
use rustix::process::{self, Pid, PidfdFlags, WaitOptions};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    net::{UnixStream, unix::pipe},
};

use super::{
    diagnosis,
    limits::InForce,
    process::{GuestProcess, kill_and_reap, record_cgroup, record_guest},
};
use crate::{runtime, unavailable};

/// The most that is read of what a guest prints.
const MAX_LOG: u64 = 64 << 10;

/// A start in progress. Dropped before it has finished, it leaves nothing behind.
pub struct Launcher {
    pid: Pid,
    /// The sandbox's folder in the state.
    folder: PathBuf,
    stream: net::UnixStream,
    report: io::PipeReader,
    cgroup: Cgroup,
    guest: Option<OwnedFd>,
    finished: bool,
}

impl Launcher {
    pub fn spawn(executable: &OwnedFd, folder: &Path) -> Result<Self> {
        let spawn = || -> io::Result<Self> {
            let (stream, theirs) = runtime::socket_pair()?;
            let (report, reporter) = io::pipe()?;
            let pid = Spawn {
                program: Path::new(&format!("/proc/self/fd/{}", executable.as_raw_fd())),
                argv: &["belljar-guest".as_ref()],
                env: &[],
                folder: Path::new("/"),
                descriptors: &[(theirs.as_fd(), 0), (reporter.as_fd(), 1), (reporter.as_fd(), 2)],
                terminal: None,
                subreaper: false,
                limits: &[],
            }
            .start()?;
            let (folder, cgroup) = (folder.into(), Cgroup::default());
            Ok(Self { pid, folder, stream, report, cgroup, guest: None, finished: false })
        };
        spawn().step(|| "start the guest").map_err(unavailable)
    }

    /// Has the guest build the sandbox.
    pub fn enter(&mut self, jail: &Jail, hidden: &[String], limits: &InForce) -> Result<()> {
        self.cgroup = jail.cgroup.clone();
        record_cgroup(&self.folder, &self.cgroup)
            .and_then(|()| self.cgroup.create(limits.memory, limits.cpus))
            .and_then(|()| {
                self.stream
                    .write_all(&Startup::encode(&(jail, hidden)))
                    .step(|| "instruct the guest")
            })
            .map_err(unavailable)
    }

    /// Blocks until the guest is ready, or has failed.
    pub fn finish(mut self, config: &GuestConfig) -> Result<(GuestProcess, UnixStream)> {
        // If the guest has gone, its report says why.
        self.stream.write_all(&Startup::encode(config)).ok();
        self.follow()?;
        let connect = || -> io::Result<_> {
            let stream = self.stream.try_clone()?;
            stream.set_nonblocking(true)?;
            let pidfd = self.guest.as_ref().ok_or(rustix::io::Errno::MFILE)?.try_clone()?;
            tokio::spawn(log(pipe::Receiver::from_owned_fd(self.report.try_clone()?.into())?));
            Ok((GuestProcess::new(pidfd, self.folder.clone())?, UnixStream::from_std(stream)?))
        };
        let connected = connect().step(|| "connect to the guest").map_err(unavailable)?;
        self.finished = true;
        Ok(connected)
    }

    /// Reads the guest's reports. None of the workload has run yet, so they are true.
    fn follow(&mut self) -> Result<()> {
        let (mut cloned, mut ready, mut failure) = (false, false, None);
        // The launcher and the guest both write, in either order.
        for line in BufReader::new((&self.report).take(MAX_LOG)).lines().map_while(io::Result::ok) {
            match serde_json::from_str(&line) {
                Ok(Startup::Cloned(pid)) => {
                    let pid = Pid::from_raw(pid)
                        .ok_or_else(|| Error::unavailable("the guest has no id"))?;
                    self.guest = process::pidfd_open(pid, PidfdFlags::empty()).ok();
                    record_guest(&self.folder, pid).map_err(unavailable)?;
                    cloned = true;
                }
                Ok(Startup::Ready) => ready = true,
                Ok(Startup::Failed(error)) => {
                    failure = failure.or(Some(diagnosis::with_remedy(error)))
                }
                Err(_) => tracing::warn!("guest: {line:?}"),
            }
            if cloned && ready {
                return Ok(());
            }
        }
        Err(failure.unwrap_or_else(|| {
            Error::unavailable("the guest ended as it started; is its memory limit too low?")
        }))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if !self.finished {
            // A launcher that still waits for its plan exits on this.
            self.stream.shutdown(Shutdown::Both).ok();
        }
        process::waitpid(Some(self.pid), WaitOptions::empty()).ok();
        if !self.finished {
            kill_and_reap(self.guest.as_ref(), &self.folder);
        }
    }
}

async fn log(report: pipe::Receiver) {
    let mut lines = tokio::io::BufReader::with_capacity(128, report.take(MAX_LOG)).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        tracing::warn!("guest: {line:?}");
    }
}
