//! The parent of a guest on the `host` runtime. With no namespace to end with the guest, something
//! must outlive it and end what it leaves, also if it is killed.

use std::{io, path::Path};

use belljar_linux::{descriptors, spawn::Spawn};
use rustix::{
    process::{self, PidfdFlags, pidfd_open},
    stdio,
};
use tokio::{
    io::Interest,
    signal::unix::{SignalKind, signal},
};

use crate::{process_tree, pty::register};

/// Returns once the guest has ended, or the owner has asked for that, and nothing of it is left.
pub fn run() -> io::Result<()> {
    descriptors::close_inherited()?;
    rustix::thread::set_name(c"belljar-warden").ok();
    process::set_child_subreaper(Some(process::getpid()))?;
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(keep());
    process_tree::end_descendants();
    outcome
}

async fn keep() -> io::Result<()> {
    let mut asked = signal(SignalKind::terminate())?;
    let env = std::env::vars().map(|(name, value)| std::ffi::CString::new(name + "=" + &value));
    let guest = Spawn {
        program: Path::new("/proc/self/exe"),
        argv: &["belljar-guest".as_ref(), "contained".as_ref()],
        env: &env.collect::<Result<Vec<_>, _>>()?,
        folder: Path::new("/"),
        descriptors: &[],
        terminal: None,
        subreaper: false,
        limits: &[],
    }
    .start()?;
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
