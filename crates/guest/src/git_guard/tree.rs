//! A host folder as the host's git will see it. Paths are relative to it, and none leads out.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use belljar_linux::open;
use belljar_protocol::MAX_LINKS;
use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, RenameFlags, ResolveFlags, renameat_with};

use crate::files::place::{self, Parents, Place, Stamp, existing, identity, path_of};

/// Ends the name of what was held back, or is followed by a number.
const HELD: &str = ".belljar-held";
const INSTRUCTIONS_NAME: &str = "README.belljar-held.txt";
const INSTRUCTIONS: &str = "\
A program in a Belljar sandbox changed files here that decide what git runs on your machine.
Belljar undid that, and kept the sandbox's version of each file as NAME.belljar-held. Git ignores those.

To accept one: read it, wait until the sandbox is idle or stopped, and rename it to NAME.
A hook also needs `chmod +x`. For a configuration file it is safer to copy just the lines you want.
To reject one: delete it. You can delete this note too.
";
/// A larger file is watched, but cannot be put back.
const MAX_KEPT: usize = 1 << 20;
const MAX_ENTRIES: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Absent,
    Folder,
    Link(PathBuf),
    File {
        bytes: Vec<u8>,
        mode: u32,
    },
    /// Too large, unreadable, or no regular file.
    Other(Stamp),
}

pub fn is_held(name: &OsStr) -> bool {
    memchr::memmem::find(name.as_bytes(), HELD.as_bytes()).is_some()
}

pub struct Tree {
    /// Where it is in the sandbox.
    pub path: PathBuf,
    root: File,
}

impl Tree {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), root: place::folder_at(CWD, path, Parents::Require)? })
    }

    fn open_inside(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (flags, resolve) =
            (flags | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        Ok(open::resolving(&self.root, &Path::new(".").join(path), flags, Mode::empty(), resolve)?
            .into())
    }

    fn locate(&self, path: &Path) -> io::Result<File> {
        self.open_inside(path, OFlags::PATH | OFlags::NOFOLLOW)
    }

    pub fn metadata(&self, path: &Path) -> Option<Metadata> {
        self.locate(path).and_then(|found| found.metadata()).ok()
    }

    pub fn bytes(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let (file, metadata) = place::reopen(&self.locate(path)?, OFlags::RDONLY)?;
        place::read_all(&file, &metadata, limit)
    }

    /// `metadata` is from just before, so that a change meanwhile shows in the next one.
    pub fn content(&self, path: &Path, metadata: Option<&Metadata>) -> Content {
        let Some(metadata) = metadata else { return Content::Absent };
        let content = if metadata.is_dir() {
            Ok(Content::Folder)
        } else if metadata.is_symlink() {
            self.link(path).map(Content::Link)
        } else {
            let mode = metadata.mode() & 0o777;
            self.bytes(path, MAX_KEPT).map(|bytes| Content::File { bytes, mode })
        };
        existing(content)
            .map_or(Content::Other(Stamp::of(metadata)), |found| found.unwrap_or(Content::Absent))
    }

    fn link(&self, path: &Path) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(self.locate(path)?, "", Vec::new())?;
        Ok(OsStr::from_bytes(target.as_bytes()).into())
    }

    /// The first entries of a folder, or none if it is no folder.
    pub fn entries(&self, path: &Path) -> Vec<(OsString, FileType)> {
        let folder = self.open_inside(path, OFlags::DIRECTORY).and_then(|open| Ok(Dir::new(open)?));
        let entries = folder.into_iter().flatten().map_while(Result::ok).take(MAX_ENTRIES);
        entries
            .map(|entry| {
                (OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(), entry.file_type())
            })
            .filter(|(name, _)| name != "." && name != "..")
            .collect()
    }

    /// Where `target` leads from the folder `from`, without links; `None` if that is outside.
    pub fn resolve(&self, from: &Path, target: &Path) -> Option<PathBuf> {
        self.follow(from.to_owned(), target, &mut 0)
    }

    fn follow(&self, mut at: PathBuf, mut target: &Path, links: &mut usize) -> Option<PathBuf> {
        if target.is_absolute() {
            // The folder is mounted at more than one path.
            let root = identity(&self.root.metadata().ok()?);
            let is_root = |path: &&Path| {
                place::locate(path)
                    .and_then(|found| found.metadata())
                    .is_ok_and(|m| identity(&m) == root)
            };
            target = target.strip_prefix(target.ancestors().filter(is_root).last()?).ok()?;
            at.clear();
        }
        for name in target.iter().filter(|name| *name != ".") {
            if name == ".." {
                at.pop().then_some(())?;
            } else if let Ok(link) = self.link(&at.join(name)) {
                *links += 1;
                at = self.follow(at, Some(&link).filter(|_| *links <= MAX_LINKS)?, links)?;
            } else {
                at.push(name);
            }
        }
        Some(at)
    }

    /// Puts `wanted` at `path`. What was there is kept beside it, under the name that is returned.
    pub fn replace(&self, path: &Path, wanted: &Content) -> io::Result<Option<OsString>> {
        let parent = path.parent().unwrap_or(path);
        let folder = match existing(self.open_inside(parent, OFlags::PATH | OFlags::DIRECTORY))? {
            Some(folder) => folder,
            None => place::folder_at(&self.root, parent, Parents::Make)?,
        };
        let place = Place { folder, name: path.file_name().unwrap_or_default().to_owned() };
        let original = place.path();
        if existing(place.locate())?.is_none() {
            return make(&original, wanted).map(|_| None);
        }

        let numbered = (2..).map(|number| format!("{HELD}-{number}"));
        let held = (std::iter::once(HELD.to_owned()).chain(numbered))
            .map(|suffix| [place.name.as_os_str(), suffix.as_ref()].join(OsStr::new("")))
            .find(|name| original.with_file_name(name).symlink_metadata().is_err())
            .expect("numbers do not run out");
        let aside = Place { name: held, folder: place.folder.try_clone()? };
        // Exchanged, so that a running git never finds its configuration missing. On a full disk, or
        // a file system that cannot exchange, the danger goes first.
        let exchanged = make(&aside.path(), wanted).is_ok_and(|made| made)
            && renameat_with(CWD, &original, CWD, aside.path(), RenameFlags::EXCHANGE).is_ok();
        if !exchanged {
            existing(fs::remove_file(aside.path()))?;
            fs::rename(&original, aside.path())?;
            make(&original, wanted)?;
        }

        // Hooks that run every program in a folder must pass over it.
        let kept = aside.locate()?;
        let metadata = kept.metadata()?;
        if metadata.is_file() && metadata.nlink() == 1 {
            fs::set_permissions(path_of(&kept), Permissions::from_mode(metadata.mode() & 0o666))?;
        }
        let note = Content::File { bytes: INSTRUCTIONS.into(), mode: 0o644 };
        let _ = make(&original.with_file_name(INSTRUCTIONS_NAME), &note);
        Ok(Some(aside.name))
    }
}

/// Returns whether the content is of a kind that can be made.
fn make(path: &Path, content: &Content) -> io::Result<bool> {
    match content {
        Content::Link(target) => symlink(target, path)?,
        Content::File { bytes, mode } => {
            let mut file = File::create_new(path)?;
            file.set_permissions(Permissions::from_mode(*mode))?;
            file.write_all(bytes)?;
        }
        Content::Absent | Content::Folder | Content::Other(_) => return Ok(false),
    }
    Ok(true)
}
