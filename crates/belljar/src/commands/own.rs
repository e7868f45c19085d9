//! A background process that owns one sandbox until it stops, so that the command line needs no
//! server, and a sandbox's processes outlive the command that started them.

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use belljar_protocol::sandbox::State;
use belljar_sandbox::Manager;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Args {
    sandbox: String,
}

pub fn ensure_running(manager: &Manager, id: &str) -> Result<()> {
    if manager.inspect(id)?.state == State::Running || manager.machine_of(id)?.is_some() {
        return Ok(());
    }
    let (mut answer, reporter) = io::pipe()?;
    let mut owner = Command::new(env::current_exe()?);
    owner.args(["own", id]).stdin(Stdio::null()).stdout(reporter).stderr(Stdio::null()).spawn()?;
    drop(owner);
    // It closes the pipe once the sandbox runs, or has written why it does not.
    let mut failure = String::new();
    answer.read_to_string(&mut failure)?;
    ensure!(failure.is_empty(), "{failure}");
    Ok(())
}

/// Leaves the caller's terminal and pipes. Must come before anything opens a descriptor.
pub fn detach() {
    rustix::process::setsid().ok();
    belljar_linux::descriptors::close_inherited().ok();
}

pub async fn run(manager: Result<Manager>, args: &Args) -> Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;
    let start = async {
        let manager = manager?;
        manager.resume(&args.sandbox).await?;
        anyhow::Ok(manager)
    };
    let manager = start.await.inspect_err(|error| drop(write!(io::stdout(), "{error:#}")))?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    env::set_current_dir("/")?;
    tokio::select! {
        () = manager.released(&args.sandbox) => {}
        _ = terminated.recv() => manager.shutdown().await,
    }
    Ok(())
}
