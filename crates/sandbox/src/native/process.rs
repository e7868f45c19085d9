//! The guest's process: starting it, ending it, and clearing up after an owner that was killed.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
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
    wire,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions},
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, unix::AsyncFd},
    net::{UnixStream, unix::pipe},
};

use super::{diagnosis, limits::InForce};
use crate::unavailable;

/// In a sandbox's folder while it runs: one line of JSON for each [`Trace`].
const TRACES: &str = "running";
/// The most that is read of what a guest prints.
const MAX_LOG: u64 = 64 << 10;
/// How long a guest without an owner may take to save its state.
const ORPHAN_GRACE: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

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
    cgroup: Cgroup,
    folder: PathBuf,
}

impl GuestProcess {
    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    pub async fn exited(&self) {
        self.pidfd.readable().await.ok();
    }

    /// The kernel ends all other processes of the sandbox before it reports the guest's end.
    pub async fn end(self) {
        process::pidfd_send_signal(&self.pidfd, Signal::KILL).ok();
        self.exited().await;
        process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED).ok();
        if let Err(error) = reap(&self.folder) {
            tracing::warn!("{error}");
        }
    }
}

/// An executable file that nobody can change.
pub fn seal(executable: &[u8]) -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know `EXEC`, and do not need it.
    let create = |flags| memfd_create("belljar-guest", flags);
    let mut file = File::from(create(flags | MemfdFlags::EXEC).or_else(|_| create(flags))?);
    file.write_all(executable)?;
    fcntl_add_seals(
        &file,
        SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE,
    )?;
    Ok(file.into())
}

pub fn start(
    executable: &OwnedFd,
    folder: &Path,
    jail: &Jail,
    config: &GuestConfig,
    limits: &InForce,
) -> Result<(GuestProcess, UnixStream)> {
    let mut pidfd = None;
    let started = (|| {
        let record =
            |trace: Trace| append_trace(folder, &trace).step(|| "record the sandbox's start");
        record(Trace::Cgroup(jail.cgroup.clone()))?;
        let (launcher, mut stream, report) =
            spawn_launcher(executable).step(|| "start the guest")?;
        // The launcher is loading meanwhile. If it gets no plan, it exits.
        let sent = jail.cgroup.create(limits.memory, limits.cpus).and_then(|()| {
            stream.write_all(&Startup::encode(&(jail, config))).step(|| "instruct the guest")
        });
        if sent.is_err() {
            stream.shutdown(std::net::Shutdown::Both).ok();
        }
        let outcome = follow_start(&report, |pid| {
            pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok();
            record(Trace::Guest { pid: pid.as_raw_pid(), birth: birth(pid).unwrap_or_default() })
                .ok();
        });
        process::waitpid(Some(launcher), WaitOptions::empty()).ok();
        sent.map(|()| (outcome, stream, report))
    })();

    let (stream, report) = match started {
        Ok((Ok(()), stream, report)) if pidfd.is_some() => (stream, report),
        failure => {
            if let Some(pidfd) = pidfd {
                process::pidfd_send_signal(&pidfd, Signal::KILL).ok();
                process::waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED).ok();
            }
            reap(folder)?;
            return Err(match failure {
                Err(error) => unavailable(error),
                Ok((Err(error), ..)) => error,
                Ok(_) => Error::unavailable("cannot watch the guest: too many open files"),
            });
        }
    };
    let attach = || -> io::Result<_> {
        stream.set_nonblocking(true)?;
        tokio::spawn(log(pipe::Receiver::from_owned_fd(report.into())?));
        #[expect(deprecated, reason = "unsound only for a type that can change its descriptor")]
        let pidfd = AsyncFd::new(pidfd.expect("checked above"))?;
        let process = GuestProcess { pidfd, cgroup: jail.cgroup.clone(), folder: folder.into() };
        Ok((process, UnixStream::from_std(stream)?))
    };
    attach().step(|| "connect to the guest").map_err(unavailable)
}

fn spawn_launcher(executable: &OwnedFd) -> io::Result<(Pid, net::UnixStream, io::PipeReader)> {
    let (ours, theirs) = net::UnixStream::pair()?;
    let (report, reporter) = io::pipe()?;
    let launcher = Spawn {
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
    Ok((launcher, ours, report))
}

/// Reads the guest's reports until it is ready. None of the workload has run yet, so they are true.
fn follow_start(report: &io::PipeReader, mut cloned: impl FnMut(Pid)) -> Result<()> {
    let (mut has_pid, mut ready, mut failure) = (false, false, None);
    // The launcher and the guest both write, in either order.
    for line in BufReader::new(report.take(MAX_LOG)).lines().map_while(io::Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Startup::Cloned(pid)) => {
                Pid::from_raw(pid).map(&mut cloned);
                has_pid = true;
            }
            Ok(Startup::Ready) => ready = true,
            Ok(Startup::Failed(error)) => failure = failure.or(Some(diagnosis::with_remedy(error))),
            Err(_) => tracing::warn!("guest: {line:?}"),
        }
        if has_pid && ready {
            return Ok(());
        }
    }
    Err(failure.unwrap_or_else(|| {
        Error::unavailable("the guest ended as it started; is its memory limit too low?")
    }))
}

async fn log(report: pipe::Receiver) {
    let mut lines = tokio::io::BufReader::with_capacity(128, report.take(MAX_LOG)).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        tracing::warn!("guest: {line:?}");
    }
}

fn append_trace(folder: &Path, trace: &Trace) -> io::Result<()> {
    let mut line = wire::to_json(trace);
    line.push(b'\n');
    File::options().create(true).append(true).open(folder.join(TRACES))?.write_all(&line)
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
                Pid::from_raw(pid).map(|pid| outwait(pid, &birth));
            }
            Trace::Cgroup(cgroup) => cgroup.remove().map_err(unavailable)?,
        }
    }
    fs::remove_file(folder.join(TRACES)).step(|| "record the sandbox's end").map_err(unavailable)
}

/// A guest ends by itself when its owner is gone. One that does not is killed.
fn outwait(pid: Pid, expected_birth: &str) {
    let Ok(pidfd) = process::pidfd_open(pid, PidfdFlags::empty()) else { return };
    let ends = || {
        rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&ORPHAN_GRACE))
        }) == Ok(1)
    };
    if birth(pid).as_deref() == Some(expected_birth) && !ends() {
        process::pidfd_send_signal(&pidfd, Signal::KILL).ok();
        ends();
    }
}
