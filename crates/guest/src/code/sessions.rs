//! The sessions of one language: each has a folder and, from its first cell on, an interpreter.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{Error, Result, places, random_id};
use jiff::Timestamp;
use tokio::{
    sync::{Mutex, Notify, watch},
    task::spawn_local,
    time::{Instant, sleep_until},
};

use super::{interpreter::Interpreter, process::Runtime};

const MAX_ID: usize = 256;
/// How many sessions that no caller asked for stay, in case one is named later, and for how long.
const KEPT_TEMPORARY: usize = 2;
const TEMPORARY_IDLE: Duration = Duration::from_mins(5);

pub struct Session {
    pub id: String,
    pub runtime: Runtime,
    pub created_at: Timestamp,
    /// Locked for a whole cell, so that cells take turns.
    pub interpreter: Mutex<Option<Interpreter>>,
    /// As of its last cell, unless it has been `moved` since.
    pub folder: RefCell<PathBuf>,
    pub moved: Cell<bool>,
    /// Its cells that have not ended.
    pub cells: Cell<usize>,
    pub temporary: Cell<bool>,
    max_idle: Cell<Duration>,
    used: Cell<Instant>,
    changed: Notify,
    closed: watch::Sender<bool>,
}

impl Session {
    /// One that no table lists.
    pub fn new(id: String, runtime: Runtime, max_idle: Duration) -> Rc<Self> {
        Rc::new(Self {
            id,
            runtime,
            created_at: Timestamp::now(),
            interpreter: Mutex::new(None),
            folder: PathBuf::from(places::workspace()).into(),
            moved: false.into(),
            cells: 0.into(),
            temporary: false.into(),
            max_idle: max_idle.into(),
            used: Instant::now().into(),
            changed: Notify::new(),
            closed: watch::Sender::new(false),
        })
    }

    pub fn move_to(&self, folder: PathBuf) {
        self.folder.replace(folder);
        self.moved.set(true);
    }

    pub fn touch(&self) {
        self.used.set(Instant::now());
    }

    pub fn idle_for(&self) -> Duration {
        self.used.get().elapsed()
    }

    pub fn last_used(&self) -> Timestamp {
        Timestamp::now() - self.idle_for()
    }

    pub fn max_idle(&self) -> Duration {
        if self.temporary.get() { TEMPORARY_IDLE } else { self.max_idle.get() }
    }

    pub fn set_max_idle(&self, limit: Duration) {
        self.max_idle.set(limit);
        self.changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        *self.closed.borrow()
    }

    pub async fn closed(&self) {
        _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    /// A temporary session leaves its jobs running, as a script does.
    async fn end(&self) {
        let mut slot = self.interpreter.lock().await;
        if let Some(interpreter) = slot.take().filter(|_| !self.temporary.get()) {
            interpreter.process.end().await;
        }
    }

    async fn falls_idle(&self) {
        while self.cells.get() > 0 || self.idle_for() < self.max_idle() {
            let since = if self.cells.get() > 0 { Instant::now() } else { self.used.get() };
            tokio::select! {
                () = sleep_until(since + self.max_idle()) => {}
                () = self.changed.notified() => {}
            }
        }
    }
}

pub struct Sessions {
    by_id: RefCell<BTreeMap<String, Rc<Session>>>,
    pub max_count: usize,
    pub max_idle: Duration,
}

impl Sessions {
    pub fn new(max_count: usize, max_idle: Duration) -> Rc<Self> {
        Rc::new(Self { by_id: RefCell::default(), max_count, max_idle })
    }

    pub fn all(&self) -> Vec<Rc<Session>> {
        self.by_id.borrow().values().cloned().collect()
    }

    pub fn find(&self, id: &str) -> Result<Rc<Session>> {
        self.by_id.borrow().get(id).cloned().ok_or_else(|| Error::not_found("Session not found"))
    }

    /// The session that has `id`, and whether it is new. `runtime` is `asked` for or the default.
    pub fn open(
        self: &Rc<Self>,
        id: Option<&str>,
        runtime: &Runtime,
        asked: bool,
    ) -> Result<(Rc<Session>, bool)> {
        let id = id.map_or_else(|| random_id(8), String::from);
        if id.len() > MAX_ID {
            return Err(Error::invalid("session_id", format_args!("it has over {MAX_ID} bytes")));
        }
        let known = self.find(&id).ok();
        if let Some(known) = known.as_ref().filter(|known| asked && known.runtime != *runtime) {
            let (own, other) = (&known.runtime.program, &runtime.program);
            return Err(Error::refused(format_args!("this session runs {own}, not {other}")));
        }
        let lasting = || self.by_id.borrow().values().filter(|one| !one.temporary.get()).count();
        if known.as_ref().is_none_or(|known| known.temporary.get()) && lasting() >= self.max_count {
            return Err(Error::refused(format_args!(
                "there are {} sessions, which is the limit; delete one first",
                self.max_count
            )));
        }
        let is_new = known.is_none();
        let session = known.unwrap_or_else(|| self.add(id, runtime));
        session.temporary.set(false);
        Ok((session, is_new))
    }

    pub fn open_temporary(self: &Rc<Self>, runtime: &Runtime) -> Rc<Session> {
        let session = self.add(random_id(8), runtime);
        session.temporary.set(true);
        session
    }

    fn add(self: &Rc<Self>, id: String, runtime: &Runtime) -> Rc<Session> {
        let session = Session::new(id.clone(), runtime.clone(), self.max_idle);
        self.by_id.borrow_mut().insert(id, session.clone());
        let (table, watched) = (self.clone(), session.clone());
        spawn_local(async move {
            tokio::select! {
                biased;
                () = watched.closed() => {}
                () = watched.falls_idle() => table.forget(&watched),
            }
            watched.end().await;
        });
        session
    }

    /// Returns once its processes have ended.
    pub async fn close(&self, session: &Session) {
        session.temporary.set(false);
        self.forget(session);
        session.end().await;
    }

    /// Ends the temporary sessions that are not worth keeping.
    pub fn trim(&self) {
        let mut idle = self.all();
        idle.retain(|session| session.temporary.get() && session.cells.get() == 0);
        let has_kernel = |one: &Session| one.interpreter.try_lock().is_ok_and(|it| it.is_some());
        idle.extract_if(.., |one| !has_kernel(one)).for_each(|one| self.forget(&one));
        idle.sort_by_key(|session| std::cmp::Reverse(session.used.get()));
        idle.iter().skip(KEPT_TEMPORARY).for_each(|session| self.forget(session));
    }

    fn forget(&self, session: &Session) {
        if !session.closed.send_replace(true) {
            self.by_id.borrow_mut().remove(&session.id);
        }
    }
}
