//! The editor's recent changes, each kept as only the bytes that it took out.

use std::{
    collections::VecDeque,
    ffi::OsString,
    hash::{DefaultHasher, Hasher},
    io,
    ops::Range,
    sync::{Mutex, MutexGuard},
};

use belljar_protocol::{Error, lock};

use super::{
    content::MAX_TEXT,
    place::{Identity, Place, identity},
    text,
};

const MAX_STEPS: usize = 1000;

/// A file as the history knows it. Its own inode changes with each edit; its folder's does not.
#[derive(Clone, PartialEq)]
pub struct Key(Identity, OsString);

impl Key {
    pub fn of(place: &Place) -> io::Result<Self> {
        Ok(Self(identity(&place.folder.metadata()?), place.name.clone()))
    }
}

struct Step {
    file: Key,
    /// `None` if the step made the file.
    removed: Option<Vec<u8>>,
    inserted: Range<usize>,
    result: u64,
}

fn steps() -> MutexGuard<'static, VecDeque<Step>> {
    static STEPS: Mutex<VecDeque<Step>> = Mutex::new(VecDeque::new());
    lock(&STEPS)
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

pub fn remember(file: Key, before: Option<&[u8]>, after: &[u8]) {
    let (removed, inserted) = text::difference(before.unwrap_or_default(), after);
    let removed = before.map(|before| before[removed].to_vec());
    let mut steps = steps();
    steps.push_back(Step { file, removed, inserted, result: digest(after) });

    let size = |step: &Step| step.removed.as_ref().map_or(0, Vec::len);
    let mut total: usize = steps.iter().map(size).sum();
    while total > MAX_TEXT || steps.len() > MAX_STEPS {
        total -= steps.pop_front().as_ref().map_or(0, size);
    }
}

/// The file before its last change; `None` if that made it.
pub fn previous(file: &Key, current: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let steps = steps();
    let step = steps.iter().rfind(|step| step.file == *file);
    let step = step.ok_or_else(|| Error::refused("there is no edit of this file to undo"))?;
    if step.result != digest(current) || step.inserted.end > current.len() {
        return Err(Error::refused(
            "the file has changed since its last edit, and an undo would lose that change",
        ));
    }
    let (head, tail) = (&current[..step.inserted.start], &current[step.inserted.end..]);
    Ok(step.removed.as_ref().map(|removed| [head, removed, tail].concat()))
}

pub fn forget_last(file: &Key) {
    let mut steps = steps();
    if let Some(index) = steps.iter().rposition(|step| step.file == *file) {
        steps.remove(index);
    }
}
