//! `belljar conversations`.

use std::{
    env,
    io::{self, BufWriter, Write},
};

use anyhow::{Context, Result};
use belljar_agent::Conversations;
use belljar_protocol::conversation::{Conversation, Rewind, Status, Update};
use belljar_sandbox::Manager;
use futures_util::TryStreamExt;

use super::transcript::{Transcript, ending};
use crate::{
    changes, listing, prefix,
    terminal::{self, printable},
};

const LISTED: usize = 40;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// List those of every folder
    #[arg(long)]
    all: bool,
    /// Print everything about each, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Replay a conversation
    Show {
        /// Its id, or the start of that [default: this folder's latest]
        id: Option<String>,
        /// Export all of its events, as JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Take a conversation and its files back together
    Rewind {
        /// Its id, or the start of that [default: this folder's latest]
        id: Option<String>,
        /// The first message or step to take back, by the number that `show` gives it
        #[arg(long, value_name = "NUMBER")]
        to: u64,
        /// Also overwrite files that were changed since
        #[arg(short, long)]
        force: bool,
    },
    /// Delete conversations with their own sandboxes; projects stay
    Rm {
        /// Their ids, or the start of each
        #[arg(required = true)]
        ids: Vec<String>,
        /// Also delete drafts that have changes which are not applied
        #[arg(short, long)]
        force: bool,
    },
}

pub async fn run(manager: &Manager, args: Args) -> Result<()> {
    let conversations = Conversations::new(manager.clone());
    let mut out = BufWriter::new(io::stdout());
    match args.command {
        None => {
            let listed =
                if args.all { conversations.list()? } else { here(manager, &conversations)? };
            match args.json {
                true => terminal::write_json(&mut out, &listed)?,
                false => {
                    let heading = ["ID", "STATE", "AGE", "AGENT", "TITLE"];
                    listing::table(&mut out, heading, listed.iter().map(row))?;
                }
            }
        }
        Some(Command::Show { id, json }) => {
            let colour = terminal::shows_colour();
            let mut transcript = Transcript::new(colour, true);
            let mut events =
                conversations.replay(&find(manager, &conversations, id.as_deref())?.id)?;
            while let Some(event) = events.try_next().await? {
                match json {
                    true => terminal::write_json(&mut out, &event)?,
                    false => write!(out, "{}", transcript.add(&Update::Event(event.into())))?,
                }
            }
        }
        Some(Command::Rewind { id, to, force }) => {
            let id = find(manager, &conversations, id.as_deref())?.id;
            let undone = conversations.rewind(&id, Rewind { to, force }).await?;
            writeln!(out, "Rewound conversation {id}")?;
            changes::list(&mut out, &undone.changes, changes::UNDONE_WORDS, LISTED)?;
            changes::list_what_stays(&mut out, &undone)?;
        }
        Some(Command::Rm { ids, force }) => {
            for id in ids {
                conversations.delete(&find(manager, &conversations, Some(&id))?.id, force).await?;
            }
        }
    }
    Ok(out.flush()?)
}

/// The only one whose id starts with `name`, or without that this folder's latest.
pub fn find(
    manager: &Manager,
    conversations: &Conversations,
    name: Option<&str>,
) -> Result<Conversation> {
    let Some(name) = name else {
        let latest = here(manager, conversations)?.into_iter().max_by_key(|it| it.updated_at);
        return latest.context("no agent has worked in this folder yet");
    };
    let only = prefix::only(conversations.list()?, |it| &it.id, name, "conversations")?;
    only.with_context(|| format!("there is no conversation {name:?}"))
}

/// Those whose project is the current folder, or around it.
fn here(manager: &Manager, conversations: &Conversations) -> Result<Vec<Conversation>> {
    let folder = env::current_dir().context("cannot find the current folder")?;
    let mut all = conversations.list()?;
    let project = |it: &Conversation| {
        it.workspace.clone().or_else(|| manager.inspect(&it.sandbox).ok()?.upload)
    };
    all.retain(|it| project(it).is_some_and(|project| folder.starts_with(project)));
    Ok(all)
}

fn row(conversation: &Conversation) -> [String; 5] {
    let Conversation { id, status, stop, agent, model, title, updated_at, .. } = conversation;
    let state = match (status, stop) {
        (Status::Idle, Some(stop)) => ending(*stop).to_lowercase(),
        (status, _) => listing::word(status),
    };
    let agent = model.as_ref().unwrap_or(agent);
    [id.clone(), state, listing::age(*updated_at), printable(agent), printable(title)]
}
