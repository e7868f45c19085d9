//! Changes, as callers and people are told of them.

use std::collections::{BTreeMap, BTreeSet};

use belljar_protocol::{
    Result,
    checkpoint::{Cause, ChangeKind, ChangedEntry, Changes, Counts, Problem},
    tracker::display,
};
use belljar_store::{
    Selection,
    content::{Change, Node},
};
use jiff::Timestamp;

use super::journal::Record;
use crate::Recorder;

const MAX_EFFECTS: usize = 10_000;
const MAX_PATHS: usize = 10_000;
const MAX_SENSITIVE: usize = 100;

/// What tools on the host run or obey with no further question, in any folder.
const SENSITIVE: &[&str] = &[
    ".aider.conf.yml",
    ".cargo/config",
    ".cargo/config.toml",
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".envrc",
    ".exrc",
    ".gemini",
    ".githooks",
    ".github/workflows",
    ".husky",
    ".idea",
    ".lefthook.yml",
    ".mcp.json",
    ".mise.toml",
    ".npmrc",
    ".nvim.lua",
    ".opencode",
    ".pre-commit-config.yaml",
    ".vscode/launch.json",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".yarnrc.yml",
    ".zed",
    "lefthook.yml",
    "mise.toml",
    "opencode.json",
];

pub fn entry(change: &Change) -> ChangedEntry {
    let is_folder =
        matches!(change.after.as_ref().or(change.before.as_ref()), Some(Node::Folder(_)));
    ChangedEntry {
        path: display(&change.path) + if is_folder { "/" } else { "" },
        change: kind(change),
    }
}

fn kind(change: &Change) -> ChangeKind {
    match (&change.before, &change.after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Deleted,
        _ => ChangeKind::Modified,
    }
}

pub fn counts(changes: &[Change]) -> Counts {
    let count = |wanted| changes.iter().filter(|change| kind(change) == wanted).count() as u64;
    Counts {
        added: count(ChangeKind::Added),
        modified: count(ChangeKind::Modified),
        deleted: count(ChangeKind::Deleted),
    }
}

pub fn changes(changes: &[Change]) -> Changes {
    let written = changes
        .iter()
        .filter(|change| change.after.as_ref().is_some_and(|node| node.as_folder().is_none()));
    let sensitive = written.map(|change| display(&change.path)).filter(|path| is_sensitive(path));
    Changes {
        counts: counts(changes),
        paths: changes.iter().take(MAX_PATHS).map(entry).collect(),
        sensitive: sensitive.take(MAX_SENSITIVE).collect(),
    }
}

/// Takes out of planned `changes` the paths that have problems.
pub fn drop_unmade(changes: &mut Changes, problems: &[Problem]) {
    let left: BTreeSet<_> = problems.iter().map(|problem| &*problem.path).collect();
    unlist(changes, |path| left.contains(path));
}

pub fn unlist(changes: &mut Changes, is_meant: impl Fn(&str) -> bool) {
    for entry in changes.paths.extract_if(.., |entry| is_meant(entry.path.trim_end_matches('/'))) {
        *match entry.change {
            ChangeKind::Added => &mut changes.counts.added,
            ChangeKind::Modified => &mut changes.counts.modified,
            ChangeKind::Deleted => &mut changes.counts.deleted,
        } -= 1;
    }
}

/// Packages ship such files, which nothing reads there. A link can stand for a whole folder of them.
fn is_sensitive(path: &str) -> bool {
    let path = format!("/{path}/");
    let holds = |name: &&str| {
        path.match_indices(name)
            .any(|(at, _)| path[..at].ends_with('/') && path[at + name.len()..].starts_with('/'))
    };
    let stands_for = |name: &&str| {
        name.split_once('/').is_some_and(|(folder, _)| path.ends_with(&format!("/{folder}/")))
    };
    SENSITIVE.iter().any(|name| holds(name) || stands_for(name))
        && !["node_modules", "site-packages"].iter().any(holds)
}

/// What the log has seen leave the sandboxes of `records` while they were made.
pub fn irreversible(
    recorder: &Recorder,
    records: &[Record],
    until: Option<Timestamp>,
) -> Result<Vec<String>> {
    let mut began = BTreeMap::new();
    for record in records.iter().filter(|record| record.origin.cause == Cause::Step) {
        began.entry(&record.sandbox).or_insert(record.origin.began.nanoseconds / 1_000_000);
    }
    let mut effects = BTreeSet::new();
    for (sandbox, since) in began {
        let selection = Selection {
            sandbox: Some(sandbox.clone()),
            kinds: vec!["connection".into(), "signature".into()],
            since: Some(since),
            until: until.map(|until| until.as_millisecond() + 1),
            ..Selection::default()
        };
        recorder.each(selection, |event| {
            if effects.len() < MAX_EFFECTS {
                effects.extend(event.detail.irreversible());
            }
        })?;
    }
    Ok(effects.into_iter().collect())
}
