use std::{fs, os::unix::fs::FileExt, path::Path};

use belljar_protocol::tracker::display;

use super::*;

/// `path=content` is a file, and a path alone is a folder.
fn tree(objects: &mut Objects, entries: &str) -> Tree {
    let mut editor = Editor::new(Tree::empty());
    for entry in entries.split_whitespace() {
        let Some((path, content)) = entry.split_once('=') else {
            editor.set_folder(objects, entry.as_bytes(), 0o755).unwrap();
            continue;
        };
        let chunk = objects.add(Packed::chunk(content.as_bytes()).unwrap()).unwrap();
        let file = objects.put_file(0o644, content.len() as u64, &[(0, chunk)]).unwrap();
        editor.set(objects, path.as_bytes(), Node::File(file)).unwrap();
    }
    editor.finish(objects).unwrap()
}

fn commit(history: &mut History<Tree>, entries: &str) -> Tree {
    let tree = tree(&mut history.objects, entries);
    history.commit(Some(tree)).unwrap();
    tree
}

/// Opens the store, and reads every file of every tree in it.
fn whole_trees(folder: &Path) -> Vec<Tree> {
    let mut history = History::<Tree>::open(folder).unwrap();
    for tree in history.entries().to_vec() {
        for change in history.objects.diff(Tree::empty(), tree).unwrap() {
            if let Some(Node::File(file)) = change.after {
                history.objects.read(&file).unwrap();
            }
        }
    }
    history.entries().to_vec()
}

#[test]
fn merges_take_both_sides_and_name_conflicts() {
    let folder = tempfile::tempdir().unwrap();
    let objects = &mut History::<Tree>::open(folder.path()).unwrap().objects;
    for (from, to, onto, merged, conflicts) in [
        ("a=1 b=1", "a=2 b=1", "a=1 b=3", "a=2 b=3", ""),
        ("a=1 b=1", "a=2 b=2", "a=3 b=1", "a=3 b=2", "a"),
        ("a=1", "", "a=2", "a=2", "a"),
        ("a=1", "a=2", "", "", "a"),
        ("", "a=1", "a=1 b=1", "a=1 b=1", ""),
        ("d/a=1", "", "d/a=1 d/mine=1", "d/mine=1", ""),
        ("d/a=1", "", "d", "", ""),
        ("d", "d/a=1", "", "d/a=1", ""),
        ("d/a=1", "d=1", "d/a=1 d/mine=1", "d/a=1 d/mine=1", "d"),
        ("d=1", "d/a=1", "d/b=1", "d/a=1 d/b=1", ""),
    ] {
        let [a, b, c, expected] = [from, to, onto, merged].map(|entries| tree(objects, entries));
        let (found, named) = objects.merge([a, b], c, OnConflict::Keep).unwrap();
        let named: Vec<_> = named.iter().map(|path| display(path)).collect();
        assert_eq!(
            (found, named.join(" ")),
            (expected, conflicts.into()),
            "{from} > {to} on {onto}"
        );
    }
}

#[test]
fn paths_that_could_lead_out_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let objects = &mut History::<Tree>::open(folder.path()).unwrap().objects;
    for path in ["", "..", "a/../b", "/a", "a/", "a//b", "a/./b", "a\0b", &("d/".repeat(256) + "a")]
    {
        let set = Editor::new(Tree::empty()).set(objects, path.as_bytes(), Node::Fifo { mode: 0 });
        assert!(set.is_err(), "{path:?}");
    }
}

#[test]
fn a_power_failure_leaves_no_entry_without_its_content() {
    for file in ["pack.0", "index.0", "journal"] {
        for (percent, cut) in (0..100).step_by(7).flat_map(|at| [(at, true), (at, false)]) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(file);
            let mut history = History::open(folder.path()).unwrap();
            let mut trees = vec![commit(&mut history, "a=first")];
            let safe = path.metadata().unwrap().len();
            trees
                .extend(["a=second d/b=x", "a=third d/b=y"].map(|next| commit(&mut history, next)));
            drop(history);

            let at = safe + (path.metadata().unwrap().len() - safe) * percent / 100;
            let file = fs::File::options().write(true).open(&path).unwrap();
            if cut { file.set_len(at) } else { file.write_all_at(&[0; 9], at) }.unwrap();
            fs::remove_file(folder.path().join("synced")).unwrap();

            let mut kept = whole_trees(folder.path());
            assert!((1..3).contains(&kept.len()) && trees.starts_with(&kept), "{path:?} at {at}");
            kept.push(commit(&mut History::open(folder.path()).unwrap(), "a=third d/b=y"));
            assert_eq!(whole_trees(folder.path()), kept);
        }
    }
}

#[test]
fn two_users_follow_each_others_commits_and_rewrites() {
    let folder = tempfile::tempdir().unwrap();
    let mut one = History::open(folder.path()).unwrap();
    let old = commit(&mut one, "a=old");
    let abandoned = tree(&mut one.objects, "a=abandoned");
    one.release();

    let mut other = History::open(folder.path()).unwrap();
    let new = commit(&mut other, "a=new");
    other.release();
    one.hold().unwrap();
    assert_eq!(one.entries(), [old, new]);
    assert!(!one.objects.has_tree(abandoned).unwrap());

    let mut keep = Reachable::default();
    keep.add(&mut one.objects, new).unwrap();
    one.rewrite(vec![new], Some(&keep)).unwrap();
    one.release();
    other.hold().unwrap();
    assert!(!other.objects.has_tree(old).unwrap());
    let last = commit(&mut other, "a=last");
    other.release();
    assert_eq!(whole_trees(folder.path()), [new, last]);
}

#[test]
fn fuzz_a_damaged_store_gives_an_error_and_never_wrong_content() {
    let folder = tempfile::tempdir().unwrap();
    let long = "long".repeat(100);
    let mut history = History::open(folder.path()).unwrap();
    commit(&mut history, "a=first");
    commit(&mut history, &format!("a=second d/b={long}"));
    drop(history);
    let files = ["pack.0", "index.0", "journal", "synced"].map(|name| folder.path().join(name));
    let files = files.map(|path| (fs::read(&path).unwrap(), path));
    let read_all = || -> std::io::Result<()> {
        let mut history = History::<Tree>::open(folder.path())?;
        for tree in history.entries().to_vec() {
            for change in history.objects.diff(Tree::empty(), tree)? {
                if let Some(Node::File(file)) = change.after {
                    let content = String::from_utf8(history.objects.read(&file)?).unwrap();
                    assert!(["first", "second", &long].contains(&&*content));
                }
            }
        }
        Ok(())
    };
    read_all().unwrap();
    belljar_fuzz::cases(4, |random| {
        files.iter().for_each(|(whole, path)| fs::write(path, whole).unwrap());
        let (whole, path) = random.pick(&files);
        fs::write(path, random.mutant(&[whole])).unwrap();
        read_all().ok();
    });
}
