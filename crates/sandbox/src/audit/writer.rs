//! Appends events at once, and brings them to the disk on a thread of its own.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use belljar_protocol::Result;
use belljar_store::{NewEvent, Store};

/// Events that follow each other within this time share one sync.
const GATHER: Duration = Duration::from_millis(20);

pub struct Writer {
    store: Arc<Store>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queued: Vec<NewEvent>,
    unsynced: bool,
    syncing: bool,
}

impl Writer {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, state: Mutex::default() })
    }

    pub fn write(self: &Arc<Self>, event: NewEvent) -> Result<u64> {
        let mut state = self.state();
        state.queued.push(event);
        let written = self.store.append(&state.queued);
        state.queued.pop();
        let seq = written?.seq;
        state.queued.clear();
        self.sync_soon(&mut state);
        Ok(seq)
    }

    pub fn queue(self: &Arc<Self>, event: NewEvent) {
        let mut state = self.state();
        state.queued.push(event);
        self.sync_soon(&mut state);
    }

    /// Writes what is queued and waits for the disk.
    pub fn flush(&self) {
        let mut state = self.state();
        if !state.queued.is_empty() {
            match self.store.append(&state.queued) {
                Ok(_) => state.queued.clear(),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        let unsynced = mem::take(&mut state.unsynced);
        drop(state);
        if unsynced && let Err(error) = self.store.sync() {
            tracing::warn!("{error}");
        }
    }

    fn sync_soon(self: &Arc<Self>, state: &mut State) {
        state.unsynced = true;
        if !mem::replace(&mut state.syncing, true) {
            let writer = self.clone();
            thread::spawn(move || {
                thread::sleep(GATHER);
                writer.state().syncing = false;
                writer.flush();
            });
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
