//! Files on their way into or out of a container.

use std::{
    io::{self, Read},
    path::Path,
};

use serde::Serialize;
use tar::{Builder, EntryType, Header};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub const ROOT: Self = Self::both(0);

    pub const fn both(id: u32) -> Self {
        Self { uid: id, gid: id }
    }
}

/// Paths count from the folder where it is unpacked, with or without a leading slash.
pub struct Archive(Builder<Vec<u8>>);

impl Default for Archive {
    fn default() -> Self {
        Self(Builder::new(Vec::new()))
    }
}

impl Archive {
    /// One that exists keeps its content, and takes this owner and mode.
    pub fn folder(&mut self, path: &Path, owner: User, mode: u32) -> io::Result<()> {
        let mut header = header(EntryType::Directory, owner, mode, 0);
        self.0.append_data(&mut header, relative(path), io::empty())
    }

    pub fn file(&mut self, path: &Path, mode: u32, content: &[u8]) -> io::Result<()> {
        let mut header = header(EntryType::Regular, User::ROOT, mode, content.len());
        self.0.append_data(&mut header, relative(path), content)
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let mut header = header(EntryType::Symlink, User::ROOT, 0o777, 0);
        self.0.append_link(&mut header, relative(path), target)
    }

    /// Another name for `file`, which came earlier.
    pub fn hard_link(&mut self, path: &Path, mode: u32, file: &Path) -> io::Result<()> {
        let mut header = header(EntryType::Link, User::ROOT, mode, 0);
        self.0.append_link(&mut header, relative(path), relative(file))
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.0.into_inner().expect("it writes to memory")
    }
}

/// The content of the first entry, if that is a plain file and there in full.
pub(crate) fn first_file(archive: &[u8]) -> Option<Vec<u8>> {
    let mut archive = tar::Archive::new(archive);
    let mut entry = archive.entries().ok()?.next()?.ok()?;
    let (size, mut content) = (entry.size(), Vec::new());
    entry.header().entry_type().is_file().then_some(())?;
    (entry.read_to_end(&mut content).ok()? as u64 == size).then_some(content)
}

fn header(kind: EntryType, owner: User, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_uid(owner.uid.into());
    header.set_gid(owner.gid.into());
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_mtime(jiff::Timestamp::now().as_second().cast_unsigned());
    header
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
