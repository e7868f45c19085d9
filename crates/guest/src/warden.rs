//! The parent of a guest that has no PID namespace to end with it. Something must then outlive the
//! guest and end what it leaves, also if it is killed.

use std::{
    fs::File,
    io::{self, PipeWriter, Read, Write},
    path::Path,
    sync::OnceLock,
};

use belljar_linux::{descriptors, jail::neighbours, spawn::Spawn};
use belljar_protocol::AbsolutePath;
use rustix::{
    process::{self, Pid, WaitId, WaitIdOptions},
    stdio,
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{git_guard, process_tree};

/// In a guest whose warden would otherwise check git's files in its place.
static WARDEN: OnceLock<PipeWriter> = OnceLock::new();

/// For the `host` runtime.
pub fn main() -> io::Result<()> {
    descriptors::close_inherited()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let env = std::env::vars().map(|(name, value)| std::ffi::CString::new(name + "=" + &value));
    let env = env.collect::<Result<Vec<_>, _>>()?;
    let guest = Spawn {
        program: Path::new("/proc/self/exe"),
        argv: &["belljar-guest".as_ref(), "contained".as_ref()],
        env: &env,
        folder: Path::new("/"),
        descriptors: &[],
        terminal: None,
        subreaper: false,
        limits: &[],
    };
    keep(|| guest.start())
}

/// For a sandbox whose workload can kill its guest. The first process goes on as the warden, out of
/// that reach, and only the guest returns, with the `stream` to its owner.
pub fn split(host_folders: &[AbsolutePath], stream: File) -> io::Result<File> {
    process::set_child_subreaper(Some(process::getpid()))?;
    let last_check = git_guard::stand_in(host_folders)?;
    let (mut signed, sign) = io::pipe()?;
    let Some(guest) = neighbours::fork_within()? else {
        WARDEN.get_or_init(|| sign);
        return Ok(stream);
    };
    drop((sign, stream));
    keep(|| Ok(guest))?;
    if signed.read_exact(&mut [0]).is_err() {
        last_check().iter().for_each(|notice| eprintln!("{notice}"));
    }
    std::process::exit(0)
}

/// Tells the warden that the workload is dead, and that git's files were checked since.
pub fn sign_off() {
    _ = WARDEN.get().map(|mut warden| warden.write_all(&[0]));
}

/// Returns once the guest has ended or was paused, or the owner has asked for its end, and nothing
/// of it is left. A paused guest would enforce no limit.
fn keep(start_guest: impl FnOnce() -> io::Result<Pid>) -> io::Result<()> {
    rustix::thread::set_name(c"belljar-warden").ok();
    let watch = async {
        let (mut asked, mut changed) =
            (signal(SignalKind::terminate())?, signal(SignalKind::child())?);
        let guest = start_guest()?;
        // The stream is the guest's alone, so that its end closes it.
        stdio::dup2_stdin(stdio::stderr())?;
        stdio::dup2_stdout(stdio::stderr())?;
        let halted = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        while process::waitid(WaitId::Pid(guest), halted)?.is_none() {
            tokio::select! {
                _ = changed.recv() => {}
                _ = asked.recv() => break,
            }
        }
        Ok(())
    };
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(watch);
    process_tree::end_descendants();
    outcome
}
