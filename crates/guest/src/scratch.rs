//! `/tmp` is in memory. So that a stop loses none of its files, they wait on the lasting disk.

use std::{
    fs::{self, File, FileTimes, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use belljar_linux::capabilities::{self, Power};

use crate::service::state_folder;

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
    let mount = mount_id(from)?;
    let (mut pending, mut folders, mut outcome) = (vec![PathBuf::new()], Vec::new(), Ok(()));
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(from.join(&folder))? {
            let relative = folder.join(entry?.file_name());
            let (source, target) = (from.join(&relative), to.join(&relative));
            let mut transfer = || {
                let found = source.symlink_metadata()?;
                if mount_id(&source)? != mount
                    || mount_id(&target).is_ok_and(|id| Some(id) != mount_id(to).ok())
                {
                    return Ok(());
                } else if found.is_dir() {
                    fs::create_dir_all(&target)?;
                    pending.push(relative.clone());
                    folders.push((source.clone(), target.clone(), found));
                    return Ok(());
                }
                fs::remove_file(&target).ok();
                if found.is_symlink() {
                    symlink(fs::read_link(&source)?, &target)?;
                } else if found.is_file() {
                    fs::copy(&source, &target).inspect_err(|_| drop(fs::remove_file(&target)))?;
                    copy_attributes(&found, &target)?;
                }
                fs::remove_file(&source)
            };
            outcome = outcome.and(transfer());
        }
    }
    for (source, target, found) in folders.iter().rev() {
        outcome = outcome.and(copy_attributes(found, target));
        // One that leads to a mount stays.
        fs::remove_dir(source).ok();
    }
    outcome
}

fn copy_attributes(from: &fs::Metadata, to: &Path) -> io::Result<()> {
    let file = File::open(to)?;
    file.set_times(FileTimes::new().set_modified(from.modified()?))?;
    file.set_permissions(Permissions::from_mode(from.mode() & 0o1777))
}

fn mount_id(path: &Path) -> io::Result<u64> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    Ok(statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID)?.stx_mnt_id)
}
