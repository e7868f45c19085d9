//! The small files beside a history, by which one process tells a later one where it stood.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use belljar_store::content::Tree;
use serde::{Deserialize, Serialize};

use super::journal::Origin;
use crate::disk;

const MEMORY: &str = "stamps";
const BUSY: &str = "busy";
const INTENT: &str = "undoing";

/// Keeps a guest's index, which is opaque here, with the tree that it describes.
pub fn remember(folder: &Path, tree: Tree, memory: &[u8]) -> io::Result<()> {
    let mut header = serde_json::to_vec(&(tree, blake3::hash(memory).to_hex().as_str()))?;
    header.push(b'\n');
    replace(&folder.join(MEMORY), &[&header, memory])
}

pub fn recall(folder: &Path) -> Option<(Tree, Vec<u8>)> {
    let mut memory = fs::read(folder.join(MEMORY)).ok()?;
    let end = memory.iter().position(|byte| *byte == b'\n')?;
    let (tree, hash): (Tree, String) =
        serde_json::from_slice(memory.drain(..=end).as_slice()).ok()?;
    (blake3::hash(&memory).to_hex().as_str() == hash).then_some((tree, memory))
}

/// The history's lock must be held.
fn replace(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    // Renaming over a file makes ext4 write the new one out at once.
    fs::remove_file(path).ok();
    fs::rename(draft, path)
}

/// An undo that has begun, and that whoever comes next must finish.
#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    /// The workspace as it was, with the vetted files restored, and as it is to be.
    pub trees: [Tree; 3],
    /// See [`Renames::staged`](super::renames::Renames::staged).
    pub staged: Tree,
    pub origin: Origin,
}

impl Intent {
    pub fn exists(folder: &Path) -> bool {
        folder.join(INTENT).exists()
    }

    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(INTENT)).ok()?).ok()
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        replace(&folder.join(INTENT), &[&serde_json::to_vec(self)?])
    }

    pub fn remove(folder: &Path) {
        fs::remove_file(folder.join(INTENT)).ok();
    }
}

/// Says what a sandbox is running. It is locked for as long as its owner lives.
pub struct BusyNote {
    file: File,
    path: PathBuf,
    is_busy: bool,
}

impl BusyNote {
    pub fn new(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder.join(BUSY))?;
        let path = folder.join(BUSY).join(belljar_protocol::random_id(8));
        // Nobody takes an empty one, so there is time to lock it.
        let file = File::create_new(&path)?;
        file.lock()?;
        Ok(Self { file, path, is_busy: false })
    }

    /// Only the first line counts.
    pub fn write(&mut self, step: Option<(&str, Origin, i64)>) -> io::Result<()> {
        self.is_busy = step.is_some();
        self.file.write_all_at((serde_json::to_string(&step)? + "\n").as_bytes(), 0)
    }
}

impl Drop for BusyNote {
    fn drop(&mut self) {
        if !self.is_busy {
            fs::remove_file(&self.path).ok();
        }
    }
}

/// A step whose last changes are in no checkpoint, as its owner or its guest died.
pub struct Interrupted {
    pub sandbox: String,
    pub origin: Origin,
    pub until: i64,
    notes: Vec<(PathBuf, File)>,
}

impl Interrupted {
    /// Of several, the one that went on longest.
    pub fn find(folder: &Path) -> Option<Self> {
        let (mut notes, mut steps) = (Vec::new(), Vec::<(String, Origin, i64)>::new());
        for path in disk::children(&folder.join(BUSY)) {
            let (Ok(mut file), mut text) = (File::open(&path), String::new()) else { continue };
            if file.metadata().is_ok_and(|found| found.len() > 0) && file.try_lock().is_ok() {
                file.read_to_string(&mut text).ok();
                match text.lines().next().and_then(|line| serde_json::from_str(line).ok()) {
                    Some(step) => steps.push(step),
                    None => drop(fs::remove_file(&path)),
                }
                notes.push((path, file));
            }
        }
        let (sandbox, origin, until) = steps.into_iter().max_by_key(|(.., until)| *until)?;
        Some(Self { sandbox, origin, until, notes })
    }

    pub fn forget(self) {
        for (path, _lock) in self.notes {
            fs::remove_file(path).ok();
        }
    }
}
