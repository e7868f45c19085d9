//! Finds how the workspace differs from the index. It reads no content and changes neither.

use std::{
    collections::HashSet,
    io,
    mem::{MaybeUninit, take},
    num::NonZero,
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Condvar, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use belljar_protocol::tracker::{ByteBuf, MAX_DEPTH, MAX_FILES, MAX_PATH, display, join, split};
use rustix::{
    fs::{RawDir, Statx},
    io::Errno,
};
use serde_bytes::Bytes;

use super::{
    index::{Index, Stamp},
    lock,
    place::{Place, look, unless_gone},
    watch::{Dirty, Hint, Watcher},
};

/// Threads are worth starting after this many folders.
const ALONE: usize = 32;
const MAX_THREADS: usize = 8;

/// A path that differs, or may.
pub struct Found {
    pub path: Vec<u8>,
    pub old: Option<Stamp>,
    pub new: Option<Stamp>,
    /// How much there is to read.
    pub bytes: u64,
}

pub struct Scan<'a> {
    pub place: &'a Place,
    pub index: &'a Index,
    pub watcher: Option<&'a Watcher>,
    /// Only on a guest's first look: the folders whose cache tag does not count.
    pub tagged_late: Option<&'a [ByteBuf]>,
}

#[derive(Default)]
pub struct Harvest {
    pub found: Vec<Found>,
    /// Folders that belong to another user, and are closed to this one.
    pub unreadable: Vec<Vec<u8>>,
    to_list: Vec<Vec<u8>>,
}

impl Scan<'_> {
    /// What is found is in the order of its paths, and every entry's folder is there before it.
    pub fn run(&self, dirty: &Dirty) -> io::Result<Harvest> {
        let mut harvest = Harvest::default();
        if dirty.everything {
            self.visit(b"", Hint { deep: true, written: false }, &mut harvest)?;
        }
        for (path, hint) in &dirty.paths {
            if !dirty.everything || hint.written {
                self.visit(
                    path,
                    Hint { deep: hint.deep && !dirty.everything, ..*hint },
                    &mut harvest,
                )?;
            }
        }
        self.list_all(&mut harvest)?;

        // A file's names are read together, so that the tree knows them for one file.
        let mut inodes = dirty.inodes.clone();
        let mut note = |stamp: &Stamp| _ = stamp.linked_on.map(|_| inodes.insert(stamp.inode));
        for Found { path, old, new, .. } in &harvest.found {
            old.iter().chain(new).for_each(&mut note);
            if !is_folder(new.as_ref()) {
                self.index.each_file_below(path, &mut |_, stamp| note(stamp));
            }
        }
        for path in self.index.files_with(&inodes) {
            self.visit(&path, Hint { deep: false, written: true }, &mut harvest)?;
        }
        self.list_all(&mut harvest)?;
        harvest.found = self.in_order(harvest.found);
        Ok(harvest)
    }

    /// The workspace can change during a scan. What contradicts an earlier finding is left to the next.
    fn in_order(&self, mut found: Vec<Found>) -> Vec<Found> {
        found.sort_by(|a, b| a.path.cmp(&b.path));
        found.dedup_by(|later, first| later.path == first.path);
        let (mut folders, mut gone) = (HashSet::new(), HashSet::new());
        found.retain(|Found { path, old, new, .. }| {
            let parent = split(path).0;
            let mut above = std::iter::successors(Some(parent), |path| {
                (!path.is_empty()).then(|| split(path).0)
            });
            let has_parent = path.is_empty()
                || folders.contains(parent)
                || self.index.listing(parent).is_some() && !above.any(|path| gone.contains(path));
            if has_parent && is_folder(new.as_ref()) {
                folders.insert(path.clone());
            } else if is_folder(old.as_ref()) {
                gone.insert(path.clone());
            }
            has_parent
        });
        found
    }

    fn visit(&self, mut path: &[u8], hint: Hint, harvest: &mut Harvest) -> io::Result<()> {
        while !path.is_empty() && self.index.listing(split(path).0).is_none() {
            path = split(path).0;
        }
        let ((parent, name), old) = (split(path), self.index.get(path));
        if path.is_empty() {
            return self.examine(self.place.root(), [parent, name], old, hint, harvest);
        }
        match unless_gone(self.place.folder(parent)) {
            Ok(Some(folder)) => self.examine(folder.as_fd(), [parent, name], old, hint, harvest)?,
            Ok(None) => harvest.found.extend(old.map(|old| Found::gone(path.into(), *old))),
            Err(Errno::ACCESS) => harvest.unreadable.push(parent.into()),
            Err(error) => return Err(failed(parent, error)),
        }
        Ok(())
    }

    fn examine(
        &self,
        folder: BorrowedFd<'_>,
        at @ [parent, name]: [&[u8]; 2],
        old: Option<&Stamp>,
        hint: Hint,
        harvest: &mut Harvest,
    ) -> io::Result<()> {
        let path = || join(parent, name);
        let is_covered = |found: &Statx| {
            let is_covered = name.is_empty() || self.place.covers(at, found);
            if !is_covered || old.is_none_or(|old| old.inode != found.stx_ino) {
                self.place.recognize(at, found, !is_covered);
            }
            is_covered
        };
        let covered = || look(folder, name).map(|found| found.filter(is_covered));
        let mut found = covered();
        if let (Some(watcher), Ok(Some(stamp))) =
            (self.watcher, found.map(|found| found.as_ref().map(Stamp::of)))
            && stamp.kind().is_file()
            && watcher.add_file(folder, at, stamp.linked_on.is_some())
        {
            found = covered();
        }
        let found = match found {
            Ok(Some(found)) => found,
            Ok(None) => {
                harvest.found.extend(old.map(|old| Found::gone(path(), *old)));
                return Ok(());
            }
            Err(Errno::ACCESS) => {
                harvest.unreadable.push(parent.into());
                return Ok(());
            }
            Err(error) => return Err(failed(&path(), error)),
        };
        let new = Stamp::of(&found);
        if new.kind().is_dir() && !is_folder(old) {
            let may_be_cache =
                |late: &[ByteBuf]| !name.is_empty() && !late.contains(&path().into());
            if self.tagged_late.is_some_and(may_be_cache) && self.place.leave_out_if_tagged(&path())
            {
                self.place.recognize(at, &found, true);
                harvest.found.extend(old.map(|old| Found::gone(path(), *old)));
                return Ok(());
            }
            harvest.to_list.push(path());
        } else if new.kind().is_dir() && hint.deep && self.index.listing(&path()).is_some() {
            harvest.to_list.push(path());
        }
        let is_file = new.kind().is_file();
        if old.is_none_or(|old| !old.matches(&new) || old.doubtful || hint.written && is_file) {
            let path = path();
            if path.len() > MAX_PATH
                || path.iter().filter(|byte| **byte == b'/').count() >= MAX_DEPTH
            {
                let limits =
                    format!("over {MAX_DEPTH} folders deep, or over {MAX_PATH} bytes long");
                return Err(io::Error::other(format!("{:.80}… is {limits}", display(&path))));
            }
            // Compressing filesystems count fewer blocks than there are bytes, so this is a floor.
            let bytes =
                if is_file { new.size.min(found.stx_blocks.saturating_mul(512)) } else { 0 };
            harvest.found.push(Found { path, old: old.copied(), new: Some(new), bytes });
        }
        Ok(())
    }

    fn list(&self, path: &[u8], harvest: &mut Harvest) -> io::Result<()> {
        let folder = match unless_gone(self.place.folder(path)) {
            Ok(Some(folder)) => folder,
            Ok(None) => return Ok(()),
            Err(Errno::ACCESS) => {
                harvest.unreadable.push(path.into());
                return Ok(());
            }
            Err(error) => return Err(failed(path, error)),
        };
        self.watcher.iter().for_each(|watcher| watcher.add_folder(folder.as_fd(), path));
        let known = self.index.listing(path);
        let mut seen = Vec::with_capacity(known.map_or(0, |known| known.len()));
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut entries = RawDir::new(&folder, &mut buffer);
        while let Some(entry) = entries.next() {
            let Some(entry) = unless_gone(entry).map_err(|error| failed(path, error))? else {
                break;
            };
            let name = entry.file_name().to_bytes();
            if !matches!(name, b"." | b"..") {
                let old = known.and_then(|known| known.get_key_value(Bytes::new(name)));
                seen.extend(old.map(|(name, _)| name));
                let hint = Hint { deep: true, written: false };
                self.examine(folder.as_fd(), [path, name], old.map(|(_, old)| old), hint, harvest)?;
            }
        }
        if let Some(known) = known.filter(|known| known.len() != seen.len()) {
            let seen: HashSet<_> = seen.into_iter().collect();
            let missing = known.iter().filter(|(name, _)| !seen.contains(name));
            harvest.found.extend(missing.map(|(name, old)| Found::gone(join(path, name), *old)));
        }
        Ok(())
    }

    fn list_all(&self, harvest: &mut Harvest) -> io::Result<()> {
        for _ in 0..ALONE {
            let Some(folder) = harvest.to_list.pop() else { return Ok(()) };
            self.list(&folder, harvest)?;
        }
        let queue =
            Queue { state: (take(&mut harvest.to_list), 0).into(), changed: Condvar::new() };
        let (new, all) = (AtomicUsize::new(self.index.entries()), Mutex::new(Ok(harvest)));
        let work = || {
            let mut own = Harvest::default();
            while let Some(folder) = queue.take() {
                let before = own.found.len();
                let mut listed = self.list(&folder, &mut own);
                let added = own.found[before..].iter().filter(|found| found.old.is_none()).count();
                if new.fetch_add(added, Ordering::Relaxed) > MAX_FILES {
                    listed = Err(io::Error::other(format!("it has over {MAX_FILES} files")));
                }
                let mut all = lock(&all);
                if let Err(error) = listed {
                    *all = Err(error);
                }
                queue.done(all.is_ok().then(|| take(&mut own.to_list)));
            }
            if let Ok(all) = &mut *lock(&all) {
                all.found.extend(own.found);
                all.unreadable.extend(own.unreadable);
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS) {
                // At the limit on processes, this thread does it all.
                thread::Builder::new().spawn_scoped(scope, work).ok();
            }
            work();
        });
        all.into_inner().unwrap_or_else(PoisonError::into_inner).map(drop)
    }
}

/// Folders to list, and how many are being listed.
struct Queue {
    state: Mutex<(Vec<Vec<u8>>, usize)>,
    changed: Condvar,
}

impl Queue {
    fn take(&self) -> Option<Vec<u8>> {
        let waiting = self
            .changed
            .wait_while(lock(&self.state), |(folders, busy)| folders.is_empty() && *busy > 0);
        let (folders, busy) = &mut *waiting.unwrap_or_else(PoisonError::into_inner);
        folders.pop().inspect(|_| *busy += 1)
    }

    /// Without `more`, the work is given up.
    fn done(&self, more: Option<Vec<Vec<u8>>>) {
        let (folders, busy) = &mut *lock(&self.state);
        let may_have_waiters = folders.is_empty();
        match more {
            Some(more) => folders.extend(more),
            None => folders.clear(),
        }
        *busy -= 1;
        if may_have_waiters {
            self.changed.notify_all();
        }
    }
}

impl Found {
    fn gone(path: Vec<u8>, old: Stamp) -> Self {
        Self { path, old: Some(old), new: None, bytes: 0 }
    }

    /// Its stamps, if it is a file that was written where it lay.
    pub fn in_place(&self) -> Option<(Stamp, Stamp)> {
        self.old.zip(self.new).filter(|(old, new)| new.kind().is_file() && old.inode == new.inode)
    }
}

pub fn is_folder(stamp: Option<&Stamp>) -> bool {
    stamp.is_some_and(|stamp| stamp.kind().is_dir())
}

pub fn failed(path: &[u8], error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{} cannot be read: {error}", display(path)))
}
