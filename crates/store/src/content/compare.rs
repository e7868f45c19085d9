//! Differences between trees, and carrying them over to a third.

use std::{collections::BTreeSet, io};

use belljar_protocol::tracker::join;

use super::{Editor, Node, Objects, Tree, tree::Listing};

/// One path's difference. A folder has one only if it came, went or got another mode.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub path: Vec<u8>,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

/// What a merge does where both sides changed a path differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Keep,
    Overwrite,
    /// Keep what is there, but fill a gap.
    FillGaps,
}

impl Objects {
    /// Every path that differs. A folder comes just before what is in it.
    pub fn diff(&mut self, before: Tree, after: Tree) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        let [before, after] = [before, after].map(Node::Folder);
        self.diff_at(Vec::new(), Some(&before), Some(&after), &mut changes)?;
        Ok(changes)
    }

    fn diff_at(
        &mut self,
        path: Vec<u8>,
        before: Option<&Node>,
        after: Option<&Node>,
        changes: &mut Vec<Change>,
    ) -> io::Result<()> {
        let [old, new] = [before, after].map(|node| node.and_then(Node::as_folder));
        if old.zip(new).is_none_or(|(old, new)| old.mode != new.mode) {
            changes.push(Change {
                path: path.clone(),
                before: before.cloned(),
                after: after.cloned(),
            });
        }
        if old.map(|tree| tree.listing) == new.map(|tree| tree.listing) {
            return Ok(());
        }
        let (old, new) = (self.listing(old)?, self.listing(new)?);
        for name in differing(&old, &new) {
            self.diff_at(join(&path, name), old.get(name), new.get(name), changes)?;
        }
        Ok(())
    }

    /// Makes in `onto` the changes that lead `from` one tree `to` another. Also returns the paths
    /// that `onto` has changed in another way, and that were therefore kept.
    pub fn merge(
        &mut self,
        [from, to]: [Tree; 2],
        onto: Tree,
        on_conflict: OnConflict,
    ) -> io::Result<(Tree, Vec<Vec<u8>>)> {
        let mut merge = Merge { objects: self, on_conflict, conflicts: Vec::new() };
        let [from, to, onto] = [from, to, onto].map(Node::Folder);
        let merged = merge.node(&[], Some(&from), Some(&to), Some(&onto))?;
        let tree = merged.and_then(|node| node.as_folder()).expect("three folders merge to one");
        Ok((tree, merge.conflicts))
    }

    /// Makes some of a [`diff`](Self::diff)'s changes in `onto`, whatever is there. A folder goes
    /// only if all in it does.
    pub fn graft<'a>(
        &mut self,
        onto: Tree,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> io::Result<Tree> {
        let (mut editor, mut emptied) = (Editor::new(onto), Vec::new());
        for Change { path, before, after } in changes {
            match (before, after) {
                (_, Some(Node::Folder(tree))) => editor.set_folder(self, path, tree.mode)?,
                (_, Some(node)) => editor.set(self, path, node.clone())?,
                (Some(Node::Folder(_)), None) => emptied.push(path),
                (_, None) => editor.remove(self, path)?,
            }
        }
        for path in emptied.into_iter().rev() {
            if editor.is_empty_folder(self, path)? {
                editor.remove(self, path)?;
            }
        }
        editor.finish(self)
    }
}

fn differing<'a>(a: &'a Listing, b: &'a Listing) -> BTreeSet<&'a serde_bytes::ByteBuf> {
    let mut names = BTreeSet::new();
    let mut others = b.iter().peekable();
    for (name, node) in a {
        while let Some((added, _)) = others.next_if(|(other, _)| *other < name) {
            names.insert(added);
        }
        if others.next_if(|(other, _)| *other == name).is_none_or(|(_, other)| other != node) {
            names.insert(name);
        }
    }
    names.extend(others.map(|(added, _)| added));
    names
}

struct Merge<'a> {
    objects: &'a mut Objects,
    on_conflict: OnConflict,
    conflicts: Vec<Vec<u8>>,
}

impl Merge<'_> {
    fn node(
        &mut self,
        path: &[u8],
        from: Option<&Node>,
        to: Option<&Node>,
        onto: Option<&Node>,
    ) -> io::Result<Option<Node>> {
        let alike =
            |a: Option<&Node>, b: Option<&Node>| a.zip(b).map_or(a == b, |(a, b)| a.looks_like(b));
        if alike(onto, from) {
            return Ok(to.cloned());
        }
        if alike(from, to) || alike(onto, to) {
            return Ok(onto.cloned());
        }
        let folders = [from, to, onto].map(|node| node.and_then(Node::as_folder));
        let no_leaves =
            [from, to, onto].into_iter().flatten().all(|node| node.as_folder().is_some());
        if no_leaves || matches!(folders, [_, Some(_), Some(_)]) {
            return Ok(self.folder(path, folders)?.map(Node::Folder));
        }
        match self.on_conflict {
            OnConflict::Overwrite => Ok(to.cloned()),
            OnConflict::FillGaps if onto.is_none() => Ok(to.cloned()),
            _ => {
                self.conflicts.push(path.into());
                Ok(onto.cloned())
            }
        }
    }

    fn folder(
        &mut self,
        path: &[u8],
        [from, to, onto]: [Option<Tree>; 3],
    ) -> io::Result<Option<Tree>> {
        let (old, new) = (self.objects.listing(from)?, self.objects.listing(to)?);
        let mut merged = self.objects.listing(onto)?;
        for name in differing(&old, &new) {
            match self.node(&join(path, name), old.get(name), new.get(name), merged.get(name))? {
                Some(node) => merged.insert(name.clone(), node),
                None => merged.remove(name),
            };
        }
        let [from, to, onto] = [from, to, onto].map(|tree| tree.map(|tree| tree.mode));
        let forced = self.on_conflict == OnConflict::Overwrite && from != to;
        let mode = if onto == from || forced { to } else { onto };
        // What stays in a folder keeps it.
        let mode = mode.or(onto.or(to).filter(|_| !merged.is_empty()));
        mode.map(|mode| self.objects.put_listing(mode, &merged)).transpose()
    }
}
