//! Checkpoints: the owner's side. See `docs/undo.md`.
//!
//! The guest's tracker decides when one is due and sends what changed. Here it is hashed, kept and
//! recorded, and what an undo must restore is worked out from the store alone.

mod access;
mod channel;
pub mod draft;
mod edits;
mod intake;
mod journal;
mod loans;
mod notes;
pub mod own_steps;
mod patch;
mod plan;
mod renames;
mod report;
mod session;
mod thin;
mod undo;

use std::{
    io,
    os::unix::fs::symlink,
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use belljar_protocol::{
    Error, WORKSPACE,
    checkpoint::Progress,
    lock,
    tracker::{MAX_TITLE, TrackerConfig},
    wire::Body,
};
use belljar_store::SandboxRecord;
use hyper::client::conn::http2::SendRequest;
use tokio::{sync::watch, task::spawn_blocking, time::sleep};

pub use self::{
    access::{Timeline, Workspace},
    draft::Unapplied,
    patch::{BoundedPatch, PatchStyle},
    undo::{create, undo},
};
use self::{journal::History, session::Session};
use crate::{Manager, guard::Guard, resolve::Resolved, settings::CheckpointSettings};

/// How long after a commit it is synced to the disk.
const SYNC_DELAY: Duration = Duration::from_secs(1);

struct Setup {
    /// The history's.
    folder: PathBuf,
    loans: PathBuf,
    sandbox: String,
    /// When it started.
    began: jiff::Timestamp,
    /// The host folder that is the workspace.
    project: Option<PathBuf>,
    is_draft: bool,
    /// The sandbox's own patterns, besides those in the settings.
    exclude: Vec<String>,
    settings: CheckpointSettings,
    keep_free: u64,
    guard: Arc<Guard>,
}

impl Setup {
    /// A guest's text, as it may be stored.
    fn title(&self, text: &str) -> String {
        let stored = self.guard.recorder.storable(&&text[..text.floor_char_boundary(MAX_TITLE)]);
        serde_json::from_str::<String>(&stored).unwrap_or_default().chars().take(400).collect()
    }
}

/// The checkpoints of one running sandbox.
pub struct Checkpoints {
    setup: Arc<Setup>,
    guest: SendRequest<Body>,
    /// Opened on first use.
    session: Mutex<Option<Session>>,
    /// One undo at a time.
    turn: tokio::sync::Mutex<()>,
    progress: watch::Sender<Option<Progress>>,
    is_tended: AtomicBool,
}

/// Keeps the workspace's lock from other processes and sandboxes.
struct Hold(Arc<Checkpoints>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.session().iter_mut().for_each(|session| session.history.release());
    }
}

impl Manager {
    pub(crate) fn tracker_config(&self, record: &SandboxRecord) -> Option<TrackerConfig> {
        let settings = &self.settings().checkpoints;
        let exclude =
            [&settings.exclude[..], &record.spec.exclude, &self.cache_patterns(record)].concat();
        settings.enabled.then_some(TrackerConfig { exclude, max_size: settings.max_size.0 })
    }

    pub(crate) fn start_checkpoints(
        &self,
        record: &SandboxRecord,
        resolved: &Resolved,
        hidden: &[String],
        guard: &Arc<Guard>,
        guest: &SendRequest<Body>,
    ) -> Option<Arc<Checkpoints>> {
        let setup = Setup {
            settings: Some(&self.settings().checkpoints)
                .filter(|settings| settings.enabled)?
                .clone(),
            folder: self.history_folder(record),
            loans: self.home().state().join("watchers"),
            sandbox: record.id.clone(),
            began: jiff::Timestamp::now(),
            project: record.spec.mounted().cloned(),
            is_draft: record.spec.draft,
            exclude: left_out(&record.spec.exclude, resolved, hidden),
            keep_free: self.settings().budget.keep_free_disk.0,
            guard: guard.clone(),
        };
        let checkpoints = Arc::new(Checkpoints {
            setup: Arc::new(setup),
            guest: guest.clone(),
            session: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            progress: watch::Sender::default(),
            is_tended: AtomicBool::new(false),
        });
        channel::serve(&checkpoints);
        Some(checkpoints)
    }
}

impl Checkpoints {
    /// `Some` while the sandbox's first checkpoint is being taken, if that is large.
    pub fn progress(&self) -> watch::Receiver<Option<Progress>> {
        self.progress.subscribe()
    }

    async fn hold(self: &Arc<Self>) -> io::Result<Hold> {
        let this = self.clone();
        spawn_blocking(move || this.hold_now()).await?
    }

    fn hold_now(self: Arc<Self>) -> io::Result<Hold> {
        match &mut *self.session() {
            Some(session) => session.history.hold()?,
            none => {
                *none = Some(Session::new(History::open(&self.setup.folder)?, self.setup.clone()));
                if let Some(project) = &self.setup.project {
                    symlink(project, self.setup.folder.join(access::ORIGIN)).ok();
                }
            }
        }
        Ok(Hold(self))
    }

    /// Does `work` off the event threads, with the workspace's lock.
    async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Session) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let this = self.clone();
        let done = spawn_blocking(move || {
            let hold = this.hold_now()?;
            work(hold.0.session().as_mut().expect("a hold opens it"))
        });
        done.await?
    }

    /// Syncs and thins the store, well after the action that waited for the commit.
    fn tend_soon(self: &Arc<Self>) {
        if self.is_tended.swap(true, Ordering::AcqRel) {
            return;
        }
        let weak = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(SYNC_DELAY).await;
            // The sandbox may have been deleted, and its history with it.
            let Some(this) = weak.upgrade().filter(|this| !this.guest.is_closed()) else { return };
            this.thin_if_due().await;
            this.is_tended.store(false, Ordering::Release);
            let sync = move || {
                let unsynced = this.session().as_ref().map(|session| session.history.unsynced());
                unsynced.map(|unsynced| unsynced?.sync())
            };
            if let Ok(Some(Err(error))) = spawn_blocking(sync).await
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!("checkpoints cannot be synced to the disk: {error}");
            }
        });
    }

    async fn thin_if_due(self: &Arc<Self>) {
        let budget = self.setup.settings.budget.0;
        let may_be_due = |session: MutexGuard<'_, Option<Session>>| {
            session.as_ref().is_some_and(|session| thin::is_due(&session.history, budget))
        };
        // During an undo, the trees that it is made of are in no record.
        let (true, Ok(_turn)) =
            (self.session.try_lock().is_ok_and(may_be_due), self.turn.try_lock())
        else {
            return;
        };
        let thinned = self.with(move |session| {
            let own = [session.base, session.vetted];
            let may = !session.is_taking() && thin::is_due(&session.history, budget);
            if may { thin::thin(&mut session.history, budget, &own, false) } else { Ok(()) }
        });
        if let Err(error) = thinned.await {
            tracing::warn!("checkpoints cannot be thinned out: {error}");
        }
    }

    fn session(&self) -> MutexGuard<'_, Option<Session>> {
        lock(&self.session)
    }
}

/// `own`, and patterns for what lies under a mount. A sandbox that is started for an undo has neither
/// the policy nor the mounts of the last one, and must still keep away from those paths.
fn left_out(own: &[String], resolved: &Resolved, hidden: &[String]) -> Vec<String> {
    let inside = resolved
        .targets()
        .filter_map(|path| path.as_str().strip_prefix(WORKSPACE)?.strip_prefix('/'));
    let hidden = hidden.iter().map(|glob| glob.trim_start_matches("./").to_owned());
    let mut patterns = own.to_vec();
    for pattern in inside.map(literal_pattern).chain(hidden) {
        let anchored = format!("/{}", pattern.trim_end_matches('/'));
        if !patterns.contains(&anchored) {
            patterns.push(anchored);
        }
    }
    patterns
}

/// Matches `path` and nothing else, in the syntax of `.gitignore`.
pub(crate) fn literal_pattern(path: &str) -> String {
    let escaped = |c: char| r"\*?[]{} ".contains(c).then_some('\\').into_iter().chain([c]);
    path.chars().flat_map(escaped).collect()
}

fn failed(error: io::Error) -> Error {
    Error::failed(format_args!("checkpoints: {error}"))
}
