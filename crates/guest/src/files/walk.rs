//! Walks a tree in the order of its paths, without following symbolic links.
//!
//! The `ignore` crate's walker is not used: it would hang on a pipe named `.gitignore`, and it is
//! either ordered or parallel.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::fs::{AtFlags, CWD, Dir, FileType, OFlags, statat};

use super::place::open_at;

/// Below the 60 seconds that clients wait.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The most entries that wait in memory.
const MAX_WAITING: usize = 500_000;
/// Entered only by a walk that starts in them.
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

pub struct Entry {
    pub path: PathBuf,
    pub kind: FileType,
    /// 1 for the root's own entries.
    pub depth: usize,
}

impl Entry {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn is_hidden(&self) -> bool {
        self.name().as_bytes().starts_with(b".")
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }
}

pub struct Walk {
    /// The next entry is last.
    waiting: Vec<Entry>,
    /// The folder that was returned last, and its depth.
    to_enter: Option<(PathBuf, usize)>,
    max_depth: usize,
    deadline: Option<Instant>,
    /// The first folder that could not be read.
    pub unreadable: Option<(PathBuf, io::Error)>,
    /// Whether a limit left entries out.
    pub cut: bool,
}

impl Walk {
    pub fn new(root: &Path, max_depth: usize) -> io::Result<Self> {
        let mut walk = Self {
            waiting: Vec::new(),
            to_enter: None,
            max_depth,
            deadline: Some(Instant::now() + TIME_LIMIT),
            unreadable: None,
            cut: false,
        };
        walk.enter(root, 0)?;
        Ok(walk)
    }

    pub fn without_time_limit(self) -> Self {
        Self { deadline: None, ..self }
    }

    /// Stays out of the folder that was returned last.
    pub fn prune(&mut self) {
        self.to_enter = None;
    }

    /// What the caller should know about entries that were left out.
    pub fn hint(&self) -> Option<String> {
        if self.cut {
            return Some("The tree is too large to cover in one call. Start further down.".into());
        }
        let (path, error) = self.unreadable.as_ref()?;
        Some(format!("Unreadable folders were left out, such as {}: {error}", path.display()))
    }

    fn enter(&mut self, path: &Path, depth: usize) -> io::Result<()> {
        let follow = if depth == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
        let mut folder = Dir::new(open_at(CWD, path, OFlags::DIRECTORY | follow)?)?;
        let first = self.waiting.len();
        while let Some(entry) = folder.read().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if self.waiting.len() == MAX_WAITING {
                self.cut = true;
                break;
            }
            let kind = match entry.file_type() {
                FileType::Unknown => statat(folder.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                kind => kind,
            };
            self.waiting.push(Entry { path: path.join(name), kind, depth: depth + 1 });
        }
        self.waiting[first..].sort_unstable_by(|a, b| b.path.as_os_str().cmp(a.path.as_os_str()));
        Ok(())
    }
}

impl Iterator for Walk {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        if let Some((path, depth)) = self.to_enter.take()
            && let Err(error) = self.enter(&path, depth)
            && error.kind() != io::ErrorKind::NotFound
        {
            self.unreadable.get_or_insert((path, error));
        }
        let entry = self.waiting.pop()?;
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            self.cut = true;
            return None;
        }
        if entry.is_folder()
            && entry.depth < self.max_depth
            && !KERNEL_FOLDERS.iter().any(|folder| entry.path.as_os_str() == *folder)
        {
            self.to_enter = Some((entry.path.clone(), entry.depth));
        }
        Some(entry)
    }
}
