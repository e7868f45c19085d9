//! Copies a tree that a workload may be changing, with what overlays keep in their upper layers.
//!
//! Each name is opened from its folder's descriptor and no link is followed, so nothing that the
//! workload does meanwhile leads out of the tree.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File, Metadata},
    io,
    os::fd::AsRawFd,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, fchown},
    },
    path::{Path, PathBuf},
};

use belljar_linux::sparse;
use belljar_protocol::tracker::{MAX_DEPTH, MODE_BITS};
use rustix::{
    fs::{
        AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
        chmodat, chownat, fchmod, fgetxattr, flistxattr, fsetxattr, futimens, ioctl_ficlone,
        linkat, mkdirat, mknodat, openat, readlinkat, symlinkat, utimensat,
    },
    io::Errno,
};

use crate::runtime::native::host_id;

/// The kernel's limit, for one attribute and for a file's list of them.
const MAX_ATTRIBUTE: usize = 64 << 10;
const OPEN: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Makes `to` a copy of the folder `from`, if there is one. Neither path may be a workload's.
pub fn tree(from: &Path, to: &Path) -> io::Result<()> {
    let source = match openat(CWD, from, OPEN | OFlags::DIRECTORY, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(()),
        source => File::from(source?),
    };
    fs::create_dir(to)?;
    let target = File::open(to)?;
    let mut copier = Copier {
        root: &target,
        path: PathBuf::new(),
        first_names: HashMap::new(),
        buffer: vec![0; 2 * MAX_ATTRIBUTE],
    };
    copier.folder(&source, &target).map_err(|error| {
        let path = copier.path.display().to_string();
        io::Error::new(error.kind(), format!("{:.200}: {error}", path.escape_debug().to_string()))
    })
}

struct Copier<'a> {
    root: &'a File,
    /// Of what is being copied, from the root.
    path: PathBuf,
    /// By inode and modification time.
    first_names: HashMap<(u64, i64, i64), PathBuf>,
    buffer: Vec<u8>,
}

impl Copier<'_> {
    fn folder(&mut self, from: &File, to: &File) -> io::Result<()> {
        if self.path.components().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep")));
        }
        // Listed first, so that a workload that keeps adding files cannot keep this going.
        let names = Dir::read_from(from)?.map(|entry| Ok(entry?.file_name().to_owned()));
        for name in names.collect::<io::Result<Vec<_>>>()? {
            let name = OsStr::from_bytes(name.to_bytes());
            if name != "." && name != ".." {
                self.path.push(name);
                match self.entry(from, to, name) {
                    Err(error) if has_changed(&error) => {}
                    copied => copied?,
                }
                self.path.pop();
            }
        }
        self.attributes(from, to)
    }

    fn entry(&mut self, from: &File, to: &File, name: &OsStr) -> io::Result<()> {
        let pinned = File::from(openat(from, name, OPEN | OFlags::PATH, Mode::empty())?);
        let found = pinned.metadata()?;
        // The same file, whatever has its name by now.
        let reopen = || File::open(format!("/proc/self/fd/{}", pinned.as_raw_fd()));
        match FileType::from_raw_mode(found.mode()) {
            FileType::Directory => {
                let source = reopen()?;
                mkdirat(to, name, Mode::RWXU)?;
                let target = openat(to, name, OPEN | OFlags::DIRECTORY, Mode::empty())?;
                return self.folder(&source, &target.into());
            }
            FileType::RegularFile => return self.file(&reopen()?, &found, to, name),
            FileType::Symlink => symlinkat(readlinkat(&pinned, "", Vec::new())?, to, name)?,
            // Device 0:0 is a whiteout.
            kind @ (FileType::Fifo | FileType::CharacterDevice) if found.rdev() == 0 => {
                mknodat(to, name, kind, Mode::empty(), 0)?;
                chmodat(to, name, permissions(&found), AtFlags::empty())?;
            }
            _ => return Ok(()),
        }
        let (user, group) = (host_id().map(Uid::from_raw), host_id().map(Gid::from_raw));
        chownat(to, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(utimensat(to, name, &times(&found), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn file(&mut self, from: &File, found: &Metadata, to: &File, name: &OsStr) -> io::Result<()> {
        let identity = (found.ino(), found.mtime(), found.mtime_nsec());
        if let Some(first) = self.first_names.get(&identity)
            && linkat(self.root, first, to, name, AtFlags::empty()).is_ok()
        {
            return Ok(());
        }
        let flags = OPEN | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let copy = File::from(openat(to, name, flags, Mode::RUSR | Mode::WUSR)?);
        if ioctl_ficlone(&copy, from).is_err() {
            sparse::copy(from, &copy)?;
        }
        if found.nlink() > 1 {
            self.first_names.insert(identity, self.path.clone());
        }
        self.attributes(from, &copy)
    }

    /// An overlay marks a folder that hides the lower one with a `user.` attribute.
    fn attributes(&mut self, from: &File, to: &File) -> io::Result<()> {
        let (names, value) = self.buffer.split_at_mut(MAX_ATTRIBUTE);
        let length = match flistxattr(from, &mut *names) {
            Err(Errno::NOTSUP) => 0,
            length => length?,
        };
        for name in names[..length].split(|byte| *byte == 0).filter(|name| is_copied(name)) {
            match fgetxattr(from, name, &mut *value) {
                Err(Errno::NODATA) => {}
                length => fsetxattr(to, name, &value[..length?], XattrFlags::empty())?,
            }
        }
        let found = from.metadata()?;
        fchown(to, host_id(), host_id())?;
        fchmod(to, permissions(&found))?;
        Ok(futimens(to, &times(&found))?)
    }
}

/// An overlay's `uuid` is its own.
fn is_copied(attribute: &[u8]) -> bool {
    attribute.starts_with(b"user.") && attribute != b"user.overlay.uuid"
}

/// The workload removed the entry, or renamed it so that the listing had it twice.
fn has_changed(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists)
}

fn permissions(found: &Metadata) -> Mode {
    Mode::from_raw_mode(found.mode() & u32::from(MODE_BITS))
}

fn times(found: &Metadata) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: found.atime(), tv_nsec: found.atime_nsec() },
        last_modification: Timespec { tv_sec: found.mtime(), tv_nsec: found.mtime_nsec() },
    }
}
