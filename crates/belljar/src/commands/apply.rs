//! `belljar apply`, and what `belljar run --draft` says of the draft that it leaves.

use std::{
    env,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Result, bail};
use belljar_protocol::{
    draft::{Applied, Apply},
    sandbox::Labels,
};
use belljar_sandbox::{Manager, Workspace};

use super::diff;
use crate::{
    changes, prefix,
    terminal::{self, printable},
};

const LISTED: usize = 40;
const IN_SUMMARY: usize = 8;

/// The project's own changes since the draft began stay. A file that both changed is merged, or
/// else named and left alone, and the exit code is then 1.
#[derive(clap::Args)]
pub struct Args {
    /// The draft's id, or its start [default: this folder's only draft]
    draft: Option<String>,
    /// Apply only what is at or below these paths
    paths: Vec<PathBuf>,
    /// Only show the draft's unapplied changes, as a diff
    #[arg(long, conflicts_with_all = ["dry_run", "force", "json"])]
    diff: bool,
    /// Only list what would change, and the conflicts
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// In a conflict, take the draft's version
    #[arg(short, long)]
    force: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(manager: &Manager, args: Args) -> Result<u8> {
    let here = env::current_dir().unwrap_or_default();
    let draft = match &args.draft {
        Some(name) => prefix::sandbox(manager, name)?,
        None => {
            let mut drafts = manager.list(&Labels::new())?;
            drafts.retain(|one| one.draft && one.workspace.iter().any(|top| here.starts_with(top)));
            if drafts.len() != 1 {
                bail!("this folder has {} drafts; name one that `belljar ls` lists", drafts.len());
            }
            drafts.remove(0)
        }
    };
    let start = match draft.workspace.filter(|project| here.starts_with(project)) {
        Some(project) => Workspace::Project(project),
        None => Workspace::Sandbox(draft.id.clone()),
    };
    let paths = changes::selection(&start, None, false, &args.paths)?.paths;
    let mut out = BufWriter::new(io::stdout());
    if args.diff {
        let unapplied = manager.unapplied(&draft.id, paths).await?;
        diff::show(&mut out, false, |style, mut out| Ok(unapplied.write_patch(style, &mut out)?))?;
        return Ok(out.flush().map(|()| 0)?);
    }
    let Args { force, dry_run, .. } = args;
    let applied = manager.apply(&draft.id, Apply { paths, force, dry_run }).await?;
    match args.json {
        true => terminal::write_json(&mut out, &applied)?,
        false => show(&mut out, &applied, &draft.id, dry_run)?,
    }
    out.flush()?;
    Ok(u8::from(!applied.conflicts.is_empty() || !applied.problems.is_empty()))
}

fn show(out: &mut impl Write, applied: &Applied, id: &str, dry_run: bool) -> io::Result<()> {
    let Applied { checkpoint, changes, merged, conflicts, problems, references, notices } = applied;
    let counts = changes::counted(changes.counts);
    match (changes.paths.is_empty(), dry_run) {
        (true, _) => writeln!(out, "No file to change from draft {id}")?,
        (false, true) => writeln!(out, "Would apply draft {id}: {counts}")?,
        (false, false) => writeln!(out, "Applied draft {id}: {counts}")?,
    }
    changes::list(out, changes, changes::WORDS, if dry_run { usize::MAX } else { LISTED })?;
    let lines = [
        ("Merged with the project's changes", merged),
        ("Commits", references),
        ("Tools on this machine run or obey this file; read it first", &changes.sensitive),
        ("Git guard", notices),
        ("Conflict, left as the project has it", conflicts),
    ];
    for (label, items) in lines {
        items.iter().try_for_each(|item| writeln!(out, "{label}: {}", printable(item)))?;
    }
    for problem in problems {
        writeln!(out, "Not applied: {}: {}", printable(&problem.path), printable(&problem.reason))?;
    }
    if !conflicts.is_empty() {
        writeln!(
            out,
            "`belljar apply {id} --diff PATH` shows the draft's change, and `--force` takes its version."
        )?;
    }
    match checkpoint {
        Some(step) => writeln!(out, "`belljar undo --step {step}` in the project takes it back."),
        None => Ok(()),
    }
}

/// Deletes a run's draft if it changed nothing, or else tells what can be done with it.
pub async fn conclude(manager: &Manager, id: &str) -> Result<()> {
    let mut unapplied = manager.unapplied(id, Vec::new()).await?;
    let (is_empty, changes) = (unapplied.is_empty(), unapplied.changes()?);
    let commits = if unapplied.references().is_empty() { "" } else { ", with new commits" };
    drop(unapplied);
    if is_empty {
        manager.delete(id, false).await?;
        terminal::tell(
            "the draft had nothing to apply. It is deleted, with its caches and excluded paths.",
        );
        return Ok(());
    }
    let mut listed = Vec::new();
    changes::list(&mut listed, &changes, changes::WORDS, IN_SUMMARY)?;
    let (counts, listed) = (changes::counted(changes.counts), String::from_utf8_lossy(&listed));
    terminal::tell(format_args!(
        "draft {id}: {counts}{commits}. The project is as it was.\n{listed}\
         Review:   belljar apply {id} --diff\n\
         Apply:    belljar apply {id}\n\
         Discard:  belljar rm --force {id}"
    ));
    Ok(())
}
