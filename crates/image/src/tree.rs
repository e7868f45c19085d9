//! The folder that an image is unpacked into. The kernel resolves each path as if that folder were
//! the root, and the last name of a path is never followed, so no link leads out.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{
        AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, chownat, fchmod, linkat, mkdirat,
        openat, openat2, statat, symlinkat,
    },
    io::Errno,
};

use crate::malformed;

/// Counted on the host, with links resolved.
const MAX_DEPTH: usize = 200;

/// Opens `path` as a process whose root is `root` would.
fn open_within(root: &File, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let path = Path::new(".").join(path);
    loop {
        match openat2(root, &path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
            // Something on the machine was renamed or mounted while the path went through `..`.
            Err(Errno::AGAIN) => {}
            opened => return opened,
        }
    }
}

/// A regular file. Opening a pipe does not wait.
pub fn open_file_within(root: &File, path: &Path) -> io::Result<File> {
    let file = File::from(open_within(root, path, OFlags::NONBLOCK)?);
    file.metadata()?.is_file().then_some(file).ok_or_else(|| malformed("it is not a file"))
}

pub struct Tree {
    root: File,
    /// The user and group of all that is made.
    owner: Option<u32>,
    /// Those made so far, which count towards the limit on files.
    pub folders: u64,
}

/// A name in a folder of the tree.
pub struct Place<'a> {
    folder: OwnedFd,
    name: &'a OsStr,
    owner: Option<u32>,
}

impl Tree {
    pub fn create(root: &Path, owner: Option<u32>) -> io::Result<Self> {
        fs::create_dir(root)?;
        let root = File::open(root)?;
        std::os::unix::fs::fchown(&root, owner, owner)?;
        fchmod(&root, Mode::from_raw_mode(0o755))?;
        Ok(Self { root, owner, folders: 0 })
    }

    /// `path` has only plain names, and at least one.
    pub fn find<'a>(&self, path: &'a Path) -> io::Result<Place<'a>> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let folder = open_within(&self.root, parent, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Place { folder, name, owner: self.owner })
    }

    /// As [`Self::find`], and makes the folders that lead there.
    pub fn prepare<'a>(&mut self, path: &'a Path) -> io::Result<Place<'a>> {
        if path.components().count() > MAX_DEPTH {
            return Err(too_deep());
        }
        match (self.find(path), path.parent()) {
            (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
                let above = self.prepare(parent)?;
                if above.kind() == Some(FileType::Symlink) {
                    return Err(malformed("it lies below a link that leads nowhere in the image"));
                }
                above.make_folder(0o755)?;
                self.folders += 1;
                self.find(path)
            }
            (found, _) => found,
        }
    }
}

impl Place<'_> {
    pub fn kind(&self) -> Option<FileType> {
        let found = statat(&self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(FileType::from_raw_mode(found.st_mode))
    }

    pub fn remove(&self) -> io::Result<()> {
        match self.kind() {
            Some(FileType::Directory) => fs::remove_dir_all(self.path()),
            Some(_) => fs::remove_file(self.path()),
            None => Ok(()),
        }
    }

    /// The names in it, if it is a folder.
    pub fn children(&self) -> io::Result<Vec<PathBuf>> {
        match self.kind() {
            Some(FileType::Directory) => names_in(&self.path()),
            _ => Ok(Vec::new()),
        }
    }

    /// A folder that is there stays. Its owner can always change it, so that it can be removed.
    pub fn make_folder(&self, mode: u32) -> io::Result<()> {
        if self.kind() != Some(FileType::Directory) {
            if fs::read_link(by_descriptor(&self.folder))?.components().count() > MAX_DEPTH {
                return Err(too_deep());
            }
            self.remove()?;
            mkdirat(&self.folder, self.name, Mode::RWXU)?;
            self.hand_over()?;
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = openat(&self.folder, self.name, flags, Mode::empty())?;
        Ok(fchmod(folder, Mode::from_raw_mode(mode & 0o1777 | 0o700))?)
    }

    pub fn make_file(&self, mode: u32) -> io::Result<File> {
        self.remove()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&self.folder, self.name, flags, Mode::RUSR | Mode::WUSR)?;
        self.hand_over()?;
        fchmod(&file, Mode::from_raw_mode(mode & 0o777))?;
        Ok(file.into())
    }

    pub fn make_link(&self, target: &Path) -> io::Result<()> {
        self.remove()?;
        symlinkat(target, &self.folder, self.name)?;
        self.hand_over()
    }

    pub fn make_hard_link(&self, original: &Place<'_>) -> io::Result<()> {
        self.remove()?;
        Ok(linkat(&original.folder, original.name, &self.folder, self.name, AtFlags::empty())?)
    }

    fn hand_over(&self) -> io::Result<()> {
        let Some(owner) = self.owner else { return Ok(()) };
        let (user, group) = (Some(Uid::from_raw(owner)), Some(Gid::from_raw(owner)));
        Ok(chownat(&self.folder, self.name, user, group, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn path(&self) -> PathBuf {
        by_descriptor(&self.folder).join(self.name)
    }

    /// The names beside it, and its own.
    pub fn neighbours(&self) -> io::Result<Vec<PathBuf>> {
        names_in(&by_descriptor(&self.folder))
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into())).collect()
}

fn by_descriptor(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

fn too_deep() -> io::Error {
    malformed(format_args!("it is over {MAX_DEPTH} folders deep"))
}
