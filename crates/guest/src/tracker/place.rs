//! The workspace's folder, and what in it is left out.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    sync::{Mutex, RwLock},
};

use belljar_linux::jail::is_pin;
use belljar_protocol::{
    places,
    tracker::{CACHE_TAG, display, join},
};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::{
    fs::{
        self, AtFlags, FileType, FsWord, Mode, OFlags, ResolveFlags, Statx, StatxAttributes,
        StatxFlags,
    },
    io::Errno,
};

use super::left_out::LeftOut;

const SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";
const ZFS: FsWord = 0x2fc1_2fc1;

pub struct Place {
    root: OwnedFd,
    filesystem: FsWord,
    excluded: Gitignore,
    /// Tagged when this guest first looked.
    caches: RwLock<HashSet<Vec<u8>>>,
    pub left_out: Mutex<LeftOut>,
}

impl Place {
    pub fn open(exclude: &[String]) -> io::Result<Self> {
        let root = fs::open(places::workspace(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let invalid = |error| io::Error::other(format!("exclude: {error}"));
        let mut patterns = GitignoreBuilder::new(".");
        for pattern in exclude {
            patterns.add_line(None, pattern).map_err(invalid)?;
        }
        Ok(Self {
            filesystem: fs::fstatfs(&root)?.f_type,
            root,
            excluded: patterns.build().map_err(invalid)?,
            caches: RwLock::default(),
            left_out: Mutex::default(),
        })
    }

    /// On the others, such as NFS and FUSE, changes can come from where inotify does not see.
    pub fn can_be_watched(&self) -> bool {
        let local =
            [libc::F2FS_SUPER_MAGIC, libc::BCACHEFS_SUPER_MAGIC, libc::OVERLAYFS_SUPER_MAGIC, ZFS];
        // In a draft, the folders that need no look would get no watch.
        super::LAYERS.get().is_none()
            && (self.counts_writes() || self.is_memory() || local.contains(&self.filesystem))
    }

    /// Whether the kernel charges a process for the pages that it dirties here.
    pub fn counts_writes(&self) -> bool {
        [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC]
            .contains(&self.filesystem)
    }

    pub fn is_memory(&self) -> bool {
        self.filesystem == libc::TMPFS_MAGIC
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    pub fn folder(&self, path: &[u8]) -> Result<OwnedFd, Errno> {
        self.open_at(if path.is_empty() { b"." } else { path }, OFlags::DIRECTORY)
    }

    /// Whatever is there, opening it neither waits nor makes it a terminal of ours.
    pub fn file(&self, path: &[u8]) -> Result<File, Errno> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        match self.open_at(path, flags | OFlags::NOATIME) {
            Err(Errno::PERM) => self.open_at(path, flags),
            opened => opened,
        }
        .map(File::from)
    }

    /// Follows no link, and enters no mount but those that keep the folders around a hidden path in place.
    fn open_at(&self, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
        let open = |base: &OwnedFd, path: &[u8], flags: OFlags, is_pinned: bool| {
            let mut resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
            resolve.set(ResolveFlags::NO_XDEV, !is_pinned);
            let path = Path::new(OsStr::from_bytes(path));
            belljar_linux::open::resolving(
                base,
                path,
                flags | OFlags::CLOEXEC,
                Mode::empty(),
                resolve,
            )
        };
        match open(&self.root, path, flags, false) {
            Err(Errno::XDEV) => {}
            opened => return opened,
        }
        let (mut names, mut reached) = (path.split(|byte| *byte == b'/').peekable(), None);
        while let Some(name) = names.next() {
            let base = reached.as_ref().unwrap_or(&self.root);
            let is_pinned = look(base, name)?.is_some_and(|found| is_pin(found.stx_mnt_id));
            let flags = if names.peek().is_some() { OFlags::PATH } else { flags };
            reached = Some(open(base, name, flags, is_pinned)?);
        }
        reached.ok_or(Errno::NOENT)
    }

    pub fn covers(&self, [parent, name]: [&[u8]; 2], found: &Statx) -> bool {
        let kind = FileType::from_raw_mode(found.stx_mode.into());
        let is_excluded = || {
            let path = join(parent, name);
            self.excluded.matched(OsStr::from_bytes(&path), kind.is_dir()).is_ignore()
        };
        let is_cache =
            || self.caches.read().is_ok_and(|caches| caches.contains(&join(parent, name)));
        (kind.is_file() || kind.is_dir() || kind.is_symlink() || kind.is_fifo())
            && (!found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
                || is_pin(found.stx_mnt_id))
            && !(kind.is_dir() && is_cache())
            && (self.excluded.is_empty() || !is_excluded())
    }

    pub fn caches(&self) -> Vec<String> {
        self.caches
            .read()
            .iter()
            .flat_map(|caches| caches.iter().map(|path| display(path)))
            .collect()
    }

    /// Leaves the folder out from now on, if it has a cache tag.
    pub fn leave_out_if_tagged(&self, folder: &[u8]) -> bool {
        let mut start = [0; SIGNATURE.len()];
        let tag = self.file(&join(folder, CACHE_TAG.as_bytes()));
        let is_tagged =
            tag.is_ok_and(|mut tag| tag.read_exact(&mut start).is_ok()) && start == *SIGNATURE;
        if is_tagged && let Ok(mut caches) = self.caches.write() {
            caches.insert(folder.into());
        }
        is_tagged
    }
}

/// An empty `name` is `base` itself. `None` if nothing is there.
pub fn look(base: impl AsFd, name: &[u8]) -> Result<Option<Statx>, Errno> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID | StatxFlags::BTIME;
    unless_gone(match fs::statx(&base, name, flags | AtFlags::NO_AUTOMOUNT, wanted) {
        // gVisor lacks the flag.
        Err(Errno::INVAL) => fs::statx(&base, name, flags, wanted),
        found => found,
    })
}

/// `None` if the path was removed, or part of it replaced.
pub fn unless_gone<T>(result: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV | Errno::NXIO) => Ok(None),
        result => result.map(Some),
    }
}
