//! A file beside the database that names the last event known to be on the disk. It shows a log
//! whose tail was cut, and its changes wake followers in every process. Changes to the journal
//! would not do: they come before the commit can be read.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
};

use belljar_protocol::lock;
use belljar_store::{Link, Store};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::sync::watch;

pub struct HeadFile {
    pub path: PathBuf,
    /// One inotify instance serves the whole process, as a user has few.
    changes: Mutex<Option<watch::Receiver<()>>>,
}

impl HeadFile {
    pub fn new(state: &Path) -> Self {
        Self { path: state.join("log-head"), changes: Mutex::default() }
    }

    pub fn read(&self) -> io::Result<Option<Link>> {
        self.locked().map(|(_, link)| link)
    }

    /// A head that is no longer in the log stays, as the evidence of that.
    pub fn advance(&self, store: &Store, synced: Link) -> io::Result<()> {
        let (file, noted) = self.locked()?;
        let head = match noted {
            Some(noted) if noted.seq >= synced.seq => noted,
            Some(noted) if !store.has_link(noted).map_err(io::Error::other)? => noted,
            _ => synced,
        };
        // Of one width, so that a single write replaces it.
        file.write_all_at(format!("{:85}\n", head.to_string()).as_bytes(), 0)
    }

    /// Changes whenever any process has synced further events.
    pub fn watch(&self) -> io::Result<watch::Receiver<()>> {
        let mut changes = lock(&self.changes);
        if let Some(changes) = &*changes {
            return Ok(changes.clone());
        }
        self.locked()?;
        let notices = inotify::init(CreateFlags::CLOEXEC)?;
        inotify::add_watch(&notices, &self.path, WatchFlags::MODIFY)?;
        let (sender, receiver) = watch::channel(());
        let path = self.path.clone();
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while rustix::io::retry_on_intr(|| rustix::io::read(&notices, &mut buffer)).is_ok() {
                // If the file was removed, the watch went with it.
                _ = open(&path);
                _ = inotify::add_watch(&notices, &path, WatchFlags::MODIFY);
                sender.send_replace(());
            }
        });
        Ok(changes.insert(receiver).clone())
    }

    /// The file is not synced, so a power cut may leave it empty.
    fn locked(&self) -> io::Result<(File, Option<Link>)> {
        let mut file = open(&self.path)?;
        file.lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok((file, String::from_utf8_lossy(&bytes).parse().ok()))
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}
