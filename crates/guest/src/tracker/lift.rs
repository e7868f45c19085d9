//! Lets programs rename a folder of a draft's base or an image, which an overlay made without root refuses.
//!
//! Just before the call goes on, the folder is replaced by an equal one in the upper layer. Its
//! entries are only ever renamed, so an interruption loses none.

use std::{
    ffi::{CStr, CString},
    os::fd::OwnedFd,
    sync::Mutex,
};

use belljar_linux::jail::Layers;
use belljar_protocol::tracker::{MAX_DEPTH, MODE_BITS, split};
use rustix::{
    fs::{self, AtFlags, Dir, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps},
    io::{Errno, Result},
};

use super::{LAYERS, draft, lock, place::Place};

const PASSING: &CStr = c".belljar-renaming";
/// Whoever holds it has the passing name.
static TURN: Mutex<()> = Mutex::new(());

/// `path` is relative to the workspace. If this fails, so does the call, as it would have. Blocks.
pub fn lift(path: &[u8]) -> Result<()> {
    let is_in_base =
        |layers: &Layers| draft::folder(&layers.lower, path).is_ok_and(|found| found.is_some());
    if path.is_empty() || !LAYERS.get().is_some_and(is_in_base) {
        return Ok(());
    }
    let (parent, name) = split(path);
    let parent = Place::open(&[]).map_err(|_| Errno::IO)?.folder(parent)?;
    lift_in(&parent, &CString::new(name).map_err(|_| Errno::INVAL)?)
}

pub fn lift_in(parent: &OwnedFd, name: &CStr) -> Result<()> {
    let _turn = lock(&TURN);
    match carry((parent, name), (parent, PASSING), 0) {
        // That name is not ours.
        Err(Errno::EXIST) => Err(Errno::EXIST),
        Err(error) => put_back((parent, PASSING), (parent, name)).and(Err(error)),
        Ok(()) => rename((parent, PASSING), (parent, name)),
    }
}

type At<'a> = (&'a OwnedFd, &'a CStr);

fn carry(from: At<'_>, to: At<'_>, depth: usize) -> Result<()> {
    match rename(from, to) {
        Err(Errno::XDEV) if depth < MAX_DEPTH => {}
        done => return done,
    }
    let source = open(from)?;
    let found = fs::fstat(&source)?;
    fs::mkdirat(to.0, to.1, Mode::RWXU)?;
    let target = open(to)?;
    each_entry(&source, |name| carry((&source, name), (&target, name), depth + 1))?;
    fs::fchmod(&target, Mode::from_raw_mode(found.st_mode & u32::from(MODE_BITS)))?;
    let tv_nsec = found.st_mtime_nsec.try_into().unwrap_or_default();
    let time = Timespec { tv_sec: found.st_mtime, tv_nsec };
    fs::futimens(&target, &Timestamps { last_access: time, last_modification: time })?;
    fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)
}

/// Takes back as much of a [`carry`] as was done.
fn put_back(from: At<'_>, to: At<'_>) -> Result<()> {
    match rename(from, to) {
        Err(Errno::EXIST) => {}
        done => return done,
    }
    let (source, target) = (open(from)?, open(to)?);
    each_entry(&source, |name| put_back((&source, name), (&target, name)))?;
    fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR)
}

fn rename(from: At<'_>, to: At<'_>) -> Result<()> {
    fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE)
}

fn open((folder, name): At<'_>) -> Result<OwnedFd> {
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(folder, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve)
}

fn each_entry(folder: &OwnedFd, visit: impl FnMut(&CStr) -> Result<()>) -> Result<()> {
    let entries = Dir::read_from(folder)?.collect::<Result<Vec<_>>>()?;
    let names = entries.iter().map(fs::DirEntry::file_name);
    names.filter(|name| !matches!(name.to_bytes(), b"." | b"..")).try_for_each(visit)
}
