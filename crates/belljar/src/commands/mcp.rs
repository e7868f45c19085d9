//! `belljar mcp`.

use std::{
    env,
    path::{self, PathBuf},
};

use anyhow::{Context, Result};
use belljar_sandbox::Manager;
use belljar_tools::Toolbox;
use tokio::{
    io::{stdin, stdout},
    signal::unix::{SignalKind, signal},
};

use crate::{options::SandboxOptions, terminal};

#[derive(clap::Args)]
#[command(after_help = "Answer what the policy asks with `belljar approve`, from any terminal.")]
pub struct Args {
    /// The project's folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Use this existing sandbox, and leave it running
    #[arg(long = "sandbox", value_name = "ID", exclusive = true)]
    existing: Option<String>,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

pub async fn run(manager: &Manager, args: Args) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut serve = async |id: &str| {
        manager.permit(id, "mcp")?;
        let toolbox = Toolbox::new(manager.clone(), id);
        tokio::select! {
            () = belljar_server::serve_mcp(toolbox, stdin(), stdout()) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hang_up.recv() => {}
        }
        anyhow::Ok(())
    };
    if let Some(id) = &args.existing {
        super::own::ensure_running(manager, id)?;
        return serve(id).await;
    }

    let workspace = args.workspace.map_or_else(env::current_dir, path::absolute);
    let spec = args.sandbox.into_spec(Some(workspace.context("cannot find the project")?))?;
    let spec = manager.bring_project(spec)?;
    let imports = spec.imports();
    let sandbox = match spec.draft {
        _ if imports => manager.create(spec, None).await?,
        true => manager.create_draft_for_run(spec, false).await?,
        false => manager.create_for_run(spec, false).await?,
    };
    manager.dismiss_keepers().await;
    sandbox.warnings.iter().for_each(terminal::tell);
    let served = serve(&sandbox.id).await;
    manager.finish(&sandbox.id).await.notices.iter().for_each(terminal::tell);
    if imports {
        crate::imported::conclude(manager, &sandbox).await;
    } else if sandbox.draft {
        super::apply::conclude(manager, &sandbox.id).await?;
    }
    served
}
