//! `belljar agent`.

pub mod conversations;
mod transcript;

use std::{
    env,
    io::{self, Write},
    path::Path,
    pin::pin,
};

use anyhow::{Context, Result, bail};
use belljar_agent::{Conversations, Tenure};
use belljar_protocol::{
    Span,
    checkpoint::Selection,
    conversation::{Budget, Conversation, Entry, Mode, NewConversation, Status, Stop, Update},
    event::Detail,
    sandbox::SandboxSpec,
};
use belljar_sandbox::{Manager, PatchStyle, Workspace};
use futures_util::{Stream, StreamExt};
use tokio::task::spawn_blocking;

use self::transcript::Transcript;
use super::{apply, diff};
use crate::{
    changes,
    options::SandboxOptions,
    progress,
    prompt::{self, Console},
    streams::Signals,
    terminal::{self, tell},
};

/// A larger diff is shown as a list of its paths.
const DIFF_PATHS: usize = 30;
const DIFF_LINES: usize = 400;
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
#[command(
    after_help = "The built-in agent uses ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, \
    or BELLJAR_MODEL with BELLJAR_MODEL_URL and BELLJAR_MODEL_KEY. The exit code is 0 if the agent \
    finished, 130 if it was interrupted, and else 1."
)]
pub struct Args {
    /// What to do; "-" reads it from standard input
    #[arg(required_unless_present = "earlier")]
    task: Vec<String>,
    /// belljar, or an agent that speaks ACP, such as claude, codex or gemini [default: belljar]
    #[arg(short, long, value_name = "NAME", conflicts_with = "earlier")]
    agent: Option<String>,
    /// The model; for another agent, by that agent's name for it [default: BELLJAR_MODEL]
    #[arg(long, value_name = "PROVIDER/NAME", conflicts_with = "earlier")]
    model: Option<String>,
    /// Have the model answer in JSON, if it has no tool calls
    #[arg(long, conflicts_with = "earlier")]
    json_mode: bool,
    /// Go on with this folder's latest conversation
    #[arg(short = 'c', long = "continue", group = "earlier")]
    latest: bool,
    /// Go on with this conversation
    #[arg(long, value_name = "ID", group = "earlier")]
    conversation: Option<String>,
    /// Stop after this many calls to the model [default: 500]
    #[arg(long, value_name = "COUNT")]
    max_steps: Option<u64>,
    /// Stop after spending this much
    #[arg(long, value_name = "DOLLARS")]
    max_cost: Option<f64>,
    /// Stop after this long, such as 30m
    #[arg(long, value_name = "TIME")]
    max_time: Option<Span>,
    /// Print the events as JSON Lines, and no diff
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

pub async fn run(manager: &Manager, args: Args) -> Result<u8> {
    let task = match &args.task[..] {
        [] => None,
        [dash] if dash == "-" => {
            Some(io::read_to_string(io::stdin()).context("cannot read the task")?)
        }
        words => Some(words.join(" ")),
    };
    if task.as_ref().is_some_and(|task| task.trim().is_empty()) {
        bail!("the task is empty");
    }
    let (conversations, json) = (Conversations::new(manager.clone()), args.json);
    let signals = Signals::catch()?;
    let after = manager.store().last_seq()?;
    let conversation = open(manager, &conversations, args).await?;
    manager.dismiss_keepers().await;
    let id = &conversation.id;

    let updates = conversations.stream(id, after)?;
    match task {
        Some(task) => drop(conversations.send(id, task).await?),
        None if conversations.resume(id).await?.status == Status::Idle => {
            bail!("conversation {id} has finished; give it another task")
        }
        None => {}
    }
    if conversation.status == Status::Paused {
        conversations.resume(id).await?;
    }
    let ended = attend(manager, &conversations, &conversation, updates, signals, json).await;
    conversations.close().await;
    let (stop, turn) = ended?;
    if conversation.draft && !json {
        show_draft(manager, &conversation.sandbox).await?;
    }
    manager.finish(&conversation.sandbox).await.notices.iter().for_each(tell);
    if !conversation.draft && turn.since.is_some() {
        show_changes(manager, &conversation, &turn, json).await?;
    }
    if !json && stop != Stop::Finished {
        tell("`belljar agent --continue` goes on from here.");
    }
    Ok(match stop {
        Stop::Finished => 0,
        Stop::Interrupted => INTERRUPTED,
        _ => 1,
    })
}

async fn open(
    manager: &Manager,
    conversations: &Conversations,
    args: Args,
) -> Result<Conversation> {
    let here = env::current_dir().context("cannot find the current folder")?;
    let mut spec = args.sandbox.into_spec(Some(here.clone()))?;
    if prompt::terminal().is_err() {
        spec.unattended = Some(true);
    }
    let budget = Budget { steps: args.max_steps, cost: args.max_cost, time: args.max_time };
    if args.latest || args.conversation.is_some() {
        let earlier = conversations::find(manager, conversations, args.conversation.as_deref())?;
        return take_up(conversations, &earlier.id, &here, spec, budget).await;
    }
    let wants_draft = spec.draft;
    let new = NewConversation {
        agent: args.agent,
        model: args.model,
        mode: args.json_mode.then_some(Mode::Json),
        labels: spec.labels.clone(),
        sandbox: Some(spec),
        budget,
        ..NewConversation::default()
    };
    let conversation =
        progress::of_creation(manager, conversations.create(new, Tenure::Run)).await?;
    // The conversation tells of the others.
    let mut shortfalls = manager.inspect(&conversation.sandbox)?.warnings;
    shortfalls.retain(|warning| manager.shortfalls().contains(warning));
    super::run::warn(manager, &shortfalls);
    if conversation.draft && !wants_draft {
        tell("another agent is at work in this folder, so this one gets a draft");
    }
    Ok(conversation)
}

async fn take_up(
    conversations: &Conversations,
    id: &str,
    here: &Path,
    spec: SandboxSpec,
    budget: Budget,
) -> Result<Conversation> {
    let unattended = spec.unattended;
    if spec != (SandboxSpec { workspace: Some(here.into()), unattended, ..SandboxSpec::default() })
    {
        bail!(
            "a conversation keeps the sandbox that it began with, so leave out the sandbox's flags"
        );
    }
    Ok(conversations.amend(id, budget, unattended).await?)
}

/// Shows the turn, and puts its requests to the user. Returns its end, and what it changed.
async fn attend(
    manager: &Manager,
    conversations: &Conversations,
    conversation: &Conversation,
    updates: impl Stream<Item = belljar_protocol::Result<Update>>,
    mut signals: Signals,
    json: bool,
) -> Result<(Stop, Selection)> {
    let (console, checkpoints) = (Console::default(), manager.checkpoints(&conversation.sandbox));
    let show = async {
        let colour = terminal::shows_colour();
        let mut transcript = Transcript::new(colour, false);
        let mut batches = pin!(updates.ready_chunks(256));
        loop {
            let (mut text, mut stop) = (Vec::new(), None);
            for update in batches.next().await.context("the conversation was deleted")? {
                let update = update?;
                match &update {
                    Update::Event(event) if json => terminal::write_json(&mut text, event)?,
                    Update::Delta(_) if json => {}
                    _ => text.extend(transcript.add(&update).bytes()),
                }
                if let Update::Event(event) = update
                    && let Detail::Conversation {
                        entry: Entry::TurnEnded { stop: why, .. }, ..
                    } = event.detail
                {
                    stop = Some(why);
                }
            }
            let console = console.clone();
            // A prompt may have the screen for minutes.
            let write = move || {
                let (_screen, mut out) = (console.screen(), io::stdout().lock());
                out.write_all(&text).and_then(|()| out.flush())
            };
            spawn_blocking(write).await??;
            if let Some(stop) = stop.filter(|_| !is_running(conversations, &conversation.id)) {
                return anyhow::Ok(stop);
            }
        }
    };
    let interrupt = async {
        signals.next_ending().await;
        conversations.interrupt(&conversation.id).await?;
        std::future::pending().await
    };
    let stop = tokio::select! {
        stop = show => stop,
        failure = interrupt => failure,
        never = progress::of_checkpoint(checkpoints.as_deref()) => match never {},
        never = prompt::attend(manager, &conversation.sandbox, &console) => never,
    };
    Ok((stop?, conversations.last_turn(&conversation.id).await?))
}

/// A message that a killed process left can make one turn follow another.
fn is_running(conversations: &Conversations, id: &str) -> bool {
    conversations.get(id).is_ok_and(|it| matches!(it.status, Status::Running | Status::Waiting))
}

async fn show_changes(
    manager: &Manager,
    conversation: &Conversation,
    turn: &Selection,
    json: bool,
) -> Result<()> {
    let (workspace, flag) = match &conversation.workspace {
        Some(project) => (Workspace::Project(project.clone()), String::new()),
        None => {
            let sandbox = &conversation.sandbox;
            (Workspace::Sandbox(sandbox.clone()), format!(" --sandbox {sandbox}"))
        }
    };
    let mut timeline = manager.timeline(&workspace).await?;
    let changed = match timeline.changes(turn) {
        Ok(changed) => changed,
        Err(error) => {
            tell(format_args!(
                "{error}; `belljar diff --run{flag}` shows the whole conversation's changes"
            ));
            return Ok(());
        }
    };
    if !json && !changed.paths.is_empty() {
        let mut patch = Vec::new();
        if changed.paths.len() <= DIFF_PATHS {
            timeline.write_patch(turn, PatchStyle::ForPeople, &mut patch)??;
        }
        let mut out = io::stdout().lock();
        writeln!(out)?;
        match patch.iter().filter(|byte| **byte == b'\n').count() {
            1..=DIFF_LINES => diff::show(&mut out, false, |_, out| Ok(out.write_all(&patch)?))?,
            _ => changes::list(&mut out, &changed, changes::WORDS, DIFF_PATHS)?,
        }
        writeln!(out)?;
        tell(format_args!(
            "{}. `belljar undo --turn{flag}` takes it back.",
            changes::counted(changed.counts)
        ));
        if conversation.workspace.is_none() {
            tell(crate::imported::advice(&conversation.sandbox));
        }
    }
    changes::warn_of_sensitive(&changed);
    Ok(())
}

async fn show_draft(manager: &Manager, draft: &str) -> Result<()> {
    if manager.unapplied(draft, Vec::new()).await?.is_empty() {
        tell(format_args!("draft {draft} has no changes; `belljar rm {draft}` discards it"));
        return Ok(());
    }
    apply::conclude(manager, draft).await
}
