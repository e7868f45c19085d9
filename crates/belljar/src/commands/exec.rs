use std::{env, ffi::OsString};

use anyhow::Result;
use belljar_protocol::AbsolutePath;
use belljar_sandbox::Manager;

use super::own;
use crate::{
    options::Variables,
    prefix,
    streams::{self, Signals},
};

#[derive(clap::Args)]
pub struct Args {
    /// A sandbox's id, or the start of it
    sandbox: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// The folder to run in [default: /workspace]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<AbsolutePath>,
    #[command(flatten)]
    variables: Variables,
}

pub async fn run(manager: &Manager, args: Args) -> Result<u8> {
    let sandbox = prefix::sandbox(manager, &args.sandbox)?;
    let mut variables = args.variables.read(sandbox.workspace.as_deref())?;
    // The sandbox may have been started from another terminal.
    if let Ok(kind) = env::var("TERM") {
        variables.entry("TERM".into()).or_insert(kind);
    }
    own::ensure_running(manager, &sandbox.id)?;
    streams::run_process(manager, &sandbox.id, args.command, variables, args.cwd, Signals::catch()?)
        .await
}
