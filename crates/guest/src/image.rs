//! What the gate does for programs that change an image's files as if they were root on a plain disk.
//!
//! It acts only on the sandbox's root mount, whose changes stay in the sandbox's own layer.

use std::{
    ffi::CString,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use belljar_protocol::tracker::MODE_BITS;
use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, chmod, openat2, statx},
    io::{Errno, Result},
};

use crate::{guard::link_to, tracker};

static IS_ROOT: AtomicBool = AtomicBool::new(false);

pub fn set_root(is_image: bool) {
    IS_ROOT.store(is_image, Ordering::Relaxed);
}

/// Whether the sandbox's root is a copy-on-write view of an image.
pub fn is_root() -> bool {
    IS_ROOT.load(Ordering::Relaxed)
}

pub fn holds(file: &OwnedFd) -> bool {
    let mount = |found: rustix::fs::Statx| found.stx_mnt_id;
    let own = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(mount);
    is_root()
        && own.is_ok()
        && own == statx(CWD, "/", AtFlags::empty(), StatxFlags::MNT_ID).map(mount)
}

/// Sets `mode` without its setuid and setgid bits. Package managers stop if that call fails.
pub fn set_mode(file: &OwnedFd, mode: u64) -> Result<()> {
    let mode = u32::try_from(mode & u64::from(MODE_BITS)).expect("masked");
    if holds(file) { chmod(link_to(file), Mode::from_raw_mode(mode)) } else { Err(Errno::PERM) }
}

/// Makes a folder of the image one that can be renamed. Blocks.
pub fn lift(folder: &Path) -> Result<()> {
    let (parent, name) = folder.parent().zip(folder.file_name()).ok_or(Errno::BUSY)?;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let parent = openat2(CWD, parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?;
    tracker::lift_in(&parent, &CString::new(name.as_bytes()).map_err(|_| Errno::INVAL)?)
}
