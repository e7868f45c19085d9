use std::io::{self, Write};

use anyhow::Result;
use belljar_protocol::{
    runtime::RuntimeKind,
    sandbox::{SandboxInfo, State},
};
use belljar_sandbox::Manager;
use jiff::Timestamp;

use crate::{options, terminal::printable};

#[derive(clap::Args)]
pub struct Args {
    /// Only sandboxes that have all of these labels
    #[arg(short, long = "label", value_name = "NAME=VALUE", value_parser = options::label)]
    labels: Vec<(String, String)>,
    /// Print everything about each, as JSON
    #[arg(long, conflicts_with = "quiet")]
    json: bool,
    /// Print only ids
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(manager: &Manager, args: &Args) -> Result<()> {
    let mut sandboxes = manager.list(&args.labels.iter().cloned().collect())?;
    sandboxes.sort_by_key(|sandbox| sandbox.created_at);
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&sandboxes)?)?;
    } else if args.quiet {
        sandboxes.iter().try_for_each(|sandbox| writeln!(out, "{}", sandbox.id))?;
    } else {
        let heading = ["ID", "STATE", "AGE", "RUNTIME", "WORKSPACE", "LABELS"];
        table(&mut out, heading, sandboxes.iter().map(row))?;
    }
    Ok(())
}

pub fn table<const N: usize>(
    out: &mut impl Write,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..N).map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())
    })
}

pub fn age(since: Timestamp) -> String {
    match Timestamp::now().duration_since(since).as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn row(sandbox: &SandboxInfo) -> [String; 6] {
    let state = match sandbox.state {
        State::Running => "running",
        State::Stopped => "stopped",
    };
    let age = age(sandbox.created_at);
    let workspace =
        sandbox.workspace.as_ref().map_or("-".into(), |folder| folder.display().to_string())
            + if sandbox.draft { " (draft)" } else { "" };
    let labels: Vec<_> =
        sandbox.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let note = match sandbox.runtime_kind {
        Some(RuntimeKind::Host) => Some("NO ISOLATION"),
        _ => sandbox.image.as_deref(),
    };
    let runtime = sandbox.runtime.clone() + &note.map(|it| format!(" ({it})")).unwrap_or_default();
    [
        sandbox.id.clone(),
        state.into(),
        age,
        printable(&runtime),
        printable(&workspace),
        printable(&labels.join(",")),
    ]
}
