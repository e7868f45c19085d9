//! Appends events at once. All that waits for the disk happens on threads of its own.

use std::{
    mem,
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, Once, OnceLock, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, Thread},
    time::Duration,
};

use belljar_protocol::{Error, Result, lock};
use belljar_store::{Limits, Link, NewEvent, Store};

use super::{head::HeadFile, recorder::Secret};
use crate::{Home, Manager, settings::LogSettings};

/// Events that follow each other within this time share one sync.
const GATHER: Duration = Duration::from_millis(50);
/// While the log cannot be written, this many results wait for it.
const MAX_QUEUED: usize = 10_000;
/// The size at which the journal is emptied while events flow.
const BUSY_JOURNAL: u64 = 8 << 20;
/// And when a process ends. The next one to open the database reads all of it.
const IDLE_JOURNAL: u64 = 512 << 10;

pub struct Log {
    pub(super) store: Arc<Store>,
    pub(super) settings: LogSettings,
    pub(super) folder: PathBuf,
    pub(super) head: HeadFile,
    pub(super) secrets: RwLock<Vec<Secret>>,
    pub(super) exporter: Once,
    state: Mutex<State>,
    syncer: OnceLock<Thread>,
    /// Held throughout a sync, so that a process cannot end in the middle of one.
    syncing: Mutex<()>,
    tidying: AtomicBool,
}

#[derive(Default)]
struct State {
    queued: Vec<NewEvent>,
    /// The last event that was written but not synced.
    unsynced: Option<Link>,
    sync_is_due: bool,
    /// That the log cannot be written was said, and nothing was written since.
    warned: bool,
    /// Why the last sync failed. Nothing is recorded until one succeeds.
    sync_failure: Option<Error>,
}

impl Log {
    pub fn new(store: Arc<Store>, home: &Home, settings: &LogSettings) -> Arc<Self> {
        Arc::new(Self {
            store,
            settings: settings.clone(),
            folder: home.state().into(),
            head: HeadFile::new(home.state()),
            secrets: RwLock::default(),
            exporter: Once::new(),
            state: Mutex::default(),
            syncer: OnceLock::new(),
            syncing: Mutex::default(),
            tidying: AtomicBool::new(false),
        })
    }

    /// What is queued goes first, in the same transaction.
    pub(super) fn write(self: &Arc<Self>, event: NewEvent) -> Result<u64> {
        let mut state = self.state();
        self.sync_soon(&mut state);
        if let Some(failure) = &state.sync_failure {
            return Err(failure.clone());
        }
        state.queued.push(event);
        self.append(&mut state).inspect_err(|_| drop(state.queued.pop()))
    }

    pub(super) fn queue(self: &Arc<Self>, event: NewEvent) {
        let mut state = self.state();
        self.sync_soon(&mut state);
        if state.queued.len() >= MAX_QUEUED && self.append(&mut state).is_err() {
            return;
        }
        state.queued.push(event);
    }

    /// For events that `write` appends by itself. It returns the last one's link, if there was one.
    pub fn write_with(
        self: &Arc<Self>,
        write: impl FnOnce(&Store) -> Result<Option<Link>>,
    ) -> Result<()> {
        let mut state = self.state();
        if let Some(last) = write(&self.store)? {
            state.unsynced = Some(last);
            self.sync_soon(&mut state);
        }
        Ok(())
    }

    pub fn write_queued(&self) {
        let mut state = self.state();
        if !state.queued.is_empty()
            && let Err(error) = self.append(&mut state)
            && !mem::replace(&mut state.warned, true)
        {
            tracing::warn!("the audit log cannot be written: {error}");
        }
    }

    /// Starts what keeps the log within its bounds and copies it out, unless that is running.
    pub fn tend(self: &Arc<Self>) {
        self.start_export();
        if self.is_untidy(BUSY_JOURNAL) && !self.tidying.swap(true, Ordering::AcqRel) {
            let log = self.clone();
            thread::spawn(move || {
                log.tidy(usize::MAX);
                log.tidying.store(false, Ordering::Release);
            });
        }
    }

    /// Applies the limits exactly. Returns the bytes that this frees, or would.
    pub fn collect(&self, dry_run: bool) -> Result<u64> {
        if dry_run {
            return self.store.excess(self.limits());
        }
        self.store.checkpoint()?;
        let mut trimmed = false;
        while self.store.trim(self.limits())? {
            trimmed = true;
            self.store.checkpoint()?;
        }
        Ok(if trimmed { self.store.shrink()? } else { 0 })
    }

    fn append(&self, state: &mut State) -> Result<u64> {
        let last = self.store.append(&state.queued)?;
        state.queued.clear();
        (state.unsynced, state.warned) = (Some(last), false);
        Ok(last.seq)
    }

    fn sync_soon(self: &Arc<Self>, state: &mut State) {
        if mem::replace(&mut state.sync_is_due, true) {
            return;
        }
        let start = || {
            let log = self.clone();
            let syncer = thread::spawn(move || {
                loop {
                    thread::park();
                    thread::sleep(GATHER);
                    log.state().sync_is_due = false;
                    log.sync();
                    log.tend();
                }
            });
            syncer.thread().clone()
        };
        self.syncer.get_or_init(start).unpark();
    }

    fn sync(&self) {
        let _alone = lock(&self.syncing);
        self.write_queued();
        let Some(last) = self.state().unsynced.take() else { return };
        let failure = self.store.sync().err();
        if failure.is_none()
            && let Err(error) = self.head.advance(&self.store, last)
        {
            tracing::warn!("cannot note the audit log's head: {error}");
        }
        let mut state = self.state();
        if failure.is_some() {
            state.unsynced.get_or_insert(last);
        }
        state.sync_failure = failure;
    }

    fn is_untidy(&self, journal_limit: u64) -> bool {
        self.store.journal_size() > journal_limit
            || self.store.exceeds(self.limits()).unwrap_or(false)
    }

    fn tidy(&self, steps: usize) {
        let work = || {
            if self.store.exceeds(self.limits())? {
                for _ in 0..steps {
                    if !self.store.trim(self.limits())? {
                        break;
                    }
                    if self.store.journal_size() > BUSY_JOURNAL {
                        self.store.checkpoint()?;
                    }
                }
            }
            if self.store.journal_size() > IDLE_JOURNAL { self.store.checkpoint() } else { Ok(()) }
        };
        if let Err(error) = work() {
            tracing::warn!("cannot keep the audit log within its bounds: {error}");
        }
    }

    fn limits(&self) -> Limits {
        Limits {
            bytes: Some(self.settings.max_size.0).filter(|bytes| *bytes > 0),
            age: Some(self.settings.max_age.0).filter(|age| !age.is_zero()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Manager {
    /// To be called before the process exits. It waits for one sync if anything was recorded, and
    /// now and then for a bounded share of the upkeep, which short processes would never reach.
    /// Returns whether events were recorded that the collector has not got yet.
    pub fn close_log(&self) -> bool {
        let log = &self.0.log;
        if log.syncer.get().is_none() {
            return false;
        }
        log.sync();
        if log.is_untidy(IDLE_JOURNAL) {
            log.tidy(1);
        }
        log.export_is_behind()
    }
}
