//! `/tmp` is in memory. So that a stop loses none of its files, they wait on the lasting disk.

use std::{
    collections::HashMap,
    fs::{self, File, FileTimes, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use belljar_linux::capabilities::{self, Power};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::{service::state_folder, sparse};

const SCRATCH: &str = "/tmp";

fn parked() -> PathBuf {
    state_folder().join("tmp")
}

pub fn save() -> io::Result<()> {
    if fs::read_dir(SCRATCH)?.next().is_none() {
        return Ok(());
    }
    fs::create_dir_all(parked())?;
    capabilities::with(Power::OverrideFileModes, || move_contents(Path::new(SCRATCH), &parked()))?
}

/// What does not fit, as the limit may have shrunk, stays parked and the sandbox starts without it.
pub fn restore() {
    if parked().exists() {
        capabilities::with(Power::OverrideFileModes, || {
            move_contents(&parked(), Path::new(SCRATCH))
        })
        .ok();
    }
}

/// Moves folders, files and links, but not what is mounted among them. Goes on after an error.
fn move_contents(from: &Path, to: &Path) -> io::Result<()> {
    let mut mover = Mover {
        mounts: [mount_id(from)?, mount_id(to)?],
        folders: vec![(from.into(), to.into(), from.metadata()?)],
        copies: HashMap::new(),
    };
    let (mut done, mut outcome) = (0, Ok(()));
    while let Some((source, target, _)) = mover.folders.get(done).cloned() {
        for entry in fs::read_dir(&source)? {
            let name = entry?.file_name();
            outcome = outcome.and(mover.take(source.join(&name), target.join(&name)));
        }
        done += 1;
    }
    for (source, target, found) in mover.folders[1..].iter().rev() {
        outcome = outcome.and(copy_attributes(found, target));
        // One that leads to a mount stays.
        fs::remove_dir(source).ok();
    }
    outcome
}

struct Mover {
    mounts: [u64; 2],
    /// Outer ones first.
    folders: Vec<(PathBuf, PathBuf, fs::Metadata)>,
    /// Where each inode went, for its other names.
    copies: HashMap<u64, PathBuf>,
}

impl Mover {
    fn take(&mut self, source: PathBuf, target: PathBuf) -> io::Result<()> {
        let mounted = |path| mount_id(path).is_ok_and(|id| !self.mounts.contains(&id));
        if mounted(&source) || mounted(&target) {
            return Ok(());
        }
        let found = source.symlink_metadata()?;
        if found.is_dir() {
            fs::create_dir_all(&target)?;
            self.folders.push((source, target, found));
            return Ok(());
        }
        fs::remove_file(&target).ok();
        if found.is_symlink() {
            symlink(fs::read_link(&source)?, &target)?;
        } else if let Some(copy) = self.copies.get(&found.ino()) {
            fs::hard_link(copy, &target)?;
        } else if found.is_file() {
            sparse::copy(&File::open(&source)?, &File::create_new(&target)?)
                .inspect_err(|_| drop(fs::remove_file(&target)))?;
            copy_attributes(&found, &target)?;
            if found.nlink() > 1 {
                self.copies.insert(found.ino(), target);
            }
        }
        fs::remove_file(&source)
    }
}

fn copy_attributes(from: &fs::Metadata, to: &Path) -> io::Result<()> {
    let file = File::open(to)?;
    file.set_times(FileTimes::new().set_modified(from.modified()?))?;
    file.set_permissions(Permissions::from_mode(from.mode() & 0o1777))
}

fn mount_id(path: &Path) -> io::Result<u64> {
    let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID)?;
    // gVisor tells none, but gives each mount a device.
    Ok(match found.stx_mask & StatxFlags::MNT_ID.bits() {
        0 => rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor),
        _ => found.stx_mnt_id,
    })
}
