//! The guest's one inotify instance (they are a quota per user), shared by all its watchers.

use std::{
    collections::HashMap,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Instant,
};

use belljar_protocol::{Error, file::FileErrorType};
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags},
    io::Errno,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::Mutex,
};

use super::subject::Subject;
use crate::{
    files::{
        blocking,
        failure::{Failure, Result},
    },
    pty::register,
};

/// Watchers and waits together.
const MAX_SUBJECTS: usize = 1024;
/// After this many events, others get a turn at the tracker.
const EVENTS_PER_TURN: usize = 4096;

#[derive(Clone)]
pub struct Tracker(Arc<Mutex<Subjects>>);

pub struct Subjects {
    inotify: OwnedFd,
    by_id: HashMap<String, Subject>,
}

impl Tracker {
    pub fn start() -> Result<Self> {
        let inotify = match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            Err(Errno::MFILE) => {
                let cause = "The machine has no inotify instance left. Raise \
                             fs.inotify.max_user_instances";
                return Err(Failure::new(FileErrorType::IoError, cause));
            }
            inotify => inotify?,
        };
        let events = register(inotify.try_clone()?, Interest::READABLE)?;
        let tracker = Self(Arc::new(Mutex::new(Subjects { inotify, by_id: HashMap::new() })));
        tokio::task::spawn_local(tracker.clone().pump(events));
        Ok(tracker)
    }

    /// Runs `work` on the blocking pool, since it may walk a tree.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Subjects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut subjects = self.0.clone().lock_owned().await;
        blocking(move || work(&mut subjects)).await
    }

    async fn pump(self, events: AsyncFd<OwnedFd>) {
        let mut due: Option<Instant> = None;
        loop {
            let timer = async move {
                match due {
                    Some(due) => tokio::time::sleep_until(due.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                // Cleared before reading, so an event that comes meanwhile sets it again.
                Ok(mut ready) = events.readable() => ready.clear_ready(),
                () = timer => {}
            }
            due = self.with(|subjects| Ok(subjects.step())).await.unwrap_or_default();
        }
    }
}

impl Subjects {
    pub fn add(&mut self, id: String, mut subject: Subject) -> Result<&mut Subject> {
        if self.by_id.len() == MAX_SUBJECTS {
            let message = format!("{MAX_SUBJECTS} watchers and waits are open already");
            return Err(Error::refused(message).into());
        }
        if let Err(failure) = subject.start(self.inotify.as_fd()) {
            self.release(subject.folders.into_keys());
            return Err(failure);
        }
        Ok(self.by_id.entry(id).or_insert(subject))
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(subject) = self.by_id.remove(id) {
            self.release(subject.folders.into_keys());
        }
    }

    fn release(&self, descriptors: impl IntoIterator<Item = i32>) {
        for descriptor in descriptors {
            if !self.by_id.values().any(|subject| subject.folders.contains_key(&descriptor)) {
                // It fails if the folder is gone, and the watch with it.
                let _ = inotify::remove_watch(&self.inotify, descriptor);
            }
        }
    }

    /// Reads events and publishes those that are due. Returns when to be called again.
    fn step(&mut self) -> Option<Instant> {
        let inotify = self.inotify.as_fd();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let (mut count, mut unneeded) = (0, Vec::new());
        while (count < EVENTS_PER_TURN || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            count += 1;
            for subject in self.by_id.values_mut() {
                if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                    unneeded.extend(subject.folders.keys());
                    subject.recover(inotify);
                } else {
                    unneeded.extend(subject.take(inotify, &event));
                }
            }
        }
        // Only now, as a folder that moved within a tree is needed again by the next event.
        self.release(unneeded);

        let now = Instant::now();
        for subject in self.by_id.values_mut() {
            if subject.due.is_some_and(|due| due <= now) {
                subject.flush();
            }
        }
        let unread = (count >= EVENTS_PER_TURN).then_some(now);
        self.by_id.values().filter_map(|subject| subject.due).chain(unread).min()
    }
}
