//! A file's next content, which no one sees until it is whole.
//!
//! A draft has no name while it is written, so a crash leaves nothing behind. It is not synced:
//! that would cost milliseconds a call, and ext4 and btrfs order data before a rename over a file.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{File, Metadata, Permissions},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Seek, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::{Mutex, MutexGuard},
};

use belljar_protocol::{lock, random_id};
use rustix::{
    buffer::spare_capacity,
    fs::{self, Access, AtFlags, CWD, FallocateFlags, OFlags},
    io::Errno,
};

use super::place::{self, Place, existing, open_at, path_of};
use crate::service::state_folder;

const PASSING_PREFIX: &str = ".belljar-draft-";

/// The right to change files. One call has it at a time, so that no edit loses another, whichever
/// links or mounts the two reach the file by.
pub struct Turn {
    _held: MutexGuard<'static, ()>,
}

impl Turn {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self { _held: lock(&TURN) }
    }
}

/// Whether a draft has this name on its way into place.
pub fn is_passing_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PASSING_PREFIX.as_bytes())
}

pub struct Draft {
    pub file: File,
    place: Place,
    passing_name: Option<OsString>,
}

impl Draft {
    /// Fails if the workload could not write the file at `place`.
    pub fn new(place: Place) -> io::Result<Self> {
        let old = writable(&place)?;
        let unnamed = OFlags::TMPFILE | OFlags::RDWR;
        let mut passing_name = None;
        let mut file = open_at(&place.folder, Path::new("."), unnamed);
        if file.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::NOTSUP)) {
            // NFS and FUSE have no unnamed files.
            let name = format!("{PASSING_PREFIX}{}", random_id(8));
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
            file = open_at(&place.folder, name.as_ref(), flags);
            passing_name = file.is_ok().then(|| name.into());
        }
        if old.is_some() && file.as_ref().is_err_and(forbids_replacing) {
            file = open_at(CWD, state_folder(), unnamed);
        }
        Ok(Self { file: file?.into(), place, passing_name })
    }

    pub fn holding(place: Place, bytes: &[u8]) -> io::Result<Self> {
        let mut draft = Self::new(place)?;
        draft.file.write_all(bytes)?;
        Ok(draft)
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Makes this the file's content. A file that was there keeps all else about it.
    pub fn publish(mut self, _turn: &Turn) -> io::Result<()> {
        let Some((located, old)) = writable(&self.place)? else {
            return match self.passing_name.is_none() && self.link(&self.place.name).is_ok() {
                true => Ok(()),
                false => self.rename(),
            };
        };
        if old.nlink() == 1 && self.imitate(&located, &old)? {
            match self.rename() {
                Err(error) if forbids_replacing(&error) => {}
                result => {
                    close_later(located);
                    return result;
                }
            }
        }
        self.overwrite(&located)
    }

    fn link(&self, name: &OsStr) -> Result<(), Errno> {
        fs::linkat(CWD, path_of(&self.file), &self.place.folder, name, AtFlags::SYMLINK_FOLLOW)
    }

    fn rename(&mut self) -> io::Result<()> {
        let Place { folder, name } = &self.place;
        if self.passing_name.is_none() {
            // Only a name can be renamed. It is the same each time, so that one left by a kill
            // between the two calls goes with the file's next change.
            let mut hasher = DefaultHasher::new();
            name.hash(&mut hasher);
            let passing = OsString::from(format!("{PASSING_PREFIX}{:016x}", hasher.finish()));
            match self.link(&passing) {
                Err(Errno::EXIST) => {
                    fs::unlinkat(folder, &passing, AtFlags::empty())?;
                    self.link(&passing)?;
                }
                result => result?,
            }
            self.passing_name = Some(passing);
        }
        fs::renameat(folder, self.passing_name.as_ref().expect("just named"), folder, name)?;
        self.passing_name = None;
        Ok(())
    }

    /// Takes on the old file's mode. False if the two differ in more than their content.
    fn imitate(&self, located: &File, old: &Metadata) -> io::Result<bool> {
        let new = self.file.metadata()?;
        if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
            return Ok(false);
        }
        // As with any write, the setuid and setgid bits go.
        if self.file.set_permissions(Permissions::from_mode(old.mode() & 0o1777)).is_err() {
            return Ok(false);
        }
        // Compared, not copied: a sandbox may be forbidden to set them.
        Ok(attributes(located).is_ok_and(|old| attributes(&self.file) == Ok(old)))
    }

    /// For a file that cannot be swapped for another. Space is reserved before a byte changes.
    fn overwrite(&mut self, located: &File) -> io::Result<()> {
        let (mut target, _) = place::reopen(located, OFlags::WRONLY)?;
        let length = self.file.metadata()?.len();
        if let Err(errno @ (Errno::NOSPC | Errno::DQUOT)) =
            fs::fallocate(&target, FallocateFlags::KEEP_SIZE, 0, length)
        {
            return Err(errno.into());
        }
        self.file.rewind()?;
        io::copy(&mut self.file, &mut target)?;
        target.set_len(length)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.passing_name {
            let _ = fs::unlinkat(&self.place.folder, name, AtFlags::empty());
        }
    }
}

/// The last close of a replaced file frees it, which waits for the disk. The caller need not.
fn close_later(file: File) {
    // By way of the event thread: a pool thread started from here would keep the powers of `sudo`.
    tokio::spawn(async { tokio::task::spawn_blocking(|| drop(file)).await });
}

/// The file at `place`, if any. A rename would replace a read-only file, so that is checked here.
fn writable(place: &Place) -> io::Result<Option<(File, Metadata)>> {
    let Some(located) = existing(place.locate())? else { return Ok(None) };
    let metadata = place::regular(&located)?;
    fs::accessat(&place.folder, &place.name, Access::WRITE_OK, AtFlags::EACCESS)?;
    Ok(Some((located, metadata)))
}

/// The folder cannot be written, or the file is a mount point.
fn forbids_replacing(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::BUSY | Errno::XDEV)
    )
}

/// The extended attributes, access control lists among them. Those of security modules are left
/// out, as they are the kernel's to assign.
fn attributes(file: &File) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Errno> {
    let path = path_of(file);
    let mut names = match fs::listxattr_query(&path) {
        Ok(0) | Err(Errno::NOTSUP) => return Ok(BTreeMap::new()),
        length => Vec::with_capacity(length?),
    };
    fs::listxattr(&path, spare_capacity(&mut names))?;
    let names = names.split(|byte| *byte == 0);
    (names.filter(|name| !name.is_empty() && !name.starts_with(b"security.")))
        .map(|name| {
            let mut value = Vec::with_capacity(fs::getxattr_query(&path, name)?);
            fs::getxattr(&path, name, spare_capacity(&mut value))?;
            Ok((name.to_vec(), value))
        })
        .collect()
}
