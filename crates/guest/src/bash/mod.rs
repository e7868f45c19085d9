//! `/v1/bash`: a new bash for each command, with pipes for its streams.

mod answer;
mod command;
mod launch;
mod sessions;

use std::{cell::RefCell, io, rc::Rc, time::Duration};

use belljar_protocol::{
    AbsolutePath, Error, Reply, Result, Serves,
    bash::{
        BashCloseSession, BashCommandInfo, BashCreateSession, BashExec, BashExecResult, BashKill,
        BashOutput, BashOutputResult, BashSessionInfo, BashSessionStatus, BashSessions, BashWrite,
        CommandStatus, KillSignal,
    },
    places,
    wire::{self, Body},
};
use http::Response;
use rustix::{
    fs::{Access, access},
    process::Signal,
};

use self::{
    command::Command,
    launch::{Launcher, Setting},
    sessions::Sessions,
};
use crate::{
    checks,
    guard::{Action, Caller, REFUSED_HINT, joined},
    routes::Routes,
    saved,
    service::Service,
    truncate::Excerpt,
    workload::Workload,
};

const SAVED_SESSIONS: &str = "bash-sessions.json";
/// How long an answer waits for a signal to take effect.
const SIGNAL_WAIT: Duration = Duration::from_secs(1);

pub struct Bash {
    launcher: Rc<Launcher>,
    sessions: RefCell<Sessions>,
    resumable: bool,
}

impl Service for Bash {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.running(&self, Self::exec);
        routes.streaming(&self, Self::output);
        routes.json(&self, Self::write);
        routes.json(&self, Self::kill);
        routes.json(&self, Self::list_sessions);
        routes.json(&self, Self::create_session);
        routes.json(&self, Self::close_session);
    }

    fn busy(&self) -> bool {
        self.sessions.borrow().all().iter().any(|session| session.running().next().is_some())
    }

    fn save(&self) -> io::Result<()> {
        match self.resumable {
            true => saved::store(SAVED_SESSIONS, &self.sessions.borrow().all()),
            false => Ok(()),
        }
    }
}

impl Bash {
    pub fn new(workload: Rc<Workload>) -> io::Result<Rc<Self>> {
        let resumable = workload.config.resumable;
        let saved = resumable.then(|| saved::load(SAVED_SESSIONS)).flatten().unwrap_or_default();
        let sessions = RefCell::new(Sessions::new(saved, workload.config.max_sessions));
        Ok(Rc::new(Self { launcher: Launcher::new(workload), sessions, resumable }))
    }

    async fn exec(
        self: &Rc<Self>,
        exec: BashExec,
        _: Body,
        action: Rc<Action>,
    ) -> Result<Response<Body>> {
        let (waits, timeout) = (!exec.async_mode, exec.timeout.map(|seconds| seconds.0));
        let most = Some(exec.max_output_length).filter(|most| *most > 0);
        let (caller, (session_id, command)) = match self.repeated(&exec) {
            Some(first) => (first.1.action.join(&action), first),
            None => (Caller::FIRST, self.start(exec, action)?),
        };
        command.heard().await;
        if waits {
            command.follow(caller, timeout, || false).await;
        }

        let info = report(&command);
        let (stdout, stderr) = (command.stdout.since(0), command.stderr.since(0));
        let (offset, stderr_offset) = (stdout.end, stderr.end);
        let waiting = command.action.waiting().filter(|_| command.is_running());
        let streams = [
            Excerpt::new(&command.stdout.spool, stdout, most).await,
            Excerpt::new(&command.stderr.spool, stderr, most).await,
        ];
        let advice = command.action.advice(info.exit_code);
        let hint = if waiting.is_some() {
            waiting.as_deref()
        } else if command.refused.get() {
            Some(REFUSED_HINT)
        } else if streams.iter().any(|stream| stream.cut().is_some()) {
            Some("The output was shortened. /v1/bash/output has all that is kept, from offset 0.")
        } else if waits && info.status == CommandStatus::Running {
            Some("The command is still running. Follow it with /v1/bash/output.")
        } else {
            None
        };
        let hint = joined([advice, hint.map(Into::into)]);
        let result = BashExecResult {
            session_id,
            command: info,
            stdout: None,
            stderr: None,
            offset,
            stderr_offset,
        };
        Ok(answer::with_output(&Reply::ok(result).with_hint(hint), streams))
    }

    /// The command that `exec` repeats while that waits for approval, and its session's id.
    fn repeated(&self, exec: &BashExec) -> Option<(String, Rc<Command>)> {
        let id = given(exec.session_id.clone());
        self.sessions.borrow().matching(id.as_deref()).find_map(|session| {
            let usual = if id.is_some() { session.folder.as_str() } else { places::workspace() };
            let folder = exec.exec_dir.as_ref().map_or(usual, AbsolutePath::as_str);
            let first = session.joinable().find(|first| {
                (&first.text, first.setting.folder.as_str(), &first.setting.env)
                    == (&exec.command, folder, &exec.env)
            });
            Some((session.id.clone(), first?.clone()))
        })
    }

    /// Returns the session's id too.
    fn start(&self, exec: BashExec, action: Rc<Action>) -> Result<(String, Rc<Command>)> {
        if exec.command.contains('\0') {
            return Err(Error::invalid("command", "bash cannot take a NUL character"));
        }
        checks::variables(
            exec.env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))),
        )?;
        check_exec_dir(exec.exec_dir.as_ref())?;

        let mut sessions = self.sessions.borrow_mut();
        let session = match given(exec.session_id) {
            Some(id) => sessions.lasting(&id)?,
            None => sessions.temporary(),
        };
        match exec.exec_dir {
            Some(folder) => session.folder = folder,
            None => check_exec_dir(Some(&session.folder))?,
        }
        check_snapshot(session.snapshot.as_ref())?;
        let setting = Setting {
            folder: session.folder.clone(),
            env: exec.env,
            snapshot: session.snapshot.clone(),
            takes_input: exec.async_mode,
        };
        let limit = exec.hard_timeout.map(|seconds| seconds.0);
        let command = Command::start(&self.launcher, setting, exec.command, limit, action);
        session.add(command.clone());
        Ok((session.id.clone(), command))
    }

    async fn output(self: &Rc<Self>, read: BashOutput, _: Body) -> Result<Response<Body>> {
        let command = match given(read.command_id) {
            Some(id) => Some(self.sessions.borrow_mut().get(&read.session_id)?.command(&id)?),
            None => self.sessions.borrow_mut().get(&read.session_id)?.latest(),
        };
        let mut result = BashOutputResult {
            session_id: read.session_id,
            stdout: String::new(),
            stderr: String::new(),
            offset: 0,
            stderr_offset: 0,
            command: None,
        };
        let Some(command) = command else { return Ok(wire::json_response(&Reply::ok(result))) };

        let new = || (command.stdout.since(read.offset), command.stderr.since(read.stderr_offset));
        if read.wait {
            let has_news = || matches!(new(), (out, err) if !out.is_empty() || !err.is_empty());
            command.follow(command.action.follower(), Some(read.wait_timeout.0), has_news).await;
        }
        let (stdout, stderr) = new();
        (result.offset, result.stderr_offset) = (stdout.end, stderr.end);
        result.command = Some(report(&command));
        let streams = [
            Excerpt::new(&command.stdout.spool, stdout, None).await,
            Excerpt::new(&command.stderr.spool, stderr, None).await,
        ];
        let advice = command.action.advice(command.info().exit_code);
        let hint = command.action.waiting().filter(|_| command.is_running()).or(advice);
        Ok(answer::with_output(&Reply::ok(result).with_hint(hint), streams))
    }

    async fn write(self: &Rc<Self>, write: BashWrite) -> Result<Reply<BashCommandInfo>> {
        let command = self.running(&write.session_id, write.command_id)?;
        command.write(write.input.as_bytes(), write.close_stdin).await?;
        Ok(Reply::ok(command.info()))
    }

    async fn kill(self: &Rc<Self>, kill: BashKill) -> Result<Reply<BashCommandInfo>> {
        let command = self.running(&kill.session_id, kill.command_id)?;
        let signal = match kill.signal {
            KillSignal::Terminate => Signal::TERM,
            KillSignal::Kill => Signal::KILL,
            KillSignal::Interrupt => Signal::INT,
        };
        command.signal(signal, CommandStatus::Killed);
        command.wait(Some(SIGNAL_WAIT), || false).await;
        let hint = command.is_running().then(|| "It is still running. SIGKILL ends it.".into());
        Ok(Reply::ok(command.info()).with_hint(hint))
    }

    /// The command with this id, or else the latest that runs.
    fn running(&self, session_id: &str, command_id: Option<String>) -> Result<Rc<Command>> {
        let mut sessions = self.sessions.borrow_mut();
        let session = sessions.get(session_id)?;
        match given(command_id) {
            Some(id) => Some(session.command(&id)?)
                .filter(|command| command.is_running())
                .ok_or_else(|| Error::refused("the command has already ended")),
            None => (session.running().next().cloned())
                .ok_or_else(|| Error::refused("no command is running in this session")),
        }
    }

    async fn list_sessions(
        self: &Rc<Self>,
        _: BashSessions,
    ) -> Result<Reply<Vec<BashSessionInfo>>> {
        Ok(Reply::ok(self.sessions.borrow().all().iter().map(|session| session.info()).collect()))
    }

    async fn create_session(
        self: &Rc<Self>,
        create: BashCreateSession,
    ) -> Result<Reply<BashSessionInfo>> {
        check_exec_dir(create.exec_dir.as_ref())?;
        check_snapshot(create.snapshot_path.as_ref())?;
        let mut sessions = self.sessions.borrow_mut();
        let session =
            sessions.lasting(&given(create.session_id).unwrap_or_else(sessions::new_id))?;
        if let Some(folder) = create.exec_dir {
            session.folder = folder;
        }
        session.snapshot = create.snapshot_path.or(session.snapshot.take());
        Ok(Reply::ok(session.info()))
    }

    async fn close_session(
        self: &Rc<Self>,
        close: BashCloseSession,
    ) -> Result<Reply<BashSessionInfo>> {
        let session = self.sessions.borrow_mut().remove(&close.session_id)?;
        session.running().for_each(|command| command.signal(Signal::KILL, CommandStatus::Killed));
        for command in session.running() {
            command.wait(Some(SIGNAL_WAIT), || false).await;
        }
        Ok(Reply::ok(BashSessionInfo { status: BashSessionStatus::Closed, ..session.info() }))
    }
}

/// AIO's clients send an empty id for none.
fn given(id: Option<String>) -> Option<String> {
    id.filter(|id| !id.is_empty())
}

/// The command's state, for an answer that also holds its output.
fn report(command: &Command) -> BashCommandInfo {
    command.reported.set(!command.is_running());
    command.info()
}

fn check_exec_dir(folder: Option<&AbsolutePath>) -> Result<()> {
    folder.map_or(Ok(()), |folder| checks::folder("exec_dir", folder))
}

fn check_snapshot(path: Option<&AbsolutePath>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let unusable = |cause: &dyn std::fmt::Display| checks::unusable("snapshot_path", path, cause);
    access(&**path, Access::READ_OK).map_err(|error| unusable(&error))?;
    if path.is_file() { Ok(()) } else { Err(unusable(&"not a regular file")) }
}
