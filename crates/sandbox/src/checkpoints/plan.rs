//! Works out the tree that an undo leads to. It touches no file.

use std::{collections::BTreeSet, io};

use belljar_protocol::{
    Error, Result, WORKSPACE,
    checkpoint::{Cause, Checkpoint, Selection, Undo},
    tracker::{Moment, display, is_within, split},
};
use belljar_store::content::{Change, Editor, Node, Objects, OnConflict, Tree};

use super::{
    failed,
    journal::{History, Journal, Record},
    renames::Renames,
};

pub struct Plan {
    pub records: Vec<Record>,
    pub steps: Vec<Checkpoint>,
    pub target: Tree,
    pub renames: Renames,
    pub conflicts: Vec<String>,
    /// Processes that began after this are part of what is taken back.
    pub since: Option<Moment>,
}

/// `present` is the workspace now. Unless it is `shared`, nobody but the sandbox writes there.
pub fn plan(history: &mut History, present: Tree, undo: &Undo, shared: bool) -> Result<Plan> {
    let paths = Paths::new(&undo.changes.paths)?;
    let Selection { step, since, until, run, .. } = &undo.changes;
    let is_latest = step.is_none() && since.is_none() && until.is_none() && !run;
    if undo.exact && since.is_none() {
        return Err(Error::invalid("exact", "it needs a checkpoint to go back to"));
    }
    if undo.redo && !is_latest {
        return Err(Error::invalid("redo", "it takes back the last undo, and no other selection"));
    }
    let journal = Journal::of(history);
    let owned = |records: Vec<&Record>| records.into_iter().cloned().collect::<Vec<_>>();
    let choices = match is_latest {
        true => {
            // An undo that took back an undo is a redo itself.
            let undid_undo = |record: &Record| {
                journal.records.iter().any(|other| {
                    other.origin.cause == Cause::Undo
                        && record.origin.undid.first() == Some(&other.id)
                })
            };
            let latest = journal.latest(if undo.redo { Cause::Undo } else { Cause::Step });
            latest
                .into_iter()
                .filter(|first| !undid_undo(first))
                .map(|first| owned(journal.step_from(first)))
                .collect()
        }
        false => vec![owned(journal.select(&undo.changes, undo.exact)?)],
    };
    let from = since.as_deref().map(|since| journal.find("since", since).cloned()).transpose()?;
    let background = owned(
        journal
            .those(|record| !shared && from.is_none() && record.origin.cause == Cause::Background),
    );

    for records in choices {
        let objects = &mut history.objects;
        let exact = from.as_ref().filter(|_| undo.exact && until.is_none()).map(|from| from.tree);
        let reverted = match exact {
            Some(tree) => Ok((tree, BTreeSet::new())),
            None => revert_with_background(objects, present, &records, &background, undo.force),
        };
        let (target, conflicts) = reverted.map_err(failed)?;
        let target = paths.restrict(objects, present, target).map_err(failed)?;
        let conflicts: Vec<_> =
            conflicts.iter().filter(|path| paths.meets(path)).map(|path| display(path)).collect();
        if is_latest && target == present && conflicts.is_empty() {
            continue;
        }
        let renames = Renames::of(objects, [present, target], &records, &paths).map_err(failed)?;
        let since = processes_since(from.as_ref(), &records);
        let (journal, mut seen) = (Journal::of(history), BTreeSet::new());
        let steps = records
            .iter()
            .filter(|record| seen.insert(record.step()))
            .map(|record| journal.describe(record));
        let since = since.filter(|_| paths.is_all() && until.is_none() && step.is_none());
        return Ok(Plan { steps: steps.collect(), records, target, renames, conflicts, since });
    }
    Err(Error::refused(match (undo.redo, paths.is_all()) {
        (true, _) => "there is no undo to take back",
        (false, true) => "there is no step to take back",
        (false, false) => "no step that can be taken back changed these paths",
    }))
}

/// Processes that began after this belong to `records`, or came after the checkpoint `from`.
fn processes_since(from: Option<&Record>, records: &[Record]) -> Option<Moment> {
    /// Processes' start times are no finer.
    const TICK: i64 = 20_000_000;
    let steps = records.iter().filter(|record| record.origin.cause == Cause::Step);
    let starts = steps.map(|record| record.origin.began);
    let Some(from) = from else { return starts.min_by_key(|began| began.nanoseconds) };
    if from.origin.cause == Cause::Request {
        return Some(from.origin.began);
    }
    let taken = i64::try_from(from.time.as_nanosecond()).ok()?;
    let next = starts.filter(|began| (taken..taken + TICK).contains(&began.nanoseconds));
    next.min_by_key(|began| began.nanoseconds).or(Some(Moment { nanoseconds: taken, pid: 0 }))
}

type Reverted = (Tree, BTreeSet<Vec<u8>>);

/// Takes the changes of `records` out of `tree`, the latest first.
pub fn revert(
    objects: &mut Objects,
    mut tree: Tree,
    records: &[Record],
    on_conflict: OnConflict,
) -> io::Result<Reverted> {
    let mut conflicts = BTreeSet::new();
    for record in records.iter().rev() {
        let (merged, named) = objects.merge([record.tree, record.before], tree, on_conflict)?;
        tree = merged;
        conflicts.extend(named);
    }
    Ok((tree, conflicts))
}

/// A file that only `background` records have changed since is no conflict.
fn revert_with_background(
    objects: &mut Objects,
    present: Tree,
    records: &[Record],
    background: &[Record],
    force: bool,
) -> io::Result<Reverted> {
    let (tree, conflicts) = revert(
        objects,
        present,
        records,
        if force { OnConflict::Overwrite } else { OnConflict::Keep },
    )?;
    let later = background
        .iter()
        .filter(|record| records.first().is_some_and(|first| record.id > first.id));
    let mut all: Vec<_> = later.chain(records).cloned().collect();
    if conflicts.is_empty() || all.len() == records.len() {
        return Ok((tree, conflicts));
    }
    all.sort_by_key(|record| record.id);
    all.dedup_by_key(|record| record.id);
    let (without, remaining) = revert(objects, present, &all, OnConflict::Keep)?;
    let resolved: Vec<_> = conflicts.difference(&remaining).collect();
    let changes = objects.diff(tree, without)?;
    let tree = objects.graft(
        tree,
        changes.iter().filter(|change| resolved.iter().any(|path| is_within(&change.path, path))),
    )?;
    Ok((tree, &conflicts & &remaining))
}

/// `present`, with those changes towards `target` that bring back what `vetted` had. The git guard
/// then judges only the rest, and so of a repository's settings only what the sandbox changed.
pub fn vetted_part(
    objects: &mut Objects,
    present: Tree,
    target: Tree,
    vetted: Tree,
) -> io::Result<Tree> {
    let (mut known, mut part) = (Editor::new(vetted), Vec::new());
    for mut change in
        objects.diff(present, target)?.into_iter().filter(|change| !change.path.is_empty())
    {
        let is_settings = matches!(split(&change.path).1, b"config" | b"config.worktree" | b"HEAD");
        match (&change.after, known.get(objects, &change.path)?) {
            (Some(Node::Folder(_)), Some(Node::Folder(_))) => {}
            (Some(wanted), Some(had)) if *wanted == had => {}
            (Some(Node::File(_)), Some(had @ Node::File(_)))
                if is_settings && change.before.is_none() =>
            {
                change.after = Some(had)
            }
            _ => continue,
        }
        part.push(change);
    }
    objects.graft(present, &part)
}

/// The paths that a caller named. None means all.
pub struct Paths(Vec<String>);

impl Paths {
    pub fn new(given: &[String]) -> Result<Self> {
        let tidy = |path: &String| {
            let inside = path
                .strip_prefix(WORKSPACE)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'));
            let names: Vec<_> = inside
                .unwrap_or(path)
                .split('/')
                .filter(|name| !matches!(*name, "" | "."))
                .collect();
            match path.is_empty()
                || inside.is_none() && path.starts_with('/')
                || names.contains(&"..")
            {
                true => Err(Error::invalid(
                    "paths",
                    format_args!("{path:?} is not a path in the workspace"),
                )),
                false => Ok(names.join("/")),
            }
        };
        given.iter().map(tidy).collect::<Result<_>>().map(Self)
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// A named path that none of `trees` has. One with an escaped byte is not looked up.
    pub fn unknown_to(&self, objects: &mut Objects, trees: &[Tree]) -> Option<&String> {
        self.0.iter().filter(|path| !path.is_empty() && !path.contains(r"\x")).find(|path| {
            let mut found =
                trees.iter().map(|tree| Editor::new(*tree).get(objects, path.as_bytes()));
            found.all(|found| matches!(found, Ok(None)))
        })
    }

    /// At or below a named path, or on the way to one.
    fn meets(&self, path: &[u8]) -> bool {
        let shown = display(path);
        self.holds(path)
            || !path.is_empty()
                && self.0.iter().any(|named| is_within(named.as_bytes(), shown.as_bytes()))
    }

    pub fn holds(&self, path: &[u8]) -> bool {
        self.is_all()
            || self.0.iter().any(|named| is_within(display(path).as_bytes(), named.as_bytes()))
    }

    pub fn restrict(&self, objects: &mut Objects, present: Tree, target: Tree) -> io::Result<Tree> {
        if self.is_all() {
            return Ok(target);
        }
        let changes = objects.diff(present, target)?;
        let named: Vec<_> = changes.iter().filter(|change| self.holds(&change.path)).collect();
        let leads_there = |change: &&Change| {
            let is_folder = |node: &Option<Node>| matches!(node, Some(Node::Folder(_)));
            is_folder(&change.after)
                && !is_folder(&change.before)
                && self.meets(&change.path)
                && named.iter().any(|named| is_within(&named.path, &change.path))
        };
        // Else a named file would come back as a copy of the names that it still has.
        let only_rejoins = |change: &Change| match (&change.before, &change.after) {
            (Some(old), Some(new @ Node::File(file))) => {
                old.looks_like(new) && file.link.as_ref().is_some_and(|first| self.holds(first))
            }
            _ => false,
        };
        let is_meant = |change: &&Change| {
            self.holds(&change.path) || leads_there(change) || only_rejoins(change)
        };
        objects.graft(present, changes.iter().filter(is_meant))
    }
}
