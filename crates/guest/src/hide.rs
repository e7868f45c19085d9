//! The workspace paths that a policy hides, each under a mount.
//!
//! Editors save by replacing a file, and the kernel then drops the mount on it. So a thread that
//! keeps the right to mount watches the folders concerned, and covers what appears in them.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs, io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    thread,
};

use belljar_linux::jail;
use belljar_protocol::places;
use globset::{GlobBuilder, GlobMatcher};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

struct Pattern {
    glob: GlobMatcher,
    /// The part before any wildcard.
    start: PathBuf,
    /// The most components of a match.
    depth: usize,
}

struct Hider {
    patterns: Vec<Pattern>,
    inotify: OwnedFd,
}

/// Call it while the guest can still mount.
pub fn start(patterns: &[String]) -> io::Result<()> {
    if patterns.is_empty() {
        return Ok(());
    }
    let patterns =
        patterns.iter().map(|pattern| Pattern::new(pattern)).collect::<io::Result<_>>()?;
    let hider = Hider { patterns, inotify: inotify::init(CreateFlags::CLOEXEC)? };
    let watched = hider.cover_all()?;
    thread::Builder::new().spawn(move || {
        let Err(error) = hider.follow(watched);
        eprintln!("ending the sandbox, as a path can no longer be hidden: {error}");
        std::process::exit(1);
    })?;
    Ok(())
}

impl Pattern {
    fn new(text: &str) -> io::Result<Self> {
        let text = text.trim_start_matches("./").trim_end_matches('/');
        let glob =
            GlobBuilder::new(text).literal_separator(true).build().map_err(io::Error::other)?;
        Ok(Self {
            glob: glob.compile_matcher(),
            start: text
                .split('/')
                .take_while(|part| !part.contains(['*', '?', '[', '{', '\\']))
                .collect(),
            depth: if text.contains("**") { usize::MAX } else { text.split('/').count() },
        })
    }

    /// What matches now, relative to the workspace.
    fn matches(&self) -> Vec<PathBuf> {
        let (mut found, mut pending) = (Vec::new(), vec![self.start.clone()]);
        while let Some(relative) = pending.pop() {
            let (path, depth) =
                (Path::new(places::workspace()).join(&relative), relative.components().count());
            if depth > 0 && self.glob.is_match(&relative) {
                found.push(relative);
            } else if depth < self.depth && !path.is_symlink() {
                let entries = fs::read_dir(path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| relative.join(entry.file_name())));
            }
        }
        found
    }
}

impl Hider {
    /// Returns the watched folders by their watch.
    fn cover_all(&self) -> io::Result<HashMap<i32, PathBuf>> {
        let (workspace, mut watched) = (Path::new(places::workspace()), HashMap::new());
        let mut watch = |folders: &mut dyn Iterator<Item = &Path>| {
            for folder in folders {
                let flags = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
                if let Ok(watch) = inotify::add_watch(&self.inotify, workspace.join(folder), flags)
                {
                    watched.insert(watch, folder.to_owned());
                }
            }
        };
        for pattern in &self.patterns {
            watch(&mut pattern.start.ancestors());
            for relative in pattern.matches() {
                watch(&mut relative.parent().into_iter());
                // A link is left alone, and what it leads to in the workspace is covered.
                let real = workspace.join(relative).canonicalize().ok();
                let inside = real.filter(|real| real.starts_with(workspace) && real != workspace);
                match inside.map(|real| jail::hide(workspace, &real)) {
                    Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
        }
        Ok(watched)
    }

    fn follow(&self, mut watched: HashMap<i32, PathBuf>) -> io::Result<std::convert::Infallible> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let event = match events.next() {
                Err(rustix::io::Errno::INTR) => continue,
                event => event?,
            };
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let concerns = |path: PathBuf| {
                self.patterns
                    .iter()
                    .any(|pattern| pattern.glob.is_match(&path) || pattern.start.starts_with(&path))
            };
            let appeared =
                watched.get(&event.wd()).zip(name).map(|(folder, name)| folder.join(name));
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || appeared.is_some_and(concerns)
            {
                watched = self.cover_all()?;
            }
        }
    }
}
