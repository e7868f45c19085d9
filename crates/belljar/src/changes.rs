//! What the commands about checkpoints share: which workspace and changes are meant, and their lists.

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result};
use belljar_agent::Conversations;
use belljar_protocol::{
    Error,
    checkpoint::{ChangeKind, Changes, Counts, Selection, Undone},
    tracker::display,
};
use belljar_sandbox::{Checkpoints, Manager, Workspace};

use crate::{
    prefix,
    terminal::{self, printable},
};

pub const WORDS: [&str; 3] = ["added", "modified", "deleted"];
/// For the same three, once they are taken back.
pub const UNDONE_WORDS: [&str; 3] = ["restored", "reverted", "removed"];
const IN_SUMMARY: usize = 8;
const LONGEST_TITLE: usize = 100;

#[derive(clap::Args)]
pub struct Place {
    /// This sandbox's workspace, in place of the current folder's
    #[arg(short, long, value_name = "ID")]
    sandbox: Option<String>,
}

impl Place {
    pub fn known(&self, manager: &Manager) -> Result<Option<Workspace>> {
        if let Some(name) = &self.sandbox {
            return Ok(Some(Workspace::Sandbox(prefix::sandbox(manager, name)?.id)));
        }
        let folder = env::current_dir().context("cannot find the current folder")?;
        Ok(manager.project_around(&folder).map(|project| Workspace::Project(project.into())))
    }

    pub fn workspace(&self, manager: &Manager) -> Result<Workspace> {
        self.known(manager)?.context("this folder has no checkpoints; go to one that a sandbox has worked in, or name one with --sandbox")
    }
}

/// `step` is `N`, `A..B` or `A..`. In a project, `paths` start at the current folder.
pub fn selection(
    workspace: &Workspace,
    step: Option<&str>,
    run: bool,
    paths: &[PathBuf],
) -> Result<Selection> {
    let inside = |path: &PathBuf| {
        let path = match workspace {
            Workspace::Sandbox(_) => path.clone(),
            Workspace::Project(project) => {
                let whole = without_dots(&env::current_dir()?.join(path));
                let outside = || format!("{} is not in {}", path.display(), project.display());
                whole.strip_prefix(project).ok().with_context(outside)?.into()
            }
        };
        Ok(display(path.as_os_str().as_encoded_bytes()))
    };
    let selection = Selection {
        run,
        paths: paths.iter().map(inside).collect::<Result<_>>()?,
        ..Selection::default()
    };
    let given = |name: &str| Some(name.to_owned()).filter(|name| !name.is_empty());
    Ok(match step.and_then(|step| step.split_once("..")) {
        Some((since, until)) => {
            Selection { since: given(since).or(given("start")), until: given(until), ..selection }
        }
        None => Selection { step: step.map(Into::into), ..selection },
    })
}

/// By its names alone, as the path may no longer exist.
fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        if part == Component::ParentDir {
            _ = tidy.pop()
        } else {
            tidy.push(part)
        }
        tidy
    })
}

pub fn one_line(title: &str) -> String {
    let line = printable(&title.split_whitespace().collect::<Vec<_>>().join(" "));
    match line.char_indices().nth(LONGEST_TITLE) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

pub fn counted(Counts { added, modified, deleted }: Counts) -> String {
    let counts = [added, modified, deleted].into_iter().zip(WORDS).filter(|(count, _)| *count > 0);
    let counts: Vec<_> = counts.map(|(count, word)| format!("{count} {word}")).collect();
    if counts.is_empty() { "nothing changed".into() } else { counts.join(", ") }
}

/// With a `limit`, a folder that came or went stands for all in it.
pub fn list(
    out: &mut impl Write,
    changes: &Changes,
    words: [&str; 3],
    limit: usize,
) -> io::Result<()> {
    let Counts { added, modified, deleted } = changes.counts;
    let (mut rest, mut left) = (&changes.paths[..], added + modified + deleted);
    for _ in 0..limit {
        let Some((entry, later)) = rest.split_first() else { break };
        let stands_for_all = changes.paths.len() > limit
            && entry.path.ends_with('/')
            && entry.change != ChangeKind::Modified;
        let within = later
            .iter()
            .take_while(|inner| stands_for_all && inner.path.starts_with(&entry.path))
            .count();
        let more = if within > 0 { format!(" and {within} in it") } else { String::new() };
        writeln!(out, "  {:<8}  {}{more}", words[entry.change as usize], printable(&entry.path))?;
        (rest, left) = (&later[within..], left - 1 - within as u64);
    }
    if left > 0 { writeln!(out, "  and {left} more") } else { Ok(()) }
}

/// What an undo could not take back.
pub fn list_what_stays(out: &mut impl Write, undone: &Undone) -> io::Result<()> {
    for effect in &undone.irreversible {
        writeln!(out, "Cannot be taken back: {}", printable(effect))?;
    }
    for problem in &undone.problems {
        writeln!(
            out,
            "Not restored: {}: {}",
            printable(&problem.path),
            printable(&problem.reason)
        )?;
    }
    Ok(())
}

/// Tells what a run changed, if anything.
pub fn summarize(checkpoints: &Checkpoints) -> Result<()> {
    let changes = checkpoints.summary()?;
    // A script that reads the command's error output hears only of what could harm the host.
    if io::stderr().is_terminal() && !changes.paths.is_empty() {
        let mut listed = Vec::new();
        list(&mut listed, &changes, WORDS, IN_SUMMARY)?;
        let (counts, listed) = (counted(changes.counts), String::from_utf8_lossy(&listed));
        terminal::tell(format_args!(
            "{counts}. `belljar diff --run` shows it, `belljar undo --run` takes it back.\n{listed}"
        ));
    }
    warn_of_sensitive(&changes);
    Ok(())
}

pub fn warn_of_sensitive(changes: &Changes) {
    if !changes.sensitive.is_empty() {
        let paths = printable(&changes.sensitive.join(", "));
        terminal::tell(format_args!(
            "tools on this machine run or obey these changed files; read them first: {paths}"
        ));
    }
}

/// `selection`, for the latest turn of an agent whose changes are not undone.
pub async fn last_turn(
    manager: &Manager,
    workspace: &Workspace,
    selection: Selection,
) -> Result<Selection> {
    let turn = Conversations::new(manager.clone()).last_changes(workspace).await?;
    let turn = turn.context("no agent's turn has changes here that are not undone")?;
    Ok(Selection { paths: selection.paths, ..turn })
}

/// The API's names for the ends of a range mean nothing to whoever typed `flag`.
pub fn blame(flag: &str, mut error: Error) -> Error {
    if matches!(error.field.as_deref(), Some("since" | "until" | "step")) {
        error.field = Some(flag.into());
    }
    error
}
