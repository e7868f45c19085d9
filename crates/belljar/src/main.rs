//! The command line, and the wiring of Belljar's parts.

mod approval;
mod changes;
mod colour;
mod commands;
mod env_file;
mod imported;
mod listing;
mod options;
mod prefix;
mod progress;
mod prompt;
mod streams;
mod terminal;
mod variables;

use std::{io, process::ExitCode, sync::OnceLock};

use anyhow::Result;
use belljar_linux::cgroup::Cgroup;
use belljar_sandbox::{GuestExecutable, Home, Manager, Settings};
use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    apply, approvals, attach, checkpoints, create, diff, doctor, exec, fork, gc, init, log, ls,
    own, policy, run, select, serve, setup, undo,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

static GUEST: GuestExecutable = GuestExecutable::new(
    include_bytes!(concat!(env!("BELLJAR_EMBEDDED"), "/belljar-guest")),
    include_bytes!(concat!(env!("BELLJAR_EMBEDDED"), "/belljar-companion")),
);
/// Kept so that the log is closed, however the command ends.
static MANAGER: OnceLock<Manager> = OnceLock::new();

/// What `run` and `exec` exit with when the fault is Belljar's and not the command's.
const OWN_FAILURE: u8 = 125;

/// A computer that AI agents cannot misuse.
#[derive(Parser)]
#[command(name = "belljar", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command in a sandbox whose workspace is the current folder
    Run(run::Args),
    /// Have an agent do a task in a sandbox whose workspace is the current folder
    Agent(Box<commands::agent::Args>),
    /// List, replay, rewind and delete conversations with agents
    Conversations(commands::agent::conversations::Args),
    /// Be an editor's agent, by the Agent Client Protocol on standard input and output
    Acp(Box<commands::acp::Args>),
    /// Define runs that start from events and schedules, and list those runs
    Automations(commands::automations::Args),
    /// Serve the API
    Serve(serve::Args),
    /// Give an agent a sandbox on the current folder, as an MCP server on standard input and output
    Mcp(commands::mcp::Args),
    /// Create a sandbox that stays until it is removed, and print its id
    Create(create::Args),
    /// List sandboxes
    #[command(visible_alias = "list")]
    Ls(ls::Args),
    /// Run a command in an existing sandbox
    Exec(exec::Args),
    /// Open a lasting shell in a sandbox; Ctrl-] leaves it running
    Attach(attach::Args),
    /// Stop sandboxes; they keep their files, and resume on their next use
    Stop(select::Args),
    /// Delete sandboxes; mounted folders and volumes stay
    Rm(select::Removal),
    /// Make a sandbox from another's files, home and packages, and print its id
    Fork(fork::Args),
    /// Bring a draft's changes to its project
    Apply(apply::Args),
    /// Save, list and delete templates
    #[command(subcommand)]
    Template(fork::Template),
    /// Pull, load, list and remove the OCI images that --image names
    #[command(subcommand)]
    Image(commands::image::Command),
    /// Store keys and tokens that sandboxes can use and cannot read
    #[command(subcommand)]
    Secret(commands::secret::Command),
    /// Pair with other machines, to run sandboxes there or for them
    #[command(subcommand)]
    Remote(commands::remote::Command),
    /// Check commands against a policy, without running them
    Policy(policy::Args),
    /// List the requests that wait for approval
    Approvals(approvals::List),
    /// Let waiting requests go ahead
    Approve(approvals::Approve),
    /// Refuse waiting requests
    Deny(approvals::Deny),
    /// Show what sandboxes did in this folder, or verify the log
    Log(Box<log::Args>),
    /// Show what the last step, or another, changed in this folder
    Diff(diff::Args),
    /// Take back the last step that changed something in this folder, or others
    Undo(undo::Args),
    /// Take a checkpoint of this folder now, and print its id
    Checkpoint(checkpoints::Take),
    /// List this folder's checkpoints
    Checkpoints(checkpoints::List),
    /// Write the settings file, with every default shown
    Init(init::Args),
    /// Install optional components, such as the editor and the browser
    Setup(setup::Args),
    /// Check what this machine supports, and how to mend what it lacks
    Doctor,
    /// Reclaim disk space
    Gc(gc::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Own(own::Args),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // These last, so the wait for systemd is worth it. `run` waits only for a limit that is asked for.
    if matches!(command, Command::Agent(_) | Command::Acp(_) | Command::Mcp(_)) {
        Cgroup::claim();
    }
    if let Command::Own(_) = command {
        own::detach();
    }
    // The MCP library tells of every request, and its errors can quote a URL with a key. A model's
    // failures are reported in its conversation.
    let wanted = Targets::new()
        .with_default(LevelFilter::INFO)
        .with_targets([("rmcp", LevelFilter::OFF), ("genai", LevelFilter::OFF)]);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .finish()
        .with(wanted)
        .init();
    let failure =
        if matches!(command, Command::Run(_) | Command::Exec(_)) { OWN_FAILURE } else { 1 };
    ExitCode::from(start(command).unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wanted.
        if error
            .downcast_ref::<io::Error>()
            .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            terminal::tell(format_args!("{error:#}"));
        }
        failure
    }))
}

fn start(command: Command) -> Result<u8> {
    let mut runtime = match command {
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(dispatch(command));
    if let Some(manager) = MANAGER.get() {
        // A sandbox that was started for one call still has its state to save.
        runtime.block_on(manager.shutdown());
    }
    runtime.shutdown_background();
    if MANAGER.get().is_some_and(Manager::close_log) {
        log::export_in_background();
    }
    outcome
}

async fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => return run::run(&manager()?, args).await,
        Command::Agent(args) => return commands::agent::run(&manager()?, *args).await,
        Command::Conversations(args) => {
            commands::agent::conversations::run(&informed().await?, args).await?
        }
        Command::Automations(args) => commands::automations::run(manager()?, args).await?,
        Command::Exec(args) => return exec::run(&manager()?, args).await,
        Command::Attach(args) => return attach::run(&manager()?, args).await,
        Command::Doctor => return doctor::run(&manager()?).await,
        Command::Policy(args) => return policy::run(&args),
        Command::Undo(args) => return undo::run(&manager()?, args).await,
        Command::Diff(args) => diff::run(&manager()?, args).await?,
        Command::Checkpoint(args) => checkpoints::take(&manager()?, args).await?,
        Command::Checkpoints(args) => checkpoints::list(&manager()?, args).await?,
        Command::Serve(args) => serve::run(manager_with(|it| args.adjust(it))?, args).await?,
        Command::Mcp(args) => commands::mcp::run(&manager()?, args).await?,
        Command::Create(args) => create::run(&manager()?, args).await?,
        Command::Apply(args) => return apply::run(&manager()?, args).await,
        Command::Fork(args) => fork::run(&manager()?, args).await?,
        Command::Template(command) => fork::template(&manager()?, command).await?,
        Command::Image(command) => commands::image::run(&manager()?, command).await?,
        Command::Secret(command) => commands::secret::run(&manager()?, command)?,
        Command::Remote(command) => commands::remote::run(&manager()?, command).await?,
        Command::Acp(args) => commands::acp::run(manager, *args).await?,
        Command::Ls(args) => ls::run(&informed().await?, &args)?,
        Command::Stop(args) => select::stop(&informed().await?, &args).await?,
        Command::Rm(args) => select::remove(&informed().await?, &args).await?,
        Command::Init(args) => init::run(&Home::locate()?, &args)?,
        Command::Setup(args) => setup::run(&Home::find()?, &args)?,
        Command::Approvals(args) => approvals::list(&informed().await?, &args)?,
        Command::Approve(args) => approvals::approve(&informed().await?, &args).await?,
        Command::Deny(args) => approvals::deny(&informed().await?, &args).await?,
        Command::Log(args) => log::run(&informed().await?, &args).await?,
        Command::Gc(args) => {
            let manager = manager()?;
            tokio::task::spawn_blocking(move || gc::run(&manager, &args)).await??;
        }
        Command::Own(args) => own::run(manager(), &args).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "belljar", &mut script);
            io::Write::write_all(&mut io::stdout(), &script)?;
        }
    }
    Ok(0)
}

/// For a command that reads what other machines may have changed.
async fn informed() -> Result<Manager> {
    let manager = manager()?;
    for error in manager.catch_up().await {
        terminal::tell(format_args!("{error}; what is known of it may be out of date"));
    }
    Ok(manager)
}

fn manager() -> Result<Manager> {
    manager_with(|_| {})
}

fn manager_with(adjust: impl FnOnce(&mut Settings)) -> Result<Manager> {
    // Each running sandbox takes five descriptors, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let home = Home::locate()?;
    let mut settings = Settings::load(&home)?;
    variables::apply(&mut settings)?;
    adjust(&mut settings);
    variables::show_folders(&mut settings)?;
    let manager = Manager::new(home, settings, &GUEST, belljar_tools::operations_of)?;
    let stored = belljar_server::stored_key(manager.home().state());
    for key in variables::api_keys()?.into_iter().chain(stored) {
        manager.register_secret(key.trim());
    }
    Ok(MANAGER.get_or_init(|| manager).clone())
}
