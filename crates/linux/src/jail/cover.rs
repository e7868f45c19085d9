//! Mounts that hide what is below them.

use std::{
    io,
    path::Path,
    sync::{Mutex, PoisonError},
};

use rustix::{
    fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx},
    mount::open_tree,
};

use super::{
    filesystem::{attach, new_filesystem},
    sources::{CLONE_TREE, READ_ONLY, set_attributes},
};

/// The ids of the mounts that [`hide`] has put on folders only to keep them in place.
static PINS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Whether this mount shows the very folder that it lies on.
pub fn is_pin(mount: u64) -> bool {
    PINS.lock().unwrap_or_else(PoisonError::into_inner).contains(&mount)
}

/// Covers `path`, unless it is covered, and keeps the folders between `top` and it from being
/// renamed. Needs the privileges that a thread has before [`Jail::enter`](super::Jail::enter) returns.
pub fn hide(top: &Path, path: &Path) -> io::Result<()> {
    let between: Vec<_> = path.ancestors().skip(1).take_while(|folder| *folder != top).collect();
    for folder in between.into_iter().rev() {
        if !is_mount_point(folder)? {
            let pin = open_tree(CWD, folder, CLONE_TREE)?;
            let id = statx(&pin, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
            PINS.lock().unwrap_or_else(PoisonError::into_inner).push(id);
            attach(&pin, folder)?;
        }
    }
    if is_mount_point(path)? { Ok(()) } else { cover(path) }
}

/// Makes opening `target` fail, so that nothing is read from it and no write to it is lost.
pub(super) fn cover(target: &Path) -> io::Result<()> {
    let cover = if target.is_dir() {
        new_filesystem("tmpfs", &["mode=0"], READ_ONLY)?
    } else {
        let device = open_tree(CWD, "/dev/null", CLONE_TREE)?;
        set_attributes(&device, READ_ONLY, None)?;
        device
    };
    attach(&cover, target)
}

fn is_mount_point(path: &Path) -> io::Result<bool> {
    let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
    Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
