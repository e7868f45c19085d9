//! Carries out the owner's edits. Nothing is replaced or removed that the last commit does not hold.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use belljar_protocol::tracker::{CHUNK, Edit, MODE_BITS, Problem, UNFINISHED, display, split};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags},
    io::Errno,
};

use super::{
    index::{Index, Stamp},
    place::{Place, look, unless_gone},
};

const MAX_PROBLEMS: usize = 1000;
/// Runs of zeros of this length become holes.
const BLOCK: usize = 4096;
const OWNER_ALL: u16 = 0o700;

#[derive(Default)]
pub struct Restorer {
    pub problems: Vec<Problem>,
    /// They changed without the watcher's knowledge.
    pub surprises: Vec<Vec<u8>>,
    draft: Option<(Draft, File)>,
    /// Folders that get their mode last, as it would keep us out.
    closed: Vec<(Vec<u8>, u16)>,
}

/// Something under a passing name, which takes its path in one step or else is removed.
struct Draft {
    path: Vec<u8>,
    folder: OwnedFd,
}

impl Drop for Draft {
    fn drop(&mut self) {
        fs::unlinkat(&self.folder, UNFINISHED, AtFlags::empty()).ok();
    }
}

impl Restorer {
    pub fn apply(&mut self, place: &Place, index: &Index, edit: Edit<'_>) {
        let path = match edit {
            Edit::Chunk(..) | Edit::Close { .. } => match &self.draft {
                Some((draft, _)) => draft.path.clone(),
                None => return,
            },
            Edit::Remove(path)
            | Edit::Folder(path, _)
            | Edit::Open(path)
            | Edit::Symlink(path, _) => path.into(),
            Edit::Fifo(path, _)
            | Edit::HardLink(path, _)
            | Edit::Moved(path, _)
            | Edit::Renamed(path, _)
            | Edit::Mode(path, _) => path.into(),
        };
        if let Err(error) = self.try_apply(place, index, &path, edit) {
            self.draft = None;
            self.note(&path, &error);
        }
    }

    pub fn finish(&mut self, place: &Place) {
        self.draft = None;
        while let Some((path, mode)) = self.closed.pop() {
            if let Err(error) = place.folder(&path).and_then(|folder| set_mode(&folder, mode)) {
                self.note(&path, &error.into());
            }
        }
    }

    fn note(&mut self, path: &[u8], error: &io::Error) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { path: display(path), reason: error.to_string() });
        }
    }

    fn try_apply(
        &mut self,
        place: &Place,
        index: &Index,
        path: &[u8],
        edit: Edit<'_>,
    ) -> io::Result<()> {
        let (parent, name) = split(path);
        match edit {
            Edit::Remove(_) => {
                let Some(folder) = unless_gone(place.folder(parent))? else { return Ok(()) };
                match self.expected(index, &folder, path)? {
                    Some(FileType::Directory) => remove_folder(place, &folder, path)?,
                    Some(_) => fs::unlinkat(&folder, name, AtFlags::empty())?,
                    None => {}
                }
            }
            Edit::Folder(_, mode) => {
                if !path.is_empty() {
                    match fs::mkdirat(place.folder(parent)?, name, to_mode(mode | OWNER_ALL)) {
                        Ok(()) | Err(Errno::EXIST) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                set_mode(&place.folder(path)?, mode | OWNER_ALL)?;
                if mode & OWNER_ALL != OWNER_ALL {
                    self.closed.push((path.into(), mode));
                }
            }
            Edit::Mode(_, mode) => {
                self.expected(index, &place.folder(parent)?, path)?;
                set_mode(&place.file(path)?.into(), mode)?;
            }
            Edit::Open(_) => {
                self.draft = None;
                self.draft = Some(Draft::file(place, path)?);
            }
            Edit::Chunk(number, bytes) => {
                self.draft
                    .iter()
                    .try_for_each(|(_, file)| write_sparsely(file, number * CHUNK, bytes))?;
            }
            Edit::Close { mode, size } => {
                let Some((draft, file)) = self.draft.take() else { return Ok(()) };
                file.set_len(size)?;
                fs::fchmod(file, to_mode(mode))?;
                self.put(index, &draft)?;
            }
            Edit::Symlink(_, target) => {
                let (draft, ()) =
                    Draft::make(place, path, |folder| fs::symlinkat(target, folder, UNFINISHED))?;
                self.put(index, &draft)?;
            }
            Edit::Fifo(_, mode) => {
                let make = |folder: &OwnedFd| {
                    fs::mknodat(folder, UNFINISHED, FileType::Fifo, Mode::RUSR, 0)
                };
                let (draft, ()) = Draft::make(place, path, make)?;
                let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                set_mode(&fs::openat(&draft.folder, UNFINISHED, flags, Mode::empty())?, mode)?;
                self.put(index, &draft)?;
            }
            Edit::HardLink(_, first) => {
                if self.problems.iter().any(|problem| problem.path == display(first)) {
                    return Err(io::Error::other(format!(
                        "it is another name for {}",
                        display(first)
                    )));
                }
                let from = place.folder(split(first).0)?;
                let link = |folder: &OwnedFd| {
                    fs::linkat(&from, split(first).1, folder, UNFINISHED, AtFlags::empty())
                };
                let draft = match Draft::make(place, path, link) {
                    // A folder around a hidden path is a mount, which no link can cross.
                    Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                        let (mut source, (draft, mut copy)) =
                            (place.file(first)?, Draft::file(place, path)?);
                        io::copy(&mut source, &mut copy)?;
                        copy.set_permissions(source.metadata()?.permissions())?;
                        draft
                    }
                    made => made?.0,
                };
                self.put(index, &draft)?;
            }
            Edit::Renamed(_, to) => rename(place, index, path, to)?,
            Edit::Moved(..) => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(())
    }

    /// A new file takes the name, so nothing is written through a link to the old one.
    fn put(&mut self, index: &Index, Draft { path, folder }: &Draft) -> io::Result<()> {
        let rename = |flags| fs::renameat_with(folder, UNFINISHED, folder, split(path).1, flags);
        if self.expected(index, folder, path)?.is_none() {
            match rename(RenameFlags::NOREPLACE) {
                // The filesystem lacks the flag.
                Err(Errno::INVAL) => {}
                done => return Ok(done?),
            }
        }
        Ok(rename(RenameFlags::empty())?)
    }

    /// What is at `path`, if the last commit holds it.
    fn expected(
        &mut self,
        index: &Index,
        folder: &OwnedFd,
        path: &[u8],
    ) -> io::Result<Option<FileType>> {
        let Some(now) = look(folder, split(path).1)?.as_ref().map(Stamp::of) else {
            return Ok(None);
        };
        let is_same = |known: &Stamp| {
            // Our own work on a file's other names changes its `ctime`, mode and count of names.
            let content = |stamp: &Stamp| (stamp.kind(), stamp.inode, stamp.size, stamp.mtime);
            let linked = known.linked_on.or(now.linked_on).is_some();
            known.matches(&now) || linked && content(known) == content(&now)
        };
        match index.get(path) {
            Some(known) if is_same(known) => Ok(Some(now.kind())),
            known => {
                self.surprises.push(path.into());
                Err(io::Error::other(match known {
                    Some(_) => "it changed just now, and was left as it is",
                    None => "something is there that no checkpoint holds, and was left as it is",
                }))
            }
        }
    }
}

impl Draft {
    fn file(place: &Place, path: &[u8]) -> io::Result<(Self, File)> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create =
            |folder: &OwnedFd| fs::openat(folder, UNFINISHED, flags, Mode::RUSR | Mode::WUSR);
        Self::make(place, path, create).map(|(draft, file)| (draft, file.into()))
    }

    fn make<T>(
        place: &Place,
        path: &[u8],
        make: impl Fn(&OwnedFd) -> Result<T, Errno>,
    ) -> io::Result<(Self, T)> {
        let draft = Self { path: path.into(), folder: place.folder(split(path).0)? };
        let made = match make(&draft.folder) {
            Err(Errno::EXIST) => {
                fs::unlinkat(&draft.folder, UNFINISHED, AtFlags::empty())?;
                make(&draft.folder)
            }
            made => made,
        };
        Ok((draft, made?))
    }
}

/// If nothing is at `from`, an interrupted undo has done it, or it has been removed since.
fn rename(place: &Place, index: &Index, from: &[u8], to: &[u8]) -> io::Result<()> {
    let Some(source) = unless_gone(place.folder(split(from).0))? else { return Ok(()) };
    if look(&source, split(from).1)?.is_none() {
        return Ok(());
    }
    let target = place.folder(split(to).0)?;
    let rename = |flags| fs::renameat_with(&source, split(from).1, &target, split(to).1, flags);
    let renamed = match rename(RenameFlags::NOREPLACE) {
        // The filesystem lacks the flag.
        Err(Errno::INVAL) if look(&target, split(to).1)?.is_some() => Err(Errno::EXIST),
        Err(Errno::INVAL) => rename(RenameFlags::empty()),
        renamed => renamed,
    };
    match renamed {
        Err(Errno::EXIST) => {
            let reason = format!("it stays, as its old name {} is taken", display(to));
            return Err(io::Error::other(reason));
        }
        renamed => renamed?,
    }
    // A cache folder is one again, also to a guest that never saw it under that name.
    if index.get(from).is_some() {
        place.leave_out_if_tagged(to);
    }
    Ok(())
}

fn remove_folder(place: &Place, parent: &OwnedFd, path: &[u8]) -> io::Result<()> {
    let remove = || fs::unlinkat(parent, split(path).1, AtFlags::REMOVEDIR);
    if remove() != Err(Errno::NOTEMPTY) {
        return Ok(unless_gone(remove()).map(drop)?);
    }
    // Sockets hold nothing.
    let folder = place.folder(path)?;
    for entry in
        fs::Dir::read_from(&folder)?.flatten().filter(|entry| entry.file_type().is_socket())
    {
        fs::unlinkat(&folder, entry.file_name(), AtFlags::empty()).ok();
    }
    remove().map_err(|error| match error {
        Errno::NOTEMPTY => io::Error::other("it stays, as it holds files that no checkpoint does"),
        error => error.into(),
    })
}

fn write_sparsely(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let (mut start, mut end) = (0, 0);
    for block in bytes.chunks(BLOCK) {
        if block == [0; BLOCK] {
            file.write_all_at(&bytes[start..end], offset + start as u64)?;
            start = end + BLOCK;
        }
        end += block.len();
    }
    file.write_all_at(&bytes[start..end], offset + start as u64)
}

/// Setting the same mode again would clear a setgid bit, which we cannot give back.
fn set_mode(file: &OwnedFd, mode: u16) -> Result<(), Errno> {
    match fs::fstat(file)?.st_mode & u32::from(MODE_BITS) == u32::from(mode) {
        true => Ok(()),
        false => fs::fchmod(file, to_mode(mode)),
    }
}

fn to_mode(mode: u16) -> Mode {
    Mode::from_raw_mode((mode & MODE_BITS).into())
}
