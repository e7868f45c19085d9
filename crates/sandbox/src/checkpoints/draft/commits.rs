//! What a draft's changes in a project's `.git` come to.
//!
//! The user's branches, index, hooks and settings are never touched. The draft's commits arrive as
//! a fetch would bring them: new objects, and references under a name of the draft's own.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use belljar_protocol::{
    checkpoint::Problem,
    tracker::{display, is_within, join, split},
};
use belljar_store::content::{Change, Editor, Node, Objects, Tree};

use super::merge;

const MAX_REFERENCES_FILE: u64 = 64 << 20;
const OLDER_STASH: &str = "stash-";

pub struct Commits {
    /// The common tree, with the new objects and references.
    pub tree: Tree,
    pub references: Vec<String>,
    /// Commits that cannot be brought over.
    pub stranded: Vec<Problem>,
}

impl Commits {
    pub fn none(common: Tree) -> Self {
        Self { tree: common, references: Vec::new(), stranded: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.references.is_empty() && self.stranded.is_empty()
    }
}

/// Parts a draft's changes into those outside the repositories that the project has, and commits.
pub fn separate(
    objects: &mut Objects,
    [common, present]: [Tree; 2],
    draft: &str,
) -> io::Result<(Vec<Change>, Commits)> {
    let (mut known, mut files) = (Editor::new(common), Vec::new());
    let mut repositories = BTreeMap::<Vec<u8>, Vec<Change>>::new();
    for change in objects.diff(common, present)? {
        // Copying a file up parts it from its other names.
        if change.before.as_ref().zip(change.after.as_ref()).is_some_and(|(a, b)| a.looks_like(b)) {
            continue;
        }
        match repository_of(objects, &mut known, &change.path)? {
            Some(folder) => repositories.entry(folder).or_default().push(change),
            None => files.push(change),
        }
    }

    let (mut commits, mut drafted) = (Commits::none(common), Editor::new(present));
    let mut brought = Editor::new(common);
    for (folder, changes) in repositories {
        let table = join(&folder, b"reftable");
        if changes.iter().any(|change| is_within(&change.path, &table)) {
            let reason = "commits are not brought over from a repository that uses reftable".into();
            commits.stranded.push(Problem { path: display(&table), reason });
        }
        let (old, before) = (tips(objects, &mut known, &folder)?, commits.references.len());
        for (name, tip) in tips(objects, &mut drafted, &folder)? {
            if name.starts_with(OLDER_STASH) && old.get("stash") == Some(&tip) {
                continue;
            }
            let reference = format!("refs/drafts/{draft}/{name}");
            let path = join(&folder, reference.as_bytes());
            let node = Node::File(merge::store(objects, 0o644, format!("{tip}\n").as_bytes())?);
            let had = known.get(objects, &path)?;
            if had.map_or(old.get(&name) != Some(&tip), |had| had != node) {
                brought.set(objects, &path, node)?;
                commits.references.push(match &folder[..] {
                    b".git" => reference,
                    _ => format!("{reference} in {}", display(&folder)),
                });
            }
        }
        for Change { path, after, .. } in changes.into_iter().filter(|new| new.before.is_none()) {
            if let Some(file @ Node::File(_)) = after
                && commits.references.len() > before
                && is_object(&path[folder.len()..])
            {
                brought.set(objects, &path, file)?;
            }
        }
    }
    commits.tree = brought.finish(objects)?;
    Ok((files, commits))
}

/// The `.git` in `known` that `path` is at or in, or the submodule's folder in that.
fn repository_of(
    objects: &mut Objects,
    known: &mut Editor,
    path: &[u8],
) -> io::Result<Option<Vec<u8>>> {
    let (mut found, mut above) = (None::<Vec<u8>>, Vec::new());
    for name in path.split(|byte| *byte == b'/') {
        above = join(&above, name);
        let is_repository = match &found {
            None => name == b".git" && known.get(objects, &above)?.is_some(),
            Some(outer) => {
                is_within(&above, &join(outer, b"modules"))
                    && matches!(known.get(objects, &join(&above, b"objects")), Ok(Some(_)))
                    && matches!(known.get(objects, &join(&above, b"HEAD")), Ok(Some(_)))
            }
        };
        if is_repository {
            found = Some(above.clone());
        }
    }
    Ok(found)
}

/// Not `objects/info`, whose files lead git elsewhere.
fn is_object(path: &[u8]) -> bool {
    let (folder, _) = split(path);
    let is_loose = split(folder).0 == b"/objects" && is_hex(split(folder).1, &[2]);
    is_loose || folder == b"/objects/pack" || is_within(folder, b"/lfs/objects")
}

fn is_hex(text: &[u8], lengths: &[usize]) -> bool {
    lengths.contains(&text.len()) && text.iter().all(u8::is_ascii_hexdigit)
}

/// The commit of each branch, tag and stash, and of a detached `HEAD`.
fn tips(
    objects: &mut Objects,
    tree: &mut Editor,
    folder: &[u8],
) -> io::Result<BTreeMap<String, String>> {
    let mut loose = BTreeSet::from(["HEAD".to_owned(), "refs/stash".to_owned()]);
    for kind in ["refs/heads", "refs/tags"] {
        if let Some(Node::Folder(names)) = tree.get(objects, &join(folder, kind.as_bytes()))? {
            let all = objects.diff(Tree { mode: names.mode, ..Tree::empty() }, names)?;
            loose.extend(all.iter().map(|name| format!("{kind}/{}", display(&name.path))));
        }
    }
    let mut text = |name: &str| match tree.get(objects, &join(folder, name.as_bytes()))? {
        Some(Node::File(file)) if file.size <= MAX_REFERENCES_FILE => {
            Ok(String::from_utf8_lossy(&objects.read(&file)?).into_owned())
        }
        _ => io::Result::Ok(String::new()),
    };
    let mut lines = text("packed-refs")?;
    for name in loose {
        lines += &format!("\n{} {name}", text(&name)?.trim_end());
    }
    // Only this log holds the stashes before the latest. Each line begins with two commits.
    let log = text("logs/refs/stash")?;
    for commit in log.lines().rev().skip(1).filter_map(|line| line.split(' ').nth(1)) {
        lines += &format!("\n{commit} {OLDER_STASH}{commit:.12}");
    }
    let tip = |line: &str| {
        let (commit, name) = line.split_once(' ')?;
        let name = match name {
            "HEAD" => name,
            "refs/stash" => "stash",
            _ if name.starts_with("refs/tags/") || name.starts_with(OLDER_STASH) => name,
            _ => name.strip_prefix("refs/heads/")?,
        };
        let is_plain = |part: &str| {
            !part.is_empty() && !part.starts_with('.') && !part.contains(char::is_control)
        };
        (is_hex(commit.as_bytes(), &[40, 64]) && name.split('/').all(is_plain))
            .then(|| (name.to_owned(), commit.to_owned()))
    };
    Ok(lines.lines().filter_map(tip).collect())
}
