//! Takes a checkpoint before and after every step, and restores files. See `docs/undo.md`.
//!
//! The tracker knows stamps and the owner knows contents. When nothing has changed, the owner is not
//! asked.

mod census;
mod downloads;
mod draft;
mod driver;
mod index;
mod kin;
mod left_out;
mod lift;
mod place;
mod read;
mod restore;
mod scan;
mod steps;
mod watch;
mod workspace;

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use belljar_protocol::wrapper::Wrapper;
use belljar_protocol::{
    Error, Reply, Result, Serves,
    control::GuestConfig,
    draft::GetTimes,
    guard::{Process, Report},
    lock, places,
    tracker::{MAX_TITLE, Restore, Settle, TrackerChannel, TrackerConfig},
    wire::{self, Body},
};
use http::Response;
use rustix::process::Pid;
use tokio::{
    sync::{
        mpsc::{self, UnboundedReceiver, UnboundedSender},
        oneshot, watch as signal,
    },
    task::{spawn_blocking, spawn_local},
};

use self::{
    census::Census,
    driver::{Driver, Request},
    kin::Kin,
    place::Place,
    watch::Dirty,
    workspace::Workspace,
};
pub use self::{
    draft::LAYERS,
    lift::{lift, lift_in},
    steps::Kind,
};
use crate::{git_guard::GitGuard, process_tree, routes::Routes, service::Service};

/// A command that ends sooner is ended by the next one's start, which spares one look.
const BRIEF: Duration = Duration::from_millis(5);

const MAX_LINKED: usize = 10_000;

pub struct Tracker {
    requests: UnboundedSender<Request>,
    /// Until the owner opens the channel. Requests queue meanwhile.
    unopened: Cell<Option<Box<Unopened>>>,
    /// The workspace is a host folder, which others change too.
    shared: bool,
    kin: RefCell<Kin>,
    /// What the gate has seen get another name.
    linked: RefCell<Dirty>,
    last_number: Cell<u64>,
    /// Ended steps whose changes are not read yet.
    pending: signal::Sender<usize>,
}

struct Unopened {
    config: TrackerConfig,
    place: Place,
    census: Census,
    requests: UnboundedReceiver<Request>,
    git_guard: Option<Arc<GitGuard>>,
    notices: UnboundedSender<Report>,
}

/// A step that is about to begin.
#[derive(Clone)]
pub struct Plan {
    pub kind: Kind,
    action: Option<u64>,
    pub title: String,
}

impl Plan {
    pub fn new(kind: Kind, action: Option<u64>, title: &str) -> Self {
        Self { kind, action, title: title[..title.floor_char_boundary(MAX_TITLE)].into() }
    }
}

/// Ends when it is dropped.
pub struct Step {
    tracker: Rc<Tracker>,
    number: u64,
}

impl Drop for Step {
    fn drop(&mut self) {
        let pending = self.tracker.shared.then(|| Pending::new(&self.tracker.pending));
        _ = self.tracker.requests.send(Request::End(self.number, pending));
    }
}

pub struct Pending(signal::Sender<usize>);

impl Pending {
    fn new(count: &signal::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count.clone())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Service for Tracker {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        let unsaved = |error: io::Error| {
            Error::refused(format_args!(
                "the workspace as it is cannot be saved: {}. Free some space or move large paths \
                 away, leave them out with checkpoints.exclude, or raise checkpoints.max_size.",
                error.to_string().trim_end_matches('.')
            ))
        };
        routes.streaming(&self, async |tracker, TrackerChannel {}, input| tracker.open(input));
        routes.json(&self, async move |tracker, settle: Settle| {
            tracker.ask(|done| Request::Settle(settle, done)).await.map(Reply::ok).map_err(unsaved)
        });
        routes.json(&self, async |_, wanted: GetTimes| {
            let times =
                spawn_blocking(move || draft::times(&wanted)).await.map_err(Error::failed)?;
            times.map(Reply::ok).map_err(Error::failed)
        });
        routes.streaming(&self, async |tracker, restore: Restore, edits| {
            let restored = tracker.ask(|done| Request::Restore(restore, edits, done)).await;
            Ok(wire::json_response(&Reply::ok(restored.map_err(Error::failed)?)))
        });
    }
}

impl Tracker {
    /// `None` if checkpoints are off.
    pub fn new(
        guest: &GuestConfig,
        git_guard: Option<Arc<GitGuard>>,
        notices: UnboundedSender<Report>,
    ) -> io::Result<Option<Rc<Self>>> {
        let Some(config) = guest.tracker.clone() else { return Ok(None) };
        let (sender, requests) = mpsc::unbounded_channel();
        let (place, census) = (Place::open(&config.exclude)?, Census::new()?);
        Ok(Some(Rc::new(Self {
            requests: sender,
            unopened: Some(Box::new(Unopened {
                config,
                place,
                census,
                requests,
                git_guard,
                notices,
            }))
            .into(),
            shared: guest.host_folders.iter().any(|folder| folder.as_str() == places::workspace()),
            kin: RefCell::default(),
            linked: RefCell::default(),
            last_number: Cell::new(0),
            pending: signal::Sender::new(0),
        })))
    }

    fn open(self: &Rc<Self>, answers: Body) -> Result<Response<Body>> {
        let unopened =
            self.unopened.take().ok_or_else(|| Error::refused("the channel opens only once"))?;
        let Unopened { config, place, census, requests, git_guard, notices } = *unopened;
        let (owner, body) = wire::channel();
        let workspace = Workspace::new(place, &config, (owner, answers), notices);
        spawn_local(Driver::new(self.clone(), workspace, census, git_guard).run(requests));
        Ok(wire::response("application/octet-stream", body))
    }

    /// Takes a checkpoint, and begins the step unless that fails.
    pub async fn begin(self: &Rc<Self>, plan: Plan) -> io::Result<Step> {
        // Made first, so that it also ends if this is cancelled.
        let step = Step { tracker: self.clone(), number: self.next_number() };
        self.ask(|done| Request::Begin(step.number, plan, Some(done))).await.map(|()| step)
    }

    pub fn begin_unsaved(self: &Rc<Self>, plan: Plan) -> Step {
        let step = Step { tracker: self.clone(), number: self.next_number() };
        _ = self.requests.send(Request::Begin(step.number, plan, None));
        step
    }

    /// Keys are never held back, as they may be what stops a command.
    pub async fn before_input(&self) {
        self.ask(Request::Input).await.ok();
    }

    /// Returns once what the ended steps did can no longer be mixed up with what a caller does next.
    pub async fn caught_up(&self) {
        if *self.pending.borrow() > 0 {
            _ = self.pending.subscribe().wait_for(|count| *count == 0).await;
        }
    }

    /// Commits the last changes of a workload that is dead.
    pub async fn finish(&self) -> io::Result<()> {
        self.ask(Request::Finish).await
    }

    /// `relayed` is a caller's program, as opposed to a shell of the guest's.
    pub fn spawned(&self, pid: Pid, program: &str, relayed: bool) {
        self.kin.borrow_mut().spawned(pid, program, relayed);
    }

    /// Of what an editor starts, only the commands in its terminals are steps.
    pub fn note_editor(&self, pid: Pid) {
        self.kin.borrow_mut().note_editor(pid);
    }

    pub fn note_companion(&self, pid: Pid) {
        self.kin.borrow_mut().note_companion(pid);
    }

    /// Hears of every `execve`. Returns the step that it begins, if it does and `may`.
    pub fn executes(&self, process: &Process, action: Option<u64>, may: bool) -> Option<Plan> {
        let pid = Pid::from_raw(process.pid)?;
        let parent = || may.then(|| process_tree::parent(pid)).flatten();
        // Codex starts each command through a program of its own, which is no shell.
        let command = Wrapper::of(&process.argv).and_then(Wrapper::command);
        let as_shell = command.as_ref().map(|_| ["sh", "-c"].map(String::from));
        let (program, argv) = match &as_shell {
            Some(argv) => ("sh", &argv[..]),
            None => (&*process.program, &*process.argv),
        };
        let begins = self.kin.borrow_mut().executes(pid, program, argv, parent);
        if program.ends_with("/ffmpeg") {
            self.kin.borrow_mut().note_recorder(pid);
        }
        let title = || command.unwrap_or_else(|| process.argv.join(" "));
        begins.then(|| Plan::new(Kind::Command(pid), action, &title()))
    }

    /// Hears of every `link`: the file can be written under its new name, and that name removed,
    /// with no event for the old one.
    pub fn links(&self, inode: Option<u64>) {
        let mut linked = self.linked.borrow_mut();
        match inode.filter(|_| linked.inodes.len() < MAX_LINKED) {
            Some(inode) => _ = linked.inodes.insert(inode),
            None => linked.everything = true,
        }
    }

    fn next_number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    async fn ask<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<io::Result<T>>) -> Request,
    ) -> io::Result<T> {
        let (done, outcome) = oneshot::channel();
        _ = self.requests.send(request(done));
        outcome.await.map_err(|_| io::Error::other("the change tracker has stopped"))?
    }
}

impl Step {
    /// Keeps the step going until its process has ended.
    pub fn follow(self, pid: Pid) {
        spawn_local(async move {
            tokio::time::sleep(BRIEF).await;
            if let Some(process) = process_tree::find(pid) {
                process.ended().await;
            }
            drop(self);
        });
    }
}
