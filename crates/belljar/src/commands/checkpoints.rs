//! `belljar checkpoint` and `belljar checkpoints`.

use std::{
    env,
    io::{self, Write},
};

use anyhow::Result;
use belljar_protocol::checkpoint::{Cause, Checkpoint, Counts, CreateCheckpoint};
use belljar_sandbox::{Manager, Workspace};
use jiff::tz::TimeZone;

use crate::{
    changes::{self, Place},
    terminal,
};

#[derive(clap::Args)]
pub struct Take {
    /// A named checkpoint is never thinned out
    name: Option<String>,
    /// Take this name away instead
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    forget: Option<String>,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub struct List {
    /// Show so many of the latest, and all named ones
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 30)]
    last: usize,
    /// Print each as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

pub async fn take(manager: &Manager, args: Take) -> Result<()> {
    if let Some(name) = args.forget {
        return Ok(manager.forget_name(&args.place.workspace(manager)?, name).await?);
    }
    let workspace = match args.place.known(manager)? {
        Some(workspace) => workspace,
        None => Workspace::Project(env::current_dir()?),
    };
    let checkpoint = manager.call_on(&workspace, CreateCheckpoint { name: args.name }).await?;
    Ok(writeln!(io::stdout(), "{}", checkpoint.id)?)
}

pub async fn list(manager: &Manager, args: List) -> Result<()> {
    let all = manager.timeline(&args.place.workspace(manager)?).await?.checkpoints(0, usize::MAX);
    let first = all.len().saturating_sub(args.last);
    let shown = all
        .iter()
        .enumerate()
        .filter(|(index, checkpoint)| *index >= first || checkpoint.name.is_some());
    let (mut out, zone) = (io::stdout().lock(), TimeZone::system());
    if !args.json {
        writeln!(out, "{:>5}  {:<15}  {:<16}  WHAT", "ID", "TIME", "CHANGES")?;
    }
    for (_, checkpoint) in shown {
        if args.json {
            terminal::write_json(&mut out, checkpoint)?;
            continue;
        }
        let Counts { added, modified, deleted } = checkpoint.counts;
        let counts = [('+', added), ('~', modified), ('-', deleted)]
            .into_iter()
            .filter(|(_, count)| *count > 0);
        let counts: Vec<_> = counts.map(|(sign, count)| format!("{sign}{count}")).collect();
        let time = checkpoint.time.to_zoned(zone.clone()).strftime("%b %e %H:%M:%S").to_string();
        writeln!(
            out,
            "{:>5}  {time:<15}  {:<16}  {}",
            checkpoint.id,
            counts.join(" "),
            what(checkpoint)
        )?;
    }
    Ok(())
}

fn what(checkpoint: &Checkpoint) -> String {
    let title = changes::one_line(&checkpoint.title);
    let parts = [
        checkpoint.name.as_ref().map(|name| format!("[{name}]")),
        match checkpoint.cause {
            Cause::Step => Some(title),
            Cause::Request if title.is_empty() => {
                checkpoint.name.is_none().then(|| "(on request)".into())
            }
            _ => (!title.is_empty()).then(|| format!("({title})")),
        },
        (checkpoint.step != checkpoint.id).then(|| format!("(more of {})", checkpoint.step)),
        checkpoint.undone.then(|| "(undone)".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
