//! One process at a time holds a conversation, by the lock of its file.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use belljar_protocol::{Code, Error, Result, conversation::Status};
use belljar_store::ConversationRecord;
use tokio::{
    sync::{OwnedMutexGuard, watch},
    time::{sleep, timeout},
};

use super::{Conversations, blocking, history, live::Live, lock};

/// Whoever only looks whether a conversation is held has its lock for a moment.
const TRIES: usize = 20;
const RETRY: Duration = Duration::from_millis(1);

impl Conversations {
    /// The conversation, which this process holds from now on, and its gate.
    pub(super) async fn enter(&self, id: &str) -> Result<(Arc<Live>, OwnedMutexGuard<()>)> {
        loop {
            let live = self.hold(id).await?;
            let gate = live.gate.clone().lock_owned().await;
            if !live.state().released {
                return Ok((live, gate));
            }
        }
    }

    async fn hold(&self, id: &str) -> Result<Arc<Live>> {
        if let Some(live) = self.held(id) {
            return Ok(live);
        }
        let _alone = self.shared.loading.lock().await;
        if let Some(live) = self.held(id) {
            return Ok(live);
        }
        let lock = self.take_lock(&self.record(id)?.info.id).await?;
        // Its last holder may have changed it until now.
        let (manager, record) = (self.manager.clone(), self.record(id)?);
        let read = move || Ok((history::read(manager.store(), &record)?, record));
        let (entries, record) = blocking(read).await?;
        self.keep(record, entries.into_iter().map(|(_, entry)| entry).collect(), lock)
    }

    pub(super) fn held(&self, id: &str) -> Option<Arc<Live>> {
        lock(&self.shared.held).get(id).cloned()
    }

    pub(super) fn keep(
        &self,
        record: ConversationRecord,
        history: history::History,
        file: File,
    ) -> Result<Arc<Live>> {
        let signals = self.signals(&record.info.id);
        let live = Live::new(&self.manager, record, history, signals, file)?;
        lock(&self.shared.held).insert(live.id.clone(), live.clone());
        tokio::spawn(self.clone().release_when_idle(live.id.clone(), live.working.subscribe()));
        Ok(live)
    }

    /// The caller has its gate.
    pub(super) fn release(&self, live: &Live) {
        live.state().released = true;
        live.swap_driver(None);
        lock(&self.shared.held).remove(&live.id);
    }

    /// So that its memory, its agent's process and a run's sandbox do not stay for ever.
    async fn release_when_idle(self, id: String, mut working: watch::Receiver<bool>) {
        let limit = self.manager.settings().sandbox.idle_timeout.0;
        while !limit.is_zero() && working.wait_for(|working| !working).await.is_ok() {
            match timeout(limit, working.changed()).await {
                Ok(Ok(())) => continue,
                Ok(Err(_deleted)) => return,
                Err(_elapsed) => {}
            }
            let Some(live) = self.held(&id) else { return };
            let _gate = live.gate.lock().await;
            if !*live.working.borrow() {
                let record = live.state().record.clone();
                if record.run.is_some() {
                    self.manager.finish(&record.info.sandbox).await;
                }
                return self.release(&live);
            }
        }
    }

    /// Whether its turn was cut off by the end of the process that held it.
    pub(super) fn is_abandoned(&self, record: &ConversationRecord) -> bool {
        let id = &record.info.id;
        record.info.status == Status::Running
            && self.held(id).is_none()
            && matches!(self.manager.machine_that_made(&record.info.sandbox), Ok(None))
            && self.lock_file(id).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    /// `id` must come from a record, never straight from a caller.
    pub(super) async fn take_lock(&self, id: &str) -> Result<File> {
        let failed =
            |error| Error::unavailable(format_args!("cannot lock conversation {id}: {error}"));
        let file = self.lock_file(id).map_err(failed)?;
        for _ in 0..TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => sleep(RETRY).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        Err(Error::new(Code::Conflict, format_args!("another process holds conversation {id}")))
    }

    pub(super) fn lock_path(&self, id: &str) -> PathBuf {
        self.folder().join(id)
    }

    fn lock_file(&self, id: &str) -> io::Result<File> {
        fs::create_dir_all(self.folder())?;
        File::options().append(true).create(true).open(self.lock_path(id))
    }

    fn folder(&self) -> PathBuf {
        self.manager.home().state().join("conversations")
    }
}
