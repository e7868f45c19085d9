//! What the workspace looked like at the last commit, short of its contents.

use std::collections::HashSet;

use belljar_protocol::tracker::{ByteBuf, MODE_BITS, join, split};
use foldhash::HashMap;
use rustix::fs::{FileType, Statx, StatxTimestamp};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

/// No program can change a file's content and keep its `ctime`, except within one clock tick or
/// through a mapping.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    #[serde(with = "postcard::fixint::le")]
    pub ctime: i64,
    #[serde(with = "postcard::fixint::le")]
    pub mtime: i64,
    /// Its device, if it is a file with several names.
    pub linked_on: Option<u32>,
    pub mode: u16,
    /// It may have changed since it was read, without a new stamp.
    pub doubtful: bool,
}

impl Stamp {
    pub fn of(found: &Statx) -> Self {
        let nanoseconds = |time: StatxTimestamp| {
            time.tv_sec.wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec.into())
        };
        let kind = FileType::from_raw_mode(found.stx_mode.into());
        let linked = kind.is_file() && found.stx_nlink > 1;
        Self {
            inode: found.stx_ino,
            size: found.stx_size,
            ctime: nanoseconds(found.stx_ctime),
            mtime: nanoseconds(found.stx_mtime),
            linked_on: linked.then_some(found.stx_dev_major << 20 | found.stx_dev_minor),
            mode: found.stx_mode,
            doubtful: false,
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode.into())
    }

    pub fn permissions(&self) -> u16 {
        self.mode & MODE_BITS
    }

    pub fn matches(&self, other: &Self) -> bool {
        match self.kind() {
            FileType::Directory | FileType::Fifo => self.mode == other.mode,
            _ => Self { doubtful: other.doubtful, ..*self } == *other,
        }
    }
}

pub type Listing = HashMap<ByteBuf, Stamp>;

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    root: Option<Stamp>,
    /// By path. In a draft, a folder that is still as its base has it is missing.
    folders: HashMap<ByteBuf, Listing>,
    entries: usize,
}

impl Index {
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// How many watches the workspace needs at least.
    pub fn watches(&self) -> usize {
        let stamps = self.folders.values().flat_map(Listing::values);
        self.folders.len() + stamps.filter(|stamp| stamp.linked_on.is_some()).count()
    }

    pub fn listing(&self, folder: &[u8]) -> Option<&Listing> {
        self.folders.get(Bytes::new(folder))
    }

    pub fn get(&self, path: &[u8]) -> Option<&Stamp> {
        let (folder, name) = split(path);
        if path.is_empty() {
            self.root.as_ref()
        } else {
            self.listing(folder)?.get(Bytes::new(name))
        }
    }

    /// A path's folder must be known.
    pub fn set(&mut self, path: &[u8], stamp: Option<Stamp>) {
        if stamp.is_some_and(|stamp| stamp.kind().is_dir()) {
            if !self.get(path).is_some_and(|old| old.kind().is_dir()) {
                self.folders.entry(ByteBuf::from(path)).or_default();
            }
        } else {
            self.forget_below(path);
        }
        let (folder, name) = split(path);
        if path.is_empty() {
            self.root = stamp;
        } else if let Some(listing) = self.folders.get_mut(Bytes::new(folder)) {
            let old = match stamp {
                Some(stamp) => listing.insert(ByteBuf::from(name), stamp),
                None => listing.remove(Bytes::new(name)),
            };
            self.entries = self.entries + usize::from(stamp.is_some()) - usize::from(old.is_some());
        }
    }

    /// Gives a draft's untouched folder its listing.
    pub fn fill(&mut self, folder: &[u8], listing: Listing) {
        self.entries += listing.len();
        self.folders.insert(ByteBuf::from(folder), listing);
    }

    fn forget_below(&mut self, folder: &[u8]) {
        for (name, stamp) in self.folders.remove(Bytes::new(folder)).into_iter().flatten() {
            self.entries -= 1;
            if stamp.kind().is_dir() {
                self.forget_below(&join(folder, &name));
            }
        }
    }

    pub fn each_file_below(&self, folder: &[u8], visit: &mut impl FnMut(Vec<u8>, &Stamp)) {
        for (name, stamp) in self.listing(folder).into_iter().flatten() {
            match stamp.kind() {
                FileType::Directory => self.each_file_below(&join(folder, name), visit),
                FileType::RegularFile => visit(join(folder, name), stamp),
                _ => {}
            }
        }
    }

    pub fn files_with(&self, inodes: &HashSet<u64>) -> Vec<Vec<u8>> {
        let (Some(least), Some(most)) = (inodes.iter().min(), inodes.iter().max()) else {
            return Vec::new();
        };
        let is_meant = |stamp: &Stamp| {
            (least..=most).contains(&&stamp.inode)
                && inodes.contains(&stamp.inode)
                && stamp.kind().is_file()
        };
        let all = self.folders.iter().flat_map(|(folder, listing)| {
            listing.iter().filter(|(_, stamp)| is_meant(stamp)).map(|(name, _)| join(folder, name))
        });
        all.collect()
    }
}
