use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use belljar_protocol::{
    Span,
    sandbox::{SandboxInfo, SandboxSpec},
};
use belljar_sandbox::Manager;

use super::own;
use crate::{options::SandboxOptions, progress, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A folder to mount at /workspace [default: an empty one of the sandbox's own; with --draft, this one]
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// The program behind the lasting shells [default: bash]
    #[arg(long, value_name = "PROGRAM")]
    shell: Option<String>,
    /// Delete the sandbox after this long, such as 2h
    #[arg(long, value_name = "TIME")]
    lifetime: Option<Span>,
    /// Stop the sandbox after this long without use; 0 is never [default: 30m]
    #[arg(long, value_name = "TIME")]
    idle_timeout: Option<Span>,
    /// Repeating the command with this key gives the same sandbox
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

pub async fn run(manager: &Manager, args: Args) -> Result<()> {
    let Args { shell, lifetime, idle_timeout, .. } = args;
    let workspace = args.workspace.or(args.sandbox.draft.then(|| ".".into()));
    let spec = SandboxSpec { shell, lifetime, idle_timeout, ..args.sandbox.into_spec(workspace)? };
    progress::of_creation(manager, manager.fetch_image(&spec)).await?;
    let sandbox =
        progress::of_creation(manager, manager.create(spec, args.idempotency_key)).await?;
    hand_over(manager, &sandbox).await
}

/// A new sandbox has shown that it starts; now it gets an owner that outlives this command.
pub async fn hand_over(manager: &Manager, sandbox: &SandboxInfo) -> Result<()> {
    manager.finish(&sandbox.id).await;
    own::ensure_running(manager, &sandbox.id)?;
    sandbox.warnings.iter().for_each(terminal::tell);
    Ok(writeln!(io::stdout(), "{}", sandbox.id)?)
}
