//! The parent of a guest that has no PID namespace to end with it. Something must then outlive the
//! guest and end what it leaves, also if it is killed.

use std::{io, path::Path};

use belljar_linux::spawn::Spawn;
use rustix::{
    process::{self, Pid, PidfdFlags, pidfd_open},
    stdio,
};
use tokio::{
    io::Interest,
    signal::unix::{SignalKind, signal},
};

use crate::{process_tree, pty::register};

/// Returns once the guest has ended, or the owner has asked for that, and nothing of it is left.
pub fn run(start_guest: impl FnOnce() -> io::Result<Pid>) -> io::Result<()> {
    rustix::thread::set_name(c"belljar-warden").ok();
    process::set_child_subreaper(Some(process::getpid()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let outcome = runtime.block_on(keep(start_guest));
    process_tree::end_descendants();
    outcome
}

/// The guest of the `host` runtime.
pub fn start_contained() -> io::Result<Pid> {
    let env = std::env::vars().map(|(name, value)| std::ffi::CString::new(name + "=" + &value));
    Spawn {
        program: Path::new("/proc/self/exe"),
        argv: &["belljar-guest".as_ref(), "contained".as_ref()],
        env: &env.collect::<Result<Vec<_>, _>>()?,
        folder: Path::new("/"),
        descriptors: &[],
        terminal: None,
        subreaper: false,
        limits: &[],
    }
    .start()
}

async fn keep(start_guest: impl FnOnce() -> io::Result<Pid>) -> io::Result<()> {
    let mut asked = signal(SignalKind::terminate())?;
    let guest = start_guest()?;
    // The stream is the guest's alone, so that its end closes it.
    stdio::dup2_stdin(stdio::stderr())?;
    stdio::dup2_stdout(stdio::stderr())?;
    let guest = register(pidfd_open(guest, PidfdFlags::empty())?, Interest::READABLE)?;
    tokio::select! {
        _ = guest.readable() => {}
        _ = asked.recv() => {}
    }
    Ok(())
}
