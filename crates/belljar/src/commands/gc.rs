use std::io::{self, Write};

use anyhow::Result;
use belljar_protocol::{ByteSize, Span};
use belljar_sandbox::{GcOptions, Manager};

use crate::terminal::printable;

/// Without flags, removes only what nobody can use any more: expired sandboxes, what killed
/// processes left, images without a name or user, and the homes of projects whose folder is gone.
#[derive(clap::Args)]
pub struct Args {
    /// Also remove stopped sandboxes, images, and projects' homes, packages and checkpoints, unused for this long
    #[arg(long, value_name = "TIME")]
    unused_for: Option<Span>,
    /// Also remove volumes that no sandbox or setting names
    #[arg(long)]
    volumes: bool,
    /// Only list what would go
    #[arg(short = 'n', long)]
    dry_run: bool,
}

pub fn run(manager: &Manager, args: &Args) -> Result<()> {
    let Args { volumes, dry_run, .. } = *args;
    let collected = manager.collect(GcOptions {
        unused_for: args.unused_for.map(|span| span.0),
        volumes,
        dry_run,
    })?;
    let mut out = io::stdout().lock();
    for item in &collected {
        writeln!(out, "{:>10}  {}", ByteSize(item.bytes).rounded(), printable(&item.what))?;
    }
    let total = ByteSize(collected.iter().map(|item| item.bytes).sum()).rounded();
    Ok(writeln!(out, "{} {total}.", if dry_run { "Would reclaim" } else { "Reclaimed" })?)
}
