use std::{collections::BTreeMap, env, ffi::OsString, fs};

use anyhow::{Context, Result};
use belljar_sandbox::{Agent, Manager};

use crate::{
    changes,
    options::SandboxOptions,
    progress, prompt,
    streams::{self, Signals},
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// First discard the home and packages that earlier runs in this folder left
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

pub async fn run(manager: &Manager, args: Args) -> Result<u8> {
    let workspace = env::current_dir().context("cannot find the current folder")?;
    let mut spec = manager.bring_project(args.sandbox.into_spec(Some(workspace))?)?;
    if prompt::terminal().is_err() {
        spec.unattended = Some(true);
    }
    spec.agent = prepare_agent(manager, &args.command[0]).await?;
    // While Ctrl-C still ends this process.
    progress::of_creation(manager, manager.fetch_image(&spec)).await?;
    let signals = Signals::catch()?;
    let imports = spec.imports();
    let sandbox = match spec.draft {
        _ if imports => manager.create(spec, None).await?,
        true => {
            progress::of_creation(manager, manager.create_draft_for_run(spec, args.fresh)).await?
        }
        false => progress::of_creation(manager, manager.create_for_run(spec, args.fresh)).await?,
    };
    manager.dismiss_keepers().await;
    warn(manager, &sandbox.warnings);
    let checkpoints = manager.checkpoints(&sandbox.id);
    let outcome = tokio::select! {
        biased;
        never = progress::of_checkpoint(checkpoints.as_deref()) => match never {},
        outcome = streams::run_process(manager, &sandbox.id, args.command, BTreeMap::new(), None, signals) => outcome,
    };
    manager.finish(&sandbox.id).await.notices.iter().for_each(terminal::tell);
    if imports && outcome.is_err() {
        // On another machine, the command may still be running.
        let id = &sandbox.id;
        terminal::tell(format_args!(
            "sandbox {id} stays; `belljar log --sandbox {id}` tells what became of the command"
        ));
    } else if imports {
        crate::imported::conclude(manager, &sandbox).await;
    } else if sandbox.draft {
        if let Err(error) = super::apply::conclude(manager, &sandbox.id).await {
            terminal::tell(format_args!("draft {} stays: {error}", sandbox.id));
        }
    } else if let Some(Err(error)) = checkpoints.as_deref().map(changes::summarize) {
        terminal::tell(error);
    }
    outcome
}

/// The machine's are said once, as each command's error output should be its own.
pub fn warn(manager: &Manager, warnings: &[String]) {
    let shortfalls = manager.shortfalls();
    let marker = manager.home().state().join("warned");
    let said = fs::read_to_string(&marker).unwrap_or_default();
    let is_news = |warning: &&String| !shortfalls.contains(warning) || !said.contains(*warning);
    warnings.iter().filter(is_news).for_each(terminal::tell);
    if warnings.iter().filter(is_news).any(|warning| shortfalls.contains(warning)) {
        fs::write(marker, shortfalls.join("\n")).ok();
    }
}

/// The name of the agent that `program` is, if it is one. The user's own copy is preferred.
async fn prepare_agent(manager: &Manager, program: &OsString) -> Result<Option<String>> {
    let settings = manager.settings();
    let Some(agent) = program.to_str().and_then(|name| Agent::named(name, settings).ok()) else {
        return Ok(None);
    };
    let path = env::var_os("PATH").filter(|_| settings.sandbox.toolchains).unwrap_or_default();
    if !env::split_paths(&path).any(|folder| folder.join(program).is_file()) {
        manager.install_agent(&agent, |step| terminal::tell(step)).await?;
    }
    Ok(Some(agent.name))
}
