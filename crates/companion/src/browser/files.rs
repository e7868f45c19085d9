//! Writes files so that nobody sees half of one.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use belljar_protocol::{AbsolutePath, Error, Result, browser::Saved};
use serde::Serialize;
use tempfile::{Builder, NamedTempFile};

fn partial(folder: &Path, mode: u32) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)
}

fn copy_into(source: &Path, folder: &Path) -> io::Result<NamedTempFile> {
    let mut copy = partial(folder, 0o666)?;
    io::copy(&mut File::open(source)?, copy.as_file_mut())?;
    Ok(copy)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Only its owner can read it, as what a browser knows includes credentials.
pub fn save(
    field: &str,
    path: &AbsolutePath,
    value: &impl Serialize,
    count: usize,
) -> Result<Saved> {
    let write = || {
        let mut file = partial(folder_of(path), 0o600)?;
        file.write_all(&serde_json::to_vec_pretty(value)?)?;
        io::Result::Ok(file.persist(path)?)
    };
    write().map_err(|error| Error::invalid(field, format_args!("{path}: {error}")))?;
    Ok(Saved { path: path.to_string(), count })
}

/// Copies a file into `folder` as `name`, or as `name (1)` and so on if that is taken.
pub fn copy_to_free_name(source: &Path, folder: &Path, name: &str) -> io::Result<PathBuf> {
    let (stem, ending) = name.split_at(name.rfind('.').filter(|&at| at > 0).unwrap_or(name.len()));
    let (mut copy, mut path, mut nth) = (copy_into(source, folder)?, folder.join(name), 0_u64);
    loop {
        match copy.persist_noclobber(&path) {
            Ok(_) => return Ok(path),
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => copy = taken.file,
            Err(failure) => return Err(failure.error),
        }
        nth += 1;
        path = folder.join(format!("{stem} ({nth}){ending}"));
    }
}

pub fn relocate(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(folder_of(target))?;
    match fs::rename(source, target) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            copy_into(source, folder_of(target))?.persist(target)?;
            fs::remove_file(source)
        }
        renamed => renamed,
    }
}
