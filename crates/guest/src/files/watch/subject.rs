//! What one watcher follows: which folders it needs watched, and what their events mean to it.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::Metadata,
    os::{
        fd::BorrowedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use belljar_protocol::file::{ChangeKind, FileErrorType, FileEvent, WatchCreate};
use jiff::Timestamp;
use rustix::{
    fs::inotify::{self, ReadFlags, WatchFlags},
    io::Errno,
};
use tokio::sync::watch;

use super::log::{Log, MAX_EVENTS};
use crate::files::{
    draft,
    failure::{Failure, Result},
    ignored::Globs,
    place,
    walk::Walk,
};

const MAX_FOLDERS: usize = 50_000;
const INTEREST: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW)
    .union(WatchFlags::EXCL_UNLINK);

pub struct Subject {
    /// As the caller spelled it.
    named: PathBuf,
    /// Without symbolic links.
    target: PathBuf,
    /// The levels below `target` that count.
    depth: usize,
    exclude: Globs,
    include: Globs,
    debounce: Duration,
    log: watch::Sender<Log>,

    /// By watch descriptor. The folders above `target` are here too, to see it come and go.
    pub folders: HashMap<i32, PathBuf>,
    gathered: Vec<Change>,
    /// What was gathered for each path since it last appeared or went.
    repeats: HashMap<PathBuf, Vec<ChangeKind>>,
    /// The first half of the last move, and the cookie that its second half will bear.
    moved: Option<(u32, Origin)>,
    pub due: Option<Instant>,
}

enum Origin {
    /// Gathered as a removal, at this index.
    Reported(usize),
    Draft,
}

struct Change {
    kind: ChangeKind,
    path: PathBuf,
    old_path: Option<PathBuf>,
    is_folder: bool,
    time: Timestamp,
}

impl Subject {
    pub fn new(settings: &WatchCreate, depth: usize, log: watch::Sender<Log>) -> Result<Self> {
        let target = place::canonical(&settings.path)?;
        Ok(Self {
            named: settings.path.components().collect(),
            depth,
            exclude: Globs::new("exclude", &target, &settings.exclude)?,
            include: Globs::new("include_patterns", &target, &settings.include_patterns)?,
            target,
            debounce: Duration::from_millis(settings.debounce.0 as u64),
            log,
            folders: HashMap::new(),
            gathered: Vec::new(),
            repeats: HashMap::new(),
            moved: None,
            due: None,
        })
    }

    pub fn start(&mut self, inotify: BorrowedFd<'_>) -> Result<()> {
        self.follow(inotify, Path::new("/"), false)
    }

    /// Reports the target as created, if it exists.
    pub fn announce(&mut self) {
        if let Ok(metadata) = self.target.symlink_metadata() {
            self.gather(ChangeKind::Create, &self.target.clone(), metadata.is_dir());
            self.flush();
        }
    }

    /// The kernel dropped events, so folders may be missing too.
    pub fn recover(&mut self, inotify: BorrowedFd<'_>) {
        self.folders.clear();
        let _ = self.start(inotify);
        self.overflow();
    }

    fn overflow(&mut self) {
        self.flush();
        self.log.send_modify(Log::overflow);
    }

    /// Watches a folder, and those under it that matter. With `is_new`, what they hold was made
    /// before they were watched, and is reported.
    fn follow(&mut self, inotify: BorrowedFd<'_>, folder: &Path, is_new: bool) -> Result<()> {
        if let Ok(below) = self.target.strip_prefix(folder)
            && let Some(step) = below.iter().next()
        {
            let next = folder.join(step);
            self.watch(inotify, folder)?;
            let Ok(metadata) = next.symlink_metadata() else { return Ok(()) };
            if is_new {
                self.appeared(&next, metadata.is_dir());
            }
            return if metadata.is_dir() { self.follow(inotify, &next, is_new) } else { Ok(()) };
        }

        let levels = self.level(folder, true).map_or(0, |level| self.depth - level);
        if levels == 0 {
            return Ok(());
        }
        self.watch(inotify, folder)?;
        let mut walk = match Walk::new(folder, levels) {
            Err(error) if folder == self.target && !is_new => return Err(error.into()),
            Err(_) => return Ok(()),
            Ok(walk) => walk,
        };
        while let Some(entry) = walk.next() {
            if self.exclude.matches(&entry.path, entry.is_folder()) {
                walk.prune();
                continue;
            }
            if entry.is_folder() && entry.depth < levels {
                self.watch(inotify, &entry.path)?;
            }
            if is_new {
                self.appeared(&entry.path, entry.is_folder());
            }
        }
        if walk.cut { Err(too_many()) } else { Ok(()) }
    }

    fn watch(&mut self, inotify: BorrowedFd<'_>, folder: &Path) -> Result<()> {
        if self.folders.len() >= MAX_FOLDERS {
            return Err(too_many());
        }
        match inotify::add_watch(inotify, folder, INTEREST) {
            Ok(descriptor) => drop(self.folders.insert(descriptor, folder.to_owned())),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            Err(Errno::NOSPC) => {
                let cause = "The machine has no watches left. Exclude folders, or raise \
                             fs.inotify.max_user_watches";
                return Err(Failure::new(FileErrorType::IoError, cause));
            }
            Err(errno) => return Err(errno.into()),
        }
        Ok(())
    }

    /// How far below the target a path is, if it counts at all.
    fn level(&self, path: &Path, is_folder: bool) -> Option<usize> {
        let level = path.strip_prefix(&self.target).ok()?.iter().count();
        let excluded = level > 0 && self.exclude.matches(path, is_folder);
        (level <= self.depth && !excluded).then_some(level)
    }

    /// Returns the watch descriptors that it no longer needs.
    pub fn take(&mut self, inotify: BorrowedFd<'_>, event: &inotify::Event<'_>) -> Vec<i32> {
        let flags = event.events();
        if flags.contains(ReadFlags::IGNORED) {
            self.folders.remove(&event.wd());
        }
        let (Some(folder), Some(name)) = (self.folders.get(&event.wd()), event.file_name()) else {
            return Vec::new();
        };
        let name = OsStr::from_bytes(name.to_bytes());
        let path = folder.join(name);
        let is_folder = flags.contains(ReadFlags::ISDIR);

        if flags.contains(ReadFlags::MOVED_FROM) {
            self.moved = match self.gather(ChangeKind::Remove, &path, is_folder) {
                true => Some((event.cookie(), Origin::Reported(self.gathered.len() - 1))),
                false => draft::is_passing_name(name).then_some((event.cookie(), Origin::Draft)),
            };
            if is_folder {
                let gone = self.folders.extract_if(|_, folder| folder.starts_with(&path));
                return gone.map(|(descriptor, _)| descriptor).collect();
            }
        } else if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            let origin = self.moved.take_if(|(cookie, _)| *cookie == event.cookie());
            let is_new = self.arrived(&path, is_folder, origin.map(|(_, origin)| origin));
            if is_folder && self.follow(inotify, &path, is_new).is_err() {
                self.overflow();
            }
        } else if flags.contains(ReadFlags::DELETE) {
            self.gather(ChangeKind::Remove, &path, is_folder);
        } else if flags.contains(ReadFlags::MODIFY) {
            self.gather(ChangeKind::Write, &path, is_folder);
        // The kernel calls an unnamed file, such as a draft, `#inode`.
        } else if !name.as_bytes().starts_with(b"#") || path.exists() {
            self.gather(ChangeKind::Chmod, &path, is_folder);
        }
        Vec::new()
    }

    /// Returns whether the path is new to this watcher.
    fn arrived(&mut self, path: &Path, is_folder: bool, origin: Option<Origin>) -> bool {
        match origin {
            Some(Origin::Reported(index))
                if self.reports(path, is_folder) || self.gathered[index].path == self.target =>
            {
                let change = &mut self.gathered[index];
                change.kind = ChangeKind::Rename;
                change.old_path = Some(std::mem::replace(&mut change.path, path.to_owned()));
                self.repeats.remove(path);
            }
            Some(Origin::Draft) => drop(self.gather(ChangeKind::Write, path, is_folder)),
            _ => {
                self.appeared(path, is_folder);
                return true;
            }
        }
        false
    }

    /// A file that appears with content was also written, though no event may say so.
    fn appeared(&mut self, path: &Path, is_folder: bool) {
        if self.gather(ChangeKind::Create, path, is_folder)
            && path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
        {
            self.gather(ChangeKind::Write, path, is_folder);
        }
    }

    fn reports(&self, path: &Path, is_folder: bool) -> bool {
        !path.file_name().is_some_and(draft::is_passing_name)
            && self.level(path, is_folder).is_some_and(|level| {
                level == 0 || self.include.is_empty() || self.include.covers(path, is_folder)
            })
    }

    /// Returns whether the change is reported, and not a repeat.
    fn gather(&mut self, kind: ChangeKind, path: &Path, is_folder: bool) -> bool {
        if !self.reports(path, is_folder) {
            return false;
        }
        if self.gathered.len() == MAX_EVENTS {
            self.flush();
        }
        let repeats = self.repeats.entry(path.to_owned()).or_default();
        match kind {
            ChangeKind::Remove => repeats.clear(),
            _ if repeats.contains(&kind) => return false,
            _ => repeats.push(kind),
        }
        let (path, time) = (path.to_owned(), Timestamp::now());
        self.gathered.push(Change { kind, path, old_path: None, is_folder, time });
        self.due.get_or_insert_with(|| Instant::now() + self.debounce);
        true
    }

    pub fn flush(&mut self) {
        (self.repeats, self.moved, self.due) = Default::default();
        let gathered = std::mem::take(&mut self.gathered);
        let events: Vec<_> = gathered.into_iter().map(|change| self.describe(&change)).collect();
        self.log.send_modify(|log| events.into_iter().for_each(|event| log.push(event)));
    }

    fn describe(&self, change: &Change) -> FileEvent {
        let below = |path: &Path| path.strip_prefix(&self.target).unwrap_or(path).to_owned();
        let named =
            |path: &Path| self.named.join(below(path)).components().as_path().display().to_string();
        let relative = match change.path == self.target {
            true => self.named.file_name().unwrap_or_default().into(),
            false => below(&change.path),
        };
        let metadata = change.path.symlink_metadata().ok();
        let metadata = metadata.as_ref().filter(|_| change.kind != ChangeKind::Remove);
        FileEvent {
            seq: 0,
            kind: change.kind,
            path: named(&change.path),
            relative_path: relative.display().to_string(),
            old_path: change.old_path.as_deref().map(named),
            is_dir: change.is_folder,
            timestamp: change.time.as_duration().as_secs_f64(),
            mtime: metadata.map(|file| file.mtime() as f64 + file.mtime_nsec() as f64 / 1e9),
            size: metadata.map(Metadata::len),
            inode: metadata.map(MetadataExt::ino),
        }
    }
}

fn too_many() -> Failure {
    let cause = format!("A watcher covers at most {MAX_FOLDERS} folders. Exclude some");
    Failure::new(FileErrorType::IoError, cause)
}
