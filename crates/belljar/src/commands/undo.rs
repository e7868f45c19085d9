//! `belljar undo`.

use std::io::{self, Write};

use anyhow::Result;
use belljar_protocol::checkpoint::{Undo, Undone};
use belljar_sandbox::Manager;

use crate::{
    changes::{self, Place},
    terminal::{self, printable},
};

const LISTED: usize = 40;

/// Your own edits stay. A file that both you and the sandbox changed is named and left alone, and
/// the exit code is then 1.
#[derive(clap::Args)]
pub struct Args {
    /// Take back only what is at or below these paths
    paths: Vec<std::path::PathBuf>,
    /// Take back all that sandboxes did after this checkpoint
    #[arg(long, value_name = "CHECKPOINT", group = "what")]
    to: Option<String>,
    /// Take back this step, or with A..B those after A and up to B
    #[arg(long, value_name = "STEP", group = "what")]
    step: Option<String>,
    /// Take back the whole of the last run
    #[arg(long, group = "what")]
    run: bool,
    /// Take back the whole of an agent's last turn
    #[arg(long, group = "what")]
    turn: bool,
    /// Take back the last undo
    #[arg(long, group = "what")]
    redo: bool,
    /// Also overwrite files that were changed since
    #[arg(short, long)]
    force: bool,
    /// With --to: take back your own edits too
    #[arg(long, requires = "to")]
    exact: bool,
    /// Only list what would change
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

pub async fn run(manager: &Manager, args: Args) -> Result<u8> {
    let workspace = args.place.workspace(manager)?;
    let mut changes = changes::selection(&workspace, args.step.as_deref(), args.run, &args.paths)?;
    changes.since = changes.since.or(args.to.clone());
    if args.turn {
        changes = changes::last_turn(manager, &workspace, changes).await?;
    }
    let Args { redo, force, exact, dry_run, .. } = args;
    let undone = manager.call_on(&workspace, Undo { changes, redo, force, exact, dry_run }).await;
    let flag = if args.to.is_some() { "--to" } else { "--step" };
    let undone = undone.map_err(|error| changes::blame(flag, error))?;
    let mut out = io::stdout().lock();
    match args.json {
        true => terminal::write_json(&mut out, &undone)?,
        false => show(&mut out, &undone, &args)?,
    }
    Ok(u8::from(!undone.conflicts.is_empty() || !undone.problems.is_empty()))
}

fn show(out: &mut impl Write, undone: &Undone, args: &Args) -> io::Result<()> {
    let Undone { steps, saved, checkpoint, changes, conflicts, problems, ended, .. } = undone;
    let what = match &steps[..] {
        [step] => format!("step {}: {}", step.id, changes::one_line(&step.title)),
        steps => format!("{} steps", steps.len()),
    };
    match (changes.paths.is_empty(), args.dry_run) {
        (true, _) if steps.is_empty() => writeln!(out, "There is nothing to take back")?,
        (true, _) => writeln!(out, "No file to change for {what}")?,
        (false, true) => writeln!(out, "Would take back {what}")?,
        (false, false) => writeln!(out, "Took back {what}")?,
    }
    let limit = if args.dry_run { usize::MAX } else { LISTED };
    changes::list(out, changes, changes::UNDONE_WORDS, limit)?;
    if !ended.is_empty() {
        writeln!(out, "Ended: {}", printable(&ended.join(", ")))?;
    }
    changes::list_what_stays(out, undone)?;
    for path in conflicts {
        writeln!(
            out,
            "Conflict: {} has been changed since, and was left as it is",
            printable(path)
        )?;
    }
    if !conflicts.is_empty() {
        let again = same_steps(undone, args).map_or_else(
            || "The same with --force".into(),
            |steps| format!("`belljar undo --step {steps} --force`"),
        );
        writeln!(out, "{again} overwrites conflicts.")?;
    } else if let Some(steps) = same_steps(undone, args).filter(|_| !problems.is_empty()) {
        writeln!(out, "`belljar undo --step {steps}` tries the rest again.")?;
    }
    if checkpoint.is_some() {
        writeln!(
            out,
            "Checkpoint {saved} holds what was there; `belljar undo --redo` brings it back."
        )?;
    }
    Ok(())
}

/// What `--step` needs to repeat an undo whose own command would now go further back.
fn same_steps(undone: &Undone, args: &Args) -> Option<String> {
    match (&args.to, &undone.steps[..]) {
        // Without its paths, the command would overwrite more than was asked for.
        _ if !args.paths.is_empty() => None,
        (None, [step]) => Some(step.id.clone()),
        (None, [first, .., last]) if args.run || args.turn => {
            Some(format!("{}..{}", first.id.parse().unwrap_or(1_u64) - 1, last.id))
        }
        _ => None,
    }
}
