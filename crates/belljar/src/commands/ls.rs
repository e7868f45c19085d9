use std::io::{self, Write};

use anyhow::Result;
use belljar_protocol::{runtime::RuntimeKind, sandbox::SandboxInfo};
use belljar_sandbox::Manager;

use crate::{
    listing::{age, table, word},
    options,
    terminal::{self, printable},
};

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
        terminal::write_json(&mut out, &sandboxes)?;
    } else if args.quiet {
        sandboxes.iter().try_for_each(|sandbox| writeln!(out, "{}", sandbox.id))?;
    } else {
        let heading = ["ID", "STATE", "AGE", "RUNTIME", "WORKSPACE", "LABELS"];
        table(&mut out, heading, sandboxes.iter().map(row))?;
    }
    Ok(())
}

fn row(sandbox: &SandboxInfo) -> [String; 6] {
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
        word(sandbox.state),
        age,
        printable(&runtime),
        printable(&workspace),
        printable(&labels.join(",")),
    ]
}
