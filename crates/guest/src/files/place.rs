//! Turns a caller's path into descriptors. No path leads to the guest's own descriptors or memory,
//! and nothing that could block or act on being opened, such as a pipe or a device, is opened.

use std::{
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            ffi::OsStringExt,
            fs::{FileTypeExt, MetadataExt},
        },
    },
    path::{Path, PathBuf},
};

use belljar_linux::open;
use belljar_protocol::MAX_LINKS;
use rustix::{
    fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, mkdirat, readlinkat},
    io::Errno,
};

pub fn open_at(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    // `openat2` refuses a mode, or flags, that would have no effect.
    let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
    let mode = Mode::from_raw_mode(if creates { 0o666 } else { 0 });
    let harmless = match flags.contains(OFlags::PATH) {
        true => OFlags::CLOEXEC,
        false => OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY,
    };
    Ok(open::resolving(folder, path, flags | harmless, mode, ResolveFlags::empty())?)
}

/// A descriptor that names what `path` leads to, without opening it.
pub fn locate(path: &Path) -> io::Result<File> {
    Ok(open_at(CWD, path, OFlags::PATH)?.into())
}

/// A path for what `descriptor` names, for calls that take no descriptor.
pub fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

/// `path` without symbolic links. Its end need not exist.
pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    match (locate(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(canonical(parent)?.join(name))
        }
        (found, ..) => fs::read_link(path_of(&found?)),
    }
}

/// Opens a regular file for reading.
pub fn open_file(path: &Path) -> io::Result<(File, Metadata)> {
    reopen(&locate(path)?, OFlags::RDONLY)
}

/// Opens the regular file that `located` names.
pub fn reopen(located: &File, access: OFlags) -> io::Result<(File, Metadata)> {
    let metadata = regular(located)?;
    let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok((rustix::fs::open(path_of(located), flags, Mode::empty())?.into(), metadata))
}

/// A quicker [`open_file`], for what a folder has just listed as a regular file.
pub fn open_listed(path: &Path) -> io::Result<(File, Metadata)> {
    let file = open_at(CWD, path, OFlags::RDONLY | OFlags::NOFOLLOW)?.into();
    regular(&file).map(|metadata| (file, metadata))
}

/// All of `file`, unless that is more than `limit` bytes.
pub fn read_all(file: &File, metadata: &Metadata, limit: usize) -> io::Result<Vec<u8>> {
    let size = usize::try_from(metadata.len()).ok().filter(|size| *size <= limit);
    let mut bytes = Vec::with_capacity(size.ok_or(Errno::FBIG)? + 1);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit { Err(Errno::FBIG.into()) } else { Ok(bytes) }
}

pub fn regular(file: &File) -> io::Result<Metadata> {
    let metadata = file.metadata()?;
    let what = match metadata.file_type() {
        // Files in /proc have no size.
        kind if kind.is_file() && metadata.len() == 0 && describes_guest(file)? => {
            let cause = "It describes the sandbox's own first process, which is private";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        kind if kind.is_file() => return Ok(metadata),
        kind if kind.is_dir() => return Err(Errno::ISDIR.into()),
        kind if kind.is_fifo() => "a named pipe",
        kind if kind.is_socket() => "a socket",
        kind if kind.is_symlink() => "a symbolic link",
        _ => "a device",
    };
    Err(io::Error::new(io::ErrorKind::InvalidInput, format!("It is {what}, not a regular file")))
}

/// Being undumpable keeps other processes out of `/proc/1`, but not the guest itself.
fn describes_guest(file: &File) -> io::Result<bool> {
    if fstatfs(file)?.f_type != PROC_SUPER_MAGIC {
        return Ok(false);
    }
    let path = fs::read_link(path_of(file))?;
    let Ok(inside) = path.strip_prefix("/proc") else { return Ok(true) };
    Ok(inside.iter().next().is_some_and(|id| Path::new("/proc/self/task").join(id).exists()))
}

/// Differs after any change to a file, as far as the clock of its file system can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp(Identity, u64, i64, i64);

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self(identity(metadata), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
    }
}

/// The same for every path to a file, through whichever mount.
pub type Identity = (u64, u64);

pub fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Parents {
    Make,
    Require,
}

/// Opens a folder, only to name it.
pub fn folder_at(start: impl AsFd, path: &Path, parents: Parents) -> io::Result<File> {
    let start = start.as_fd();
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let open = || open_at(start, path, OFlags::PATH | OFlags::DIRECTORY).map(File::from);
    match (open(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name))
            if parents == Parents::Make && error.kind() == io::ErrorKind::NotFound =>
        {
            match mkdirat(folder_at(start, parent, parents)?, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => open(),
                Err(errno) => Err(errno.into()),
            }
        }
        (opened, ..) => opened,
    }
}

/// A name in an open folder. Nothing need be there.
pub struct Place {
    pub folder: File,
    pub name: OsString,
}

impl Place {
    /// The place of `path` itself, even if that is a symbolic link.
    pub fn of(path: &Path, parents: Parents) -> io::Result<Self> {
        Self::at(CWD, path, parents)
    }

    fn at(start: impl AsFd, path: &Path, parents: Parents) -> io::Result<Self> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            let cause = "The path does not end in a name";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        };
        Ok(Self { folder: folder_at(start, parent, parents)?, name: name.to_owned() })
    }

    /// The place of the file that writing to `path` would write.
    pub fn behind(path: &Path, parents: Parents) -> io::Result<Self> {
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        // Refuses links in /proc, which would read like any other below.
        existing(locate(path))?;
        let mut place = Self::of(path, parents)?;
        for _ in 0..MAX_LINKS {
            let target = match readlinkat(&place.folder, &place.name, Vec::new()) {
                Ok(target) => OsString::from_vec(target.into_bytes()),
                Err(Errno::INVAL | Errno::NOENT) => return Ok(place),
                Err(errno) => return Err(errno.into()),
            };
            place = Self::at(&place.folder, target.as_ref(), Parents::Require)?;
        }
        Err(Errno::LOOP.into())
    }

    /// Names what is here, without following a symbolic link.
    pub fn locate(&self) -> io::Result<File> {
        Ok(open_at(&self.folder, self.name.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)?.into())
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.locate()?.metadata()
    }

    /// Valid while `self` lives. Only for calls that do not follow a final symbolic link.
    pub fn path(&self) -> PathBuf {
        path_of(&self.folder).join(&self.name)
    }
}

/// Takes a missing file for `None`.
pub fn existing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
