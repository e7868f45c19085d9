//! Learns from inotify which paths to look at, so that a large workspace need not be scanned.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use belljar_protocol::tracker::join;
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::lock;

/// Up to this many watches, a small workspace has one on every file. A folder's watch hears nothing
/// of a write through another name, or of that name's making.
pub const SMALL: usize = 2000;

/// What may have changed.
#[derive(Default, Clone)]
pub struct Dirty {
    pub everything: bool,
    pub paths: BTreeMap<Vec<u8>, Hint>,
    /// Files that may have been written under another name, or through a mapping.
    pub inodes: HashSet<u64>,
}

#[derive(Default, Clone, Copy)]
pub struct Hint {
    /// It may be another folder than it was.
    pub deep: bool,
    /// A write sets the stamp at its start, so an equal stamp proves nothing.
    pub written: bool,
}

impl Dirty {
    pub fn is_empty(&self) -> bool {
        !self.everything && self.paths.is_empty() && self.inodes.is_empty()
    }

    pub fn add(&mut self, path: Vec<u8>, hint: Hint) {
        let known = self.paths.entry(path).or_default();
        (known.deep, known.written) = (known.deep | hint.deep, known.written | hint.written);
    }
}

pub struct Watcher {
    inotify: OwnedFd,
    /// The latest path of each watched folder, and the names of each watched file.
    paths: Mutex<HashMap<i32, Vec<Vec<u8>>>>,
    limit: usize,
    every_file: bool,
    /// Where a write through a mapping can leave the stamp alone.
    close_is_write: bool,
    incomplete: AtomicBool,
}

impl Watcher {
    pub fn new(limit: usize, entries: usize, close_is_write: bool) -> io::Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            paths: Mutex::default(),
            limit,
            every_file: entries < SMALL,
            close_is_write,
            incomplete: AtomicBool::new(false),
        })
    }

    /// False once something that needed a watch got none.
    pub fn is_complete(&self) -> bool {
        !self.incomplete.load(Ordering::Relaxed)
    }

    /// Must come before the folder is listed.
    pub fn add_folder(&self, folder: BorrowedFd<'_>, path: &[u8]) {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        if let Some(watch) = self.add(folder, b"", names | WatchFlags::EXCL_UNLINK) {
            lock(&self.paths).insert(watch, vec![path.into()]);
        }
    }

    /// Returns whether it began to watch the file, which may have changed just before.
    pub fn add_file(
        &self,
        folder: BorrowedFd<'_>,
        [parent, name]: [&[u8]; 2],
        linked: bool,
    ) -> bool {
        if !(linked || self.every_file && lock(&self.paths).len() < SMALL) {
            return false;
        }
        let Some(watch) = self.add(folder, name, WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD)
        else {
            return false;
        };
        let (mut paths, path) = (lock(&self.paths), join(parent, name));
        let names = paths.entry(watch).or_default();
        // An event on any one name leads to all the others, so a few recent ones do.
        if !names.contains(&path) {
            names.insert(0, path);
            names.truncate(8);
            return true;
        }
        false
    }

    fn add(&self, folder: BorrowedFd<'_>, name: &[u8], flags: WatchFlags) -> Option<i32> {
        if !self.is_complete() {
            return None;
        }
        let path = [format!("/proc/self/fd/{}/", folder.as_raw_fd()).as_bytes(), name].concat();
        let content = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        match inotify::add_watch(&self.inotify, path, flags | content) {
            Ok(watch) if lock(&self.paths).len() < self.limit => return Some(watch),
            Err(Errno::NOENT | Errno::ACCESS) if !name.is_empty() => {}
            _ => self.incomplete.store(true, Ordering::Relaxed),
        }
        None
    }

    /// The kernel queues an event before the call that caused it returns.
    pub fn drain(&self, dirty: &mut Dirty) {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut events, mut paths) =
            (inotify::Reader::new(&self.inotify, &mut buffer), lock(&self.paths));
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return dirty.everything |= error != Errno::AGAIN,
            };
            let has = |flags| event.events().intersects(flags);
            if has(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                dirty.everything = true;
            } else if has(ReadFlags::IGNORED) {
                paths.remove(&event.wd());
            }
            let hint = Hint {
                deep: has(ReadFlags::ISDIR) && !has(ReadFlags::ATTRIB),
                written: has(ReadFlags::MODIFY)
                    || self.close_is_write && has(ReadFlags::CLOSE_WRITE),
            };
            for path in paths.get(&event.wd()).into_iter().flatten() {
                let name = event.file_name().map(|name| name.to_bytes());
                dirty.add(name.map_or_else(|| path.clone(), |name| join(path, name)), hint);
            }
        }
    }
}
