//! `/v1/shell`: lasting shells that the API and people at a terminal share.
//!
//! A [`Session`] is what callers see. Its driver owns the shell, and speaks to it as [`dialect`]
//! describes. Output goes two ways: to a [`transcript`] for models, and to a [`display`] for people.

mod attach;
mod command;
mod dialect;
mod display;
mod driver;
mod echo;
mod events;
mod exec;
mod exports;
#[cfg(test)]
mod fuzz;
pub mod input_probe;
mod observe;
mod plain;
mod pool;
mod process;
mod screen;
mod session;
mod table;
mod terminal;
mod transcript;

use std::{
    cell::{OnceCell, RefCell, RefMut},
    io,
    path::PathBuf,
    rc::Rc,
};

use belljar_protocol::{
    AbsolutePath, Error, Reply, Result, Serves,
    guard::Pass,
    places,
    shell::*,
    wire::{self, Body},
};
use http::Response;
use jiff::{SignedDuration, Timestamp};
use rustix::fs::{Access, access};

pub use self::process::configured_dialect;
use self::{pool::Pool, process::Launcher, session::Session, table::Table};
use crate::{routes::Routes, service::Service, workload::Workload};

const MAX_ID: usize = 200;
const RECENTLY: SignedDuration = SignedDuration::from_mins(5);

pub struct Shells {
    workload: Rc<Workload>,
    /// Loaded by the first call.
    table: OnceCell<RefCell<Table>>,
}

impl Service for Shells {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.running(&self, async |this, call, _, action| this.exec(call, action).await);
        routes.streaming(&self, async |this, call, _| this.view(call).await);
        routes.json(&self, Self::wait);
        routes.with_pass(&self, async |this, call, _, pass| {
            Ok(wire::json_response(&this.write(call, pass).await?))
        });
        routes.json(&self, Self::output);
        routes.json(&self, Self::kill);
        routes.json(&self, Self::create_session);
        routes.json(&self, Self::update_session);
        routes.json(&self, Self::session_stats);
        routes.json(&self, Self::list_sessions);
        routes.json(&self, Self::delete_sessions);
        routes.json(&self, Self::delete_session);
        routes.json(&self, Self::save_session);
        routes.json(&self, Self::restore_session);
        routes.with_pass(&self, Self::attach);
    }

    fn busy(&self) -> bool {
        self.table.get().is_some_and(|table| table.borrow().all().any(|session| session.is_busy()))
    }

    fn save(&self) -> io::Result<()> {
        match self.table.get() {
            Some(table) if self.workload.config.resumable => table.borrow().save(),
            _ => Ok(()),
        }
    }
}

impl Shells {
    pub fn new(workload: Rc<Workload>) -> Rc<Self> {
        Rc::new(Self { workload, table: OnceCell::new() })
    }

    fn table(&self) -> Result<RefMut<'_, Table>> {
        if let Some(table) = self.table.get() {
            return Ok(table.borrow_mut());
        }
        let pool = Pool::new(Launcher::new(self.workload.clone())?);
        let load = || Table::load(pool, self.workload.config.max_sessions).into();
        Ok(self.table.get_or_init(load).borrow_mut())
    }

    /// Ends a new session that `error` keeps its caller from learning about.
    async fn abandon(&self, session: &Session, error: Error) -> Error {
        _ = self.table().and_then(|mut table| table.remove(&session.id));
        session.end().await;
        error
    }

    async fn create_session(
        self: &Rc<Self>,
        call: ShellCreateSession,
    ) -> Result<Reply<ShellCreatedSession>> {
        let describe = |session: &Session| {
            let (session_id, working_dir) = (session.id.clone(), session.working_dir());
            Reply::ok(ShellCreatedSession { session_id, working_dir })
        };
        if let Some(id) = &call.id {
            if id.is_empty()
                || id.len() > MAX_ID
                || id.contains(|c: char| c == '/' || c.is_control())
            {
                let rule = format!("expected 1 to {MAX_ID} bytes without / or control characters");
                return Err(Error::invalid("id", rule));
            }
            let table = self.table()?;
            if table.find(id).is_ok() {
                return Ok(describe(&*table.claim(id)?));
            }
        }
        let folder = match &call.exec_dir {
            Some(path) => resolve_folder(path, call.preserve_symlinks)?,
            None => places::workspace().into(),
        };
        let session = self.table()?.create(call.id, folder, true)?;
        if let Some(limit) = call.no_change_timeout {
            session.silence_limit.set(limit.0);
        }
        match session.start_shell().await {
            Ok(()) => Ok(describe(&session)),
            Err(error) => Err(self.abandon(&session, error).await),
        }
    }

    async fn update_session(self: &Rc<Self>, call: ShellUpdateSession) -> Result<Reply<()>> {
        let session = self.table()?.claim(&call.id)?;
        if let Some(limit) = call.no_change_timeout {
            session.silence_limit.set(limit.0);
        }
        Ok(Reply::ok(()))
    }

    async fn save_session(self: &Rc<Self>, call: ShellSave) -> Result<Reply<Option<ShellState>>> {
        let session = self.table()?.find(&call.id).ok();
        Ok(Reply::ok(session.map(|session| table::encode(&session.state.borrow()))))
    }

    async fn restore_session(self: &Rc<Self>, call: ShellRestore) -> Result<Reply<()>> {
        let state =
            table::decode(&call.state).ok_or_else(|| Error::invalid("state", "expected base64"))?;
        let mut table = self.table()?;
        let session = match table.find(&call.id) {
            Ok(session) => session,
            Err(_) => table.create(Some(call.id), places::workspace().into(), true)?,
        };
        if session.is_parked() {
            session.state.replace(state);
        }
        Ok(Reply::ok(()))
    }

    async fn session_stats(self: &Rc<Self>, _: ShellGetStats) -> Result<Reply<ShellSessionStats>> {
        let (table, now) = (self.table()?, Timestamp::now());
        let is_active = |session: &&Rc<Session>| {
            session.is_busy() || now.duration_since(session.used_at.get()) < RECENTLY
        };
        let (total, active) = (table.listed().count(), table.listed().filter(is_active).count());
        Ok(Reply::ok(ShellSessionStats {
            total_sessions: total,
            active_sessions: active,
            idle_sessions: total - active,
            max_sessions: table.limit,
            session_timeout: 0,
            usage_ratio: table.occupied() as f64 / table.limit.max(1) as f64,
        }))
    }

    async fn list_sessions(self: &Rc<Self>, _: ShellListSessions) -> Result<Reply<ShellSessions>> {
        let now = Timestamp::now();
        let describe = |session: &Rc<Session>| {
            let command = session.latest();
            let info = ShellSessionInfo {
                working_dir: session.working_dir(),
                created_at: session.created_at,
                last_used_at: session.used_at.get(),
                age_seconds: now.duration_since(session.created_at).as_secs(),
                status: session.progress(command.as_deref(), false).status,
                current_command: command
                    .filter(|command| command.outcome.get().is_none())
                    .map(|command| command.brief_text()),
            };
            (session.id.clone(), info)
        };
        Ok(Reply::ok(ShellSessions { sessions: self.table()?.listed().map(describe).collect() }))
    }

    async fn kill(self: &Rc<Self>, call: ShellKill) -> Result<Reply<ShellKillResult>> {
        let session = self.table()?.remove(&call.id)?;
        let exit_code = session.progress(session.latest().as_deref(), false).exit_code;
        session.end().await;
        let status = ShellStatus::Terminated;
        Ok(Reply::ok(ShellKillResult { status, exit_code, returncode: exit_code }))
    }

    async fn delete_session(self: &Rc<Self>, call: ShellDeleteSession) -> Result<Reply<()>> {
        let removed = self.table()?.remove(&call.session_id);
        match removed {
            Ok(session) => session.end().await,
            Err(error) => return Ok(Reply::failure(error.message, ())),
        }
        Ok(Reply::ok(()))
    }

    async fn delete_sessions(self: &Rc<Self>, _: ShellDeleteSessions) -> Result<Reply<()>> {
        let sessions = self.table()?.remove_all();
        for session in sessions {
            session.end().await;
        }
        Ok(Reply::ok(()))
    }

    async fn attach(
        self: &Rc<Self>,
        call: ShellAttach,
        input: Body,
        pass: Option<Pass>,
    ) -> Result<Response<Body>> {
        let session = match &call.session_id {
            Some(id) => self.table()?.claim(id)?,
            None => self.table()?.create(None, places::workspace().into(), true)?,
        };
        match attach::attach(session.clone(), &call, input, pass).await {
            Err(error) if call.session_id.is_none() => Err(self.abandon(&session, error).await),
            result => result,
        }
    }
}

fn resolve_folder(path: &AbsolutePath, preserve_symlinks: bool) -> Result<PathBuf> {
    let resolve = || -> io::Result<PathBuf> {
        // The dot makes anything but a folder fail.
        access(path.join("."), Access::EXEC_OK)?;
        if preserve_symlinks { Ok(path.to_path_buf()) } else { path.canonicalize() }
    };
    resolve().map_err(|error| Error {
        field: Some("exec_dir".into()),
        ..Error::refused(format_args!("cannot enter {path}: {error}"))
    })
}
