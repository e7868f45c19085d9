//! Measures and removes trees that a workload wrote. No link in them is followed.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

/// Takes the lock of `folder`, which is made if needed, unless another holds it.
pub fn try_lock(folder: &Path) -> io::Result<Option<File>> {
    let lock = open_folder(folder)?;
    match lock.try_lock() {
        // The holder before us may have removed the folder.
        Ok(()) => Ok((lock.metadata()?.nlink() > 0).then_some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Makes `folder` if needed, and again if its last user removes it meanwhile.
pub fn open_folder(folder: &Path) -> io::Result<File> {
    use io::ErrorKind::{AlreadyExists, NotFound};
    let open = || fs::create_dir_all(folder).and_then(|()| File::open(folder));
    match open() {
        Err(error) if matches!(error.kind(), NotFound | AlreadyExists) => open(),
        opened => opened,
    }
}

/// The random text that is kept at `path`, made on first use. As a link, it appears whole.
pub fn token(path: &Path) -> io::Result<String> {
    match symlink(belljar_protocol::random_id(6), path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(fs::read_link(path)?.display().to_string()),
    }
}

/// What is in `folder`; nothing if it cannot be read.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The last part of `path`.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// All that can be read of a tree.
pub fn walk(root: &Path) -> impl Iterator<Item = fs::Metadata> + use<> {
    let mut pending = vec![root.to_owned()];
    std::iter::from_fn(move || {
        loop {
            let path = pending.pop()?;
            let Ok(found) = path.symlink_metadata() else { continue };
            if found.is_dir() {
                pending.extend(children(&path));
            }
            return Some(found);
        }
    })
}

/// The bytes on disk that fall to one of a file's names.
pub fn share(found: &fs::Metadata) -> u64 {
    found.blocks() * 512 / if found.is_dir() { 1 } else { found.nlink().max(1) }
}

pub fn size(root: &Path) -> u64 {
    walk(root).map(|found| share(&found)).sum()
}

/// Removes a tree that nothing is using, whatever its modes and depth.
pub fn remove(root: &Path) -> io::Result<()> {
    /// With one more name, a path of this length still fits the kernel's limit.
    const LONG_PATH: usize = 2048;
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.last().cloned() {
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && folder == root => {
                return Ok(());
            }
            entries => entries?,
        };
        let depth = pending.len();
        for entry in entries {
            let entry = entry?;
            let mut path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
            } else if fs::remove_dir(&path).is_err() {
                fs::set_permissions(&path, Permissions::from_mode(0o700))?;
                if path.as_os_str().len() > LONG_PATH {
                    let lifted = root.join(belljar_protocol::random_id(8));
                    fs::rename(&path, &lifted)?;
                    path = lifted;
                }
                pending.push(path);
            }
        }
        if pending.len() == depth {
            fs::remove_dir(folder)?;
            pending.pop();
        }
    }
    Ok(())
}

#[test]
fn removes_deep_and_locked_trees_without_following_links() {
    use rustix::fs::{Mode, OFlags, mkdirat, openat, symlinkat};

    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("keep"), "x").unwrap();
    let root = tempfile::tempdir().unwrap().keep();
    let mut folder = File::open(&root).unwrap().into();
    for _ in 0..3000 {
        mkdirat(&folder, "deep", Mode::RWXU).unwrap();
        folder = openat::<_, &std::os::fd::OwnedFd>(&folder, "deep", OFlags::RDONLY, Mode::empty())
            .unwrap();
    }
    symlinkat(outside.path(), &folder, "link").unwrap();
    fs::set_permissions(root.join("deep"), Permissions::from_mode(0o000)).unwrap();

    remove(&root).unwrap();
    assert!(!root.exists());
    assert!(outside.path().join("keep").exists());
}

/// Writes a file for the user alone, whole or not at all. A link to it stays a link.
pub fn replace(path: &Path, content: &(impl AsRef<[u8]> + ?Sized)) -> belljar_protocol::Result<()> {
    use std::{io::Write, os::unix::fs::OpenOptionsExt};

    let path = crate::home::resolve_existing(path);
    let draft = path.with_extension(belljar_protocol::random_id(4));
    let write = || {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content.as_ref())?;
        file.sync_all()?;
        std::fs::rename(&draft, &path)
    };
    write().map_err(|error: io::Error| {
        std::fs::remove_file(&draft).ok();
        belljar_protocol::Error::unavailable(format_args!(
            "cannot write {}: {error}",
            path.display()
        ))
    })
}
