//! The three shapes that AIO gives to cells and their sessions.

use std::{
    path::{Component, Path},
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    AbsolutePath, Error, Reply, Result, Serves,
    code::{CellOutput, CodeExecute, CodeResult, Language, jupyter::*, node::*},
    wire::{self, Body},
};
use futures_util::future::join_all;
use http::Response;
use serde::Serialize;

use super::{
    Code, NODE_IDLE,
    cell::{Cell, Keep, Order},
    process::Runtime,
    sessions::Session,
};
use crate::{checks, guard::Action, routes::Routes};

pub fn register(code: &Rc<Code>, routes: &mut Routes) {
    routes.running(code, Code::run_either);
    routes.running(code, Code::run_python);
    routes.running(code, Code::run_javascript);
    routes.json(code, Code::create_python_session);
    routes.json(code, Code::create_node_session);
    routes.json(code, Code::update_node_session);
    routes.json(code, async |code, JupyterSessions {}| {
        let describe = |session: Rc<Session>| {
            let about = JupyterSession {
                kernel_name: session.runtime.program.clone(),
                last_used: session.last_used().as_duration().as_secs_f64(),
                age_seconds: session.idle_for().as_secs(),
            };
            (session.id.clone(), about)
        };
        let sessions = code.python.all().into_iter().map(describe).collect();
        Ok(Reply::ok(JupyterSessionList { sessions }))
    });
    routes.json(code, async |code, JupyterDeleteSession { session_id }| {
        code.python.close(&*code.python.find(&session_id)?).await;
        Ok(Reply::ok(()))
    });
    routes.json(code, async |code, JupyterDeleteSessions {}| {
        code.spare.take();
        join_all(code.python.all().iter().map(|session| code.python.close(session))).await;
        Ok(Reply::ok(()))
    });
    routes.json(code, async |code, NodeSessions {}| {
        let sessions = code.node.all().iter().map(|one| (one.id.clone(), about(one))).collect();
        Ok(Reply::ok(NodeSessionList { sessions }))
    });
    routes.json(code, async |code, NodeGetSession { session_id }| {
        Ok(Reply::ok(NodeFound { session: about(&*code.node.find(&session_id)?) }))
    });
    routes.json(code, async |code, NodeDeleteSession { session_id }| {
        let found = code.node.find(&session_id);
        if let Ok(session) = &found {
            code.node.close(session).await;
        }
        Ok(Reply::ok(NodeDeleted { deleted: found.is_ok() }))
    });
}

impl Code {
    async fn run_either(
        self: &Rc<Self>,
        call: CodeExecute,
        _: Body,
        action: Rc<Action>,
    ) -> Result<Response<Body>> {
        let CodeExecute { language, code, timeout, cwd, stateful, session_id } = call;
        let order = Order::new(language, &code, Keep::new(session_id, stateful));
        let order = Order { timeout: timeout.0, folder: cwd, ..order };
        let (cell, outcome) = self.execute(order, action).await?;
        let [stdout, stderr] = streams(&outcome.outputs).map(|it| (!it.is_empty()).then_some(it));
        let tracebacks = outcome.outputs.iter().filter_map(|output| output.traceback.clone());
        let result = CodeResult {
            language,
            status: outcome.status,
            code,
            stdout,
            stderr,
            exit_code: outcome.exit_code,
            traceback: tracebacks.reduce(|all, more| [all, more].concat()),
            outputs: outcome.outputs,
            session_id: session_id_of(&cell),
        };
        Ok(answer(result, outcome.hint))
    }

    async fn run_python(
        self: &Rc<Self>,
        call: JupyterExecute,
        _: Body,
        action: Rc<Action>,
    ) -> Result<Response<Body>> {
        let JupyterExecute { code, timeout, kernel_name, session_id, cwd } = call;
        let keep = match Keep::new(session_id, false) {
            Keep::Nothing => Keep::ForAWhile,
            keep => keep,
        };
        let order = Order::new(Language::Python, &code, keep);
        let program = self.python_program(kernel_name)?;
        let order = Order { program, timeout: timeout.0, folder: cwd, ..order };
        let (cell, outcome) = self.execute(order, action).await?;
        let result = JupyterResult {
            kernel_name: cell.session.runtime.program.clone(),
            session_id: session_id_of(&cell),
            status: outcome.status,
            execution_count: outcome.count,
            outputs: outcome.outputs,
            code,
            msg_id: cell.id.clone(),
        };
        Ok(answer(result, outcome.hint))
    }

    async fn run_javascript(
        self: &Rc<Self>,
        call: NodeExecute,
        _: Body,
        action: Rc<Action>,
    ) -> Result<Response<Body>> {
        let NodeExecute { code, timeout, stdin, files, stateful, session_id, cwd, version } = call;
        files.keys().try_for_each(|name| check_file_name(name))?;
        let order = Order {
            program: self.node_program(version).await?,
            timeout: timeout.0,
            folder: cwd,
            stdin: stdin.unwrap_or_default(),
            files,
            ..Order::new(Language::Javascript, &code, Keep::new(session_id, stateful))
        };
        let (cell, outcome) = self.execute(order, action).await?;
        let [stdout, mut stderr] = streams(&outcome.outputs);
        // Where Node itself would have printed them.
        let errors = outcome.outputs.iter().filter(|output| output.traceback.is_some());
        stderr.extend(errors.map(CellOutput::plain));
        let result = NodeResult {
            language: Language::Javascript,
            status: outcome.status,
            execution_count: outcome.count,
            outputs: outcome.outputs,
            code,
            stdout,
            stderr,
            exit_code: outcome.exit_code.unwrap_or(-1),
            session_id: session_id_of(&cell),
        };
        Ok(answer(result, outcome.hint))
    }

    async fn create_python_session(
        self: &Rc<Self>,
        call: JupyterCreateSession,
    ) -> Result<Reply<JupyterCreated>> {
        let program = self.python_program(call.kernel_name)?;
        let (session, is_new) =
            self.create(Language::Python, program, call.session_id, call.cwd)?;
        Ok(Reply::ok(JupyterCreated {
            session_id: session.id.clone(),
            kernel_name: session.runtime.program.clone(),
            message: if is_new { "Session created" } else { "Session already exists" }.into(),
        }))
    }

    async fn create_node_session(
        self: &Rc<Self>,
        call: NodeCreateSession,
    ) -> Result<Reply<NodeCreated>> {
        let (max_idle, program) = (idle_time(call.max_idle_time)?, call.version);
        let program = self.node_program(program).await?;
        let (session, created) =
            self.create(Language::Javascript, program, call.session_id, call.cwd)?;
        max_idle.filter(|_| created).into_iter().for_each(|limit| session.set_max_idle(limit));
        Ok(Reply::ok(NodeCreated {
            session_id: session.id.clone(),
            created,
            session: about(&session),
        }))
    }

    async fn update_node_session(
        self: &Rc<Self>,
        call: NodeUpdateSession,
    ) -> Result<Reply<NodeUpdated>> {
        let (session, max_idle) =
            (self.node.find(&call.session_id)?, idle_time(call.max_idle_time)?);
        if let Some(folder) = call.cwd {
            checks::folder("cwd", &folder)?;
            session.move_to(folder.to_path_buf());
        }
        session.touch();
        max_idle.into_iter().for_each(|limit| session.set_max_idle(limit));
        Ok(Reply::ok(NodeUpdated { updated: true, session: about(&session) }))
    }

    /// Starts nothing: only a cell, which the guard judges, starts an interpreter.
    fn create(
        &self,
        language: Language,
        program: Option<String>,
        id: Option<String>,
        folder: Option<AbsolutePath>,
    ) -> Result<(Rc<Session>, bool)> {
        folder.iter().try_for_each(|folder| checks::folder("cwd", folder))?;
        let asked = program.is_some();
        let runtime = program.map_or(language.into(), |program| Runtime { language, program });
        let id = id.as_deref().filter(|id| !id.is_empty());
        let (session, is_new) = self.sessions(language).open(id, &runtime, asked)?;
        if let Some(folder) = folder.filter(|_| is_new) {
            session.move_to(folder.to_path_buf());
        }
        Ok((session, is_new))
    }
}

fn answer(result: impl Serialize, hint: Option<String>) -> Response<Body> {
    wire::json_response(&Reply::ok(result).with_hint(hint))
}

/// Unless that session is gone.
fn session_id_of(cell: &Cell) -> Option<String> {
    let is_listed = cell.order.keep != Keep::Nothing && !cell.session.is_closed();
    is_listed.then(|| cell.session.id.clone())
}

fn streams(outputs: &[CellOutput]) -> [String; 2] {
    ["stdout", "stderr"].map(|name| {
        let own = outputs.iter().filter(|output| output.name.as_deref() == Some(name));
        own.filter_map(|output| output.text.as_deref()).collect()
    })
}

fn about(session: &Session) -> NodeSession {
    NodeSession {
        session_id: session.id.clone(),
        cwd: session.folder.borrow().to_string_lossy().into(),
        created_at: session.created_at.as_millisecond(),
        last_used: session.last_used().as_millisecond(),
        max_idle_time: session.max_idle().as_secs() * 1000,
        age_seconds: session.idle_for().as_secs(),
        state: if session.cells.get() > 0 { "EXECUTING" } else { "IDLE" }.into(),
    }
}

fn idle_time(seconds: Option<u64>) -> Result<Option<Duration>> {
    let most = NODE_IDLE.as_secs();
    match seconds {
        Some(seconds) if !(1..=most).contains(&seconds) => {
            Err(Error::invalid("max_idle_time", format_args!("expected 1 to {most} seconds")))
        }
        _ => Ok(seconds.map(Duration::from_secs)),
    }
}

fn check_file_name(name: &str) -> Result<()> {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let path = Path::new(name);
    match path.components().all(stays) && path.file_name().is_some() && !name.contains('\0') {
        true => Ok(()),
        false => Err(Error::invalid(
            "files",
            format_args!("{name:?} is not a path below the cell's folder"),
        )),
    }
}
