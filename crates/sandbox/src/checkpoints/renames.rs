//! Gives excluded paths and cache folders their names back. No checkpoint holds them under those,
//! so to remove them under their new ones would lose them.

use std::{io, sync::Arc};

use belljar_protocol::{
    Result,
    checkpoint::{Cause, ChangeKind, ChangedEntry, Changes, Undone},
    tracker::{ByteBuf, display, is_within},
};
use belljar_store::content::{Editor, Node, Objects, OnConflict, Tree};
use serde::{Deserialize, Serialize};

use super::{
    Checkpoints,
    edits::Edits,
    failed,
    journal::Record,
    notes::Intent,
    plan::{self, Paths},
    report,
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    pub from: ByteBuf,
    pub to: ByteBuf,
}

impl Rename {
    fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone() }
    }
}

/// What an undo renames before it restores anything else.
pub struct Renames {
    pub all: Vec<Rename>,
    /// The present, with each of them as it was when it had just been renamed, and the folders
    /// that they go back to.
    pub staged: Tree,
}

impl Renames {
    /// Those that take `records` back, at or below `paths`.
    pub fn of(
        objects: &mut Objects,
        [present, target]: [Tree; 2],
        records: &[Record],
        paths: &Paths,
    ) -> io::Result<Self> {
        let mut wanted = Vec::<(usize, &Rename)>::new();
        // Each record of an undo has all of its renames.
        let counts =
            |record: &Record| record.origin.cause != Cause::Undo || record.step() == record.id;
        for (at, record) in records.iter().enumerate().rev().filter(|(_, record)| counts(record)) {
            for rename @ Rename { from, to } in record.origin.renamed.iter().rev() {
                match wanted.iter().rposition(|(_, later)| **later == rename.reversed()) {
                    Some(later) => _ = wanted.remove(later),
                    None if paths.holds(from) || paths.holds(to) => wanted.push((at, rename)),
                    None => {}
                }
            }
        }
        let mut staged = present;
        for &(at, Rename { from, to }) in &wanted {
            let (then, _) = plan::revert(objects, present, &records[at + 1..], OnConflict::Keep)?;
            let changes = objects.diff(staged, then)?;
            staged = objects.graft(staged, changes.iter().filter(|it| is_within(&it.path, to)))?;
            staged = clear_way(objects, staged, from, target)?;
        }
        Ok(Self { all: wanted.iter().map(|(_, rename)| rename.reversed()).collect(), staged })
    }

    /// Lists the names that come back, which no tree has.
    pub fn list(&self, objects: &mut Objects, changes: &mut Changes) -> io::Result<()> {
        let mut staged = Editor::new(self.staged);
        for Rename { from, to } in &self.all {
            if let Some(node) = staged.get(objects, from)? {
                let path = display(to) + if node.as_folder().is_some() { "/" } else { "" };
                changes.paths.insert(0, ChangedEntry { path, change: ChangeKind::Added });
                changes.counts.added += 1;
            }
        }
        Ok(())
    }
}

/// `tree`, with the missing folders above `path`, and without a file there that `target` replaces.
fn clear_way(objects: &mut Objects, tree: Tree, path: &[u8], target: Tree) -> io::Result<Tree> {
    let (mut tree, mut target) = (Editor::new(tree), Editor::new(target));
    for (end, _) in path.iter().enumerate().filter(|(_, byte)| **byte == b'/') {
        let above = &path[..end];
        match (tree.get(objects, above)?, target.get(objects, above)?) {
            (Some(Node::Folder(_)), _) => {}
            (None, wanted) => {
                let wanted = wanted.as_ref().and_then(Node::as_folder).unwrap_or_else(Tree::empty);
                tree.set_folder(objects, above, wanted.mode)?;
            }
            _ => break,
        }
    }
    if let Some(file @ Node::File(_)) = tree.get(objects, path)?
        && target.get(objects, path)?.is_some_and(|wanted| wanted != file)
    {
        tree.remove(objects, path)?;
    }
    tree.finish(objects)
}

impl Checkpoints {
    /// Returns the trees for the rest of the undo, in which what cannot be renamed stays.
    pub(super) async fn rename_back(
        self: &Arc<Self>,
        intent: &Intent,
        undone: &mut Undone,
    ) -> Result<[Tree; 3]> {
        let (renames, [present, vetted, target]) = (intent.origin.renamed.clone(), intent.trees);
        let (staged, wanted) = (intent.staged, renames.clone());
        let edits = move |objects: &mut Objects, now| {
            let (then, _) = objects.merge([present, staged], now, OnConflict::Keep)?;
            Ok((Edits::new(objects, now, then)?.then_rename(&wanted), Vec::new()))
        };
        let (_, found) = self.restore_phase(&mut None, false, edits).await?;
        let stuck: Vec<_> = found.iter().map(|problem| problem.path.clone()).collect();
        undone.problems.extend(found);
        for Rename { from, to } in renames.iter().filter(|it| stuck.contains(&display(&it.from))) {
            let [from, to] = [from, to].map(|path| display(path));
            let stays = |path: &str| path == to || is_within(path.as_bytes(), from.as_bytes());
            report::unlist(&mut undone.changes, stays);
        }
        let adjusted = self.with(move |session| {
            let objects = &mut session.history.objects;
            let [mut present, mut vetted, mut target] = [present, vetted, target].map(Editor::new);
            for Rename { from, .. } in &renames {
                if !stuck.contains(&display(from)) {
                    present.remove(objects, from)?;
                    vetted.remove(objects, from)?;
                } else if let Some(node) = present.get(objects, from)? {
                    vetted.set(objects, from, node.clone())?;
                    target.set(objects, from, node)?;
                }
            }
            Ok([present.finish(objects)?, vetted.finish(objects)?, target.finish(objects)?])
        });
        adjusted.await.map_err(failed)
    }
}
