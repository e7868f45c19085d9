//! Unpacks a zip file beside its destination, and then moves whole skills into place.

use std::{
    fs::{self, OpenOptions},
    io::{self, Cursor, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use belljar_protocol::{Code, Error, Result, skills::Skill};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use zip::ZipArchive;

use super::{manifest::UNPACKING, read_skills, registry::Registry};
use crate::regular_file::failure;

const MAX_ENTRIES: usize = 10_000;
const MAX_UNPACKED: u64 = 256 << 20;

/// Each skill gets a folder with its name in `destination`. If one is refused, none is placed.
pub fn install(
    zip: &[u8],
    destination: &Path,
    name: Option<&str>,
    registry: &mut Registry,
) -> Result<Vec<Skill>> {
    let archive = ZipArchive::new(Cursor::new(zip)).map_err(unreadable)?;
    if archive.len() > MAX_ENTRIES {
        return Err(Error::new(Code::TooLarge, format_args!("it has over {MAX_ENTRIES} entries")));
    }
    let staging = fs::create_dir_all(destination)
        .and_then(|()| tempfile::Builder::new().prefix(UNPACKING).tempdir_in(destination))
        .map_err(|error| failure(destination, &error))?;
    // With its dot, it is not taken for the name of a skill at the top of the file.
    let root = staging.path().join(".zip");
    unpack(archive, &root)?;
    let mut skills = read_skills(&root, name, "file", "the zip file")?;

    let target = |skill: &Skill| destination.join(&skill.name);
    let is_taken = |path: &PathBuf| path.symlink_metadata().is_ok();
    let foreign = |path: &PathBuf| is_taken(path) && !registry.unpacked.contains(path);
    if let Some(taken) = skills.iter().map(target).find(foreign) {
        let taken = taken.display();
        let cause = format!("{taken} exists, and did not come from a zip file. Move it away first");
        return Err(Error::new(Code::Conflict, cause));
    }
    for skill in &mut skills {
        let target = target(skill);
        // What is swapped out goes with the staging folder.
        let how = if is_taken(&target) { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(CWD, &skill.path, CWD, &target, how)
            .map_err(|error| failure(&target, &error.into()))?;
        skill.path = target.to_string_lossy().into();
        registry.unpacked.insert(target);
    }
    Ok(skills)
}

/// Makes only plain files and folders, so that nothing leads out of `root`.
fn unpack(mut archive: ZipArchive<Cursor<&[u8]>>, root: &Path) -> Result<()> {
    let mut room = MAX_UNPACKED;
    let too_large = || {
        Error::new(Code::TooLarge, format_args!("it unpacks to over {} MiB", MAX_UNPACKED >> 20))
    };
    if archive.decompressed_size().is_some_and(|size| size > room.into()) {
        return Err(too_large());
    }
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(unreadable)?;
        let name = entry.name().map_err(unreadable)?.into_owned();
        let refuse = |cause: &str| Error::invalid("file", format_args!("{name:?} {cause}"));
        let path = entry.enclosed_name().filter(|_| !name.starts_with(['/', '\\']));
        let path = root.join(path.ok_or_else(|| refuse("leads out of the zip file"))?);
        if entry.is_symlink() {
            return Err(refuse("is a symbolic link; pack the file that it leads to"));
        }
        if name.starts_with("__MACOSX/") {
            continue;
        }
        let mut write = || {
            if entry.is_dir() {
                return fs::create_dir_all(&path).map(|()| 0);
            }
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            let is_program = entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            let mode = if is_program { 0o755 } else { 0o644 };
            let mut file =
                OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
            io::copy(&mut entry.by_ref().take(room + 1), &mut file)
        };
        let size = write().map_err(|error| refuse(&format!("cannot be unpacked: {error}")))?;
        room = room.checked_sub(size).ok_or_else(too_large)?;
    }
    Ok(())
}

fn unreadable(error: zip::result::ZipError) -> Error {
    Error::invalid("file", format_args!("it is not a readable zip file: {error}"))
}
