//! `belljar acp`.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use belljar_agent::{
    Conversations,
    acp::{Backend, Remote, serve},
};
use belljar_protocol::{conversation::NewConversation, sandbox::SandboxSpec};
use belljar_sandbox::Manager;
use tokio::{
    io::{stdin, stdout},
    signal::unix::{SignalKind, signal},
};

use crate::options::SandboxOptions;

#[derive(clap::Args)]
pub struct Args {
    /// belljar, or an agent that speaks ACP, such as claude, codex or gemini [default: belljar]
    #[arg(short, long, value_name = "NAME")]
    agent: Option<String>,
    /// The agent's model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Work on this server, with the key in BELLJAR_API_KEY [default: on this machine]
    #[arg(long)]
    url: Option<String>,
    /// The project, on a server a folder under its --projects [default: the editor's folder]
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Work in this sandbox, in place of making one for each session
    #[arg(long, value_name = "ID")]
    sandbox: Option<String>,
    #[command(flatten)]
    options: SandboxOptions,
}

pub async fn run(manager: impl FnOnce() -> Result<Manager>, args: Args) -> Result<()> {
    let Args { agent, model, url, workspace, sandbox: share, options } = args;
    let spec = options.into_spec(workspace)?;
    ensure!(
        share.is_none() || spec == SandboxSpec::default(),
        "--sandbox names one that exists, so leave out the flags that describe one"
    );
    let sandbox = share.is_none().then_some(spec);
    let template = NewConversation { agent, model, sandbox, share, ..NewConversation::default() };
    let backend = match url {
        Some(url) => {
            let key = env::var("BELLJAR_API_KEY")
                .context("--url needs the server's key in BELLJAR_API_KEY")?;
            Backend::Remote(Remote::new(&url, &key)?)
        }
        None => {
            let manager = manager()?;
            Backend::Local(manager.clone(), Conversations::new(manager))
        }
    };
    let mut terminated = signal(SignalKind::terminate())?;
    let outcome = tokio::select! {
        outcome = serve(backend.clone(), template, stdin(), stdout()) => outcome,
        _ = terminated.recv() => Ok(()),
    };
    if let Backend::Local(_, conversations) = backend {
        conversations.close().await;
    }
    Ok(outcome?)
}
