//! Describing, making, moving, copying and deleting files and folders.

use std::{
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
};

use belljar_protocol::{
    Reply,
    file::{
        ChangedPath, FileCopy, FileDelete, FileErrorType, FileMkdir, FileMove, FileStat,
        FileStatus, Transferred,
    },
};
use rustix::{
    fs::{AtFlags, CWD, OFlags, RenameFlags, StatxAttributes, StatxFlags, renameat_with, statx},
    io::Errno,
};

use super::{
    draft::{Draft, Turn},
    failure::{Failure, Result},
    listing::{modified, permissions},
    place::{self, Parents, Place, existing, identity, path_of},
    walk::Walk,
};

pub fn stat(call: FileStat) -> Result<Reply<FileStatus>> {
    let own = File::from(place::open_at(CWD, &call.path, OFlags::PATH | OFlags::NOFOLLOW)?);
    let mut metadata = own.metadata()?;
    let mut symlink_target = None;
    if metadata.is_symlink() {
        if call.follow_symlinks {
            metadata = place::locate(&call.path)?.metadata()?;
        }
        symlink_target = Some(fs::read_link(&call.path)?.display().to_string());
    }
    Ok(Reply::ok(FileStatus {
        path: call.path,
        size: metadata.len(),
        permissions: permissions(&metadata),
        is_directory: metadata.is_dir(),
        is_symlink: symlink_target.is_some(),
        symlink_target,
        modified_time: modified(&metadata),
    }))
}

pub fn mkdir(call: FileMkdir) -> Result<Reply<ChangedPath>> {
    if call.parents {
        place::folder_at(CWD, &call.path, Parents::Make)?;
    } else {
        fs::create_dir(Place::of(&call.path, Parents::Require)?.path())?;
    }
    Ok(Reply::ok(ChangedPath { path: call.path }))
}

pub fn delete(call: FileDelete) -> Result<Reply<ChangedPath>> {
    remove(&removable(&call.path)?, call.recursive)?;
    Ok(Reply::ok(ChangedPath { path: call.path }))
}

/// A mount point cannot go, which should be known before all that it holds is gone.
fn removable(path: &Path) -> Result<Place> {
    let place = Place::of(path, Parents::Require)?;
    let status = statx(&place.folder, &place.name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
    if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Err(Failure::explained(Errno::BUSY, "It is a mount point"));
    }
    Ok(place)
}

fn remove(place: &Place, recursive: bool) -> io::Result<()> {
    match (place.metadata()?.is_dir(), recursive) {
        (true, true) => fs::remove_dir_all(place.path()),
        (true, false) => fs::remove_dir(place.path()),
        (false, _) => fs::remove_file(place.path()),
    }
}

pub fn rename(call: FileMove) -> Result<Reply<Transferred>> {
    let from = removable(&call.source).map_err(|failure| failure.at(&call.source))?;
    let source = from.locate()?;
    let to = destination(&source.metadata()?, &call.destination, call.overwrite)?;
    let rename = |flags| renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags);
    let flags = if call.overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    let renamed = {
        let _turn = Turn::take();
        // NFS knows no flags.
        rename(flags)
            .or_else(|e| if e == Errno::INVAL { rename(RenameFlags::empty()) } else { Err(e) })
    };
    match renamed {
        Err(Errno::XDEV) => {
            // What a rename would replace: an empty folder, or a link rather than its target.
            match existing(to.metadata())? {
                Some(old) if old.is_dir() && source.metadata()?.is_dir() => remove(&to, false)?,
                Some(old) if old.is_symlink() => remove(&to, false)?,
                _ => {}
            }
            copy_all(&source, &call.source, &call.destination, Times::Keep)?;
            remove(&from, true).map_err(|error| Failure::from(error).at(&call.source))?;
        }
        renamed => renamed?,
    }
    Ok(Reply::ok(Transferred { source: call.source, destination: call.destination }))
}

pub fn copy(call: FileCopy) -> Result<Reply<Transferred>> {
    let source = place::locate(&call.source).map_err(|e| Failure::from(e).at(&call.source))?;
    destination(&source.metadata()?, &call.destination, call.overwrite)?;
    copy_all(&source, &call.source, &call.destination, Times::Now)?;
    Ok(Reply::ok(Transferred { source: call.source, destination: call.destination }))
}

/// Compares inodes, since the workspace is mounted at two paths.
fn destination(source: &Metadata, path: &Path, overwrite: bool) -> Result<Place> {
    let is_source =
        |found: io::Result<Metadata>| found.is_ok_and(|m| identity(&m) == identity(source));
    let resolved = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => place::canonical(parent)?.join(name),
        _ => path.to_owned(),
    };
    if resolved
        .ancestors()
        .any(|above| is_source(above.symlink_metadata()) || is_source(above.metadata()))
    {
        let cause = "It is the source itself, or inside it";
        return Err(Failure::new(FileErrorType::InvalidTarget, cause));
    }
    let place = Place::of(path, Parents::Make)?;
    if !overwrite && existing(place.locate())?.is_some() {
        return Err(Failure::explained(Errno::EXIST, "It exists. Set `overwrite` to replace it"));
    }
    Ok(place)
}

#[derive(Clone, Copy, PartialEq)]
enum Times {
    Keep,
    Now,
}

/// A failure leaves no part of a new folder behind.
fn copy_all(source: &File, from: &Path, to: &Path, times: Times) -> Result<()> {
    let top = Place::of(to, Parents::Require)?;
    let is_new = existing(top.locate())?.is_none();
    let copied = copy_tree(source, from, to, times);
    if copied.is_err() && is_new {
        let _ = remove(&top, true);
    }
    copied
}

fn copy_tree(source: &File, from: &Path, to: &Path, times: Times) -> Result<()> {
    // New folders stay private and writable until they are filled.
    let mut new_folders = Vec::new();
    let mut copy = |source: &File, from: &Path, to: &Path| -> Result<()> {
        let metadata = source.metadata()?;
        if !metadata.is_dir() {
            return copy_file(source, from, to, times).map_err(|failure| failure.at(to));
        }
        let place = Place::of(to, Parents::Require)?;
        match rustix::fs::mkdirat(&place.folder, &place.name, rustix::fs::Mode::RWXU) {
            Ok(()) => new_folders.push((to.to_owned(), metadata.mode())),
            Err(Errno::EXIST) if place::locate(to)?.metadata()?.is_dir() => {}
            Err(errno) => return Err(Failure::from(errno).at(to)),
        }
        Ok(())
    };
    copy(source, from, to)?;
    if source.metadata()?.is_dir() {
        let blame = |path: &Path, error: io::Error| Failure::from(error).at(path);
        let walk = Walk::new(from, usize::MAX).map_err(|error| blame(from, error))?;
        let mut walk = walk.without_time_limit();
        for entry in walk.by_ref() {
            let located = place::open_at(CWD, &entry.path, OFlags::PATH | OFlags::NOFOLLOW);
            let located = located.map_err(|error| blame(&entry.path, error))?.into();
            let relative = entry.path.strip_prefix(from).expect("a walk stays under its root");
            copy(&located, &entry.path, &to.join(relative))?;
        }
        if let Some((path, error)) = walk.unreadable {
            return Err(blame(&path, error));
        }
        if walk.cut {
            return Err(Failure::new(FileErrorType::IoError, "It has too many entries").at(from));
        }
    }
    for (path, mode) in new_folders.into_iter().rev() {
        let folder = place::folder_at(CWD, &path, Parents::Require)?;
        fs::set_permissions(path_of(&folder), Permissions::from_mode(mode & 0o1777))?;
    }
    Ok(())
}

fn copy_file(source: &File, from: &Path, to: &Path, times: Times) -> Result<()> {
    if source.metadata()?.is_symlink() {
        let (target, place) = (fs::read_link(from)?, Place::of(to, Parents::Require)?);
        existing(fs::remove_file(place.path()))?;
        return Ok(symlink(target, place.path())?);
    }
    let opened = place::reopen(source, OFlags::RDONLY);
    let (mut file, metadata) = opened.map_err(|error| Failure::from(error).at(from))?;
    let mut draft = Draft::new(Place::behind(to, Parents::Require)?)?;
    io::copy(&mut file, &mut draft.file)?;
    draft.file.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))?;
    if times == Times::Keep {
        draft.file.set_modified(metadata.modified()?)?;
    }
    Ok(draft.publish(&Turn::take())?)
}
