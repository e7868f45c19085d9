//! One cell, from the guard's ruling to its end.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    AbsolutePath, Error, Result,
    code::{CellStatus, Language},
    places, random_id,
};
use tokio::{
    sync::watch,
    task::{spawn_blocking, spawn_local},
    time::timeout,
};

use super::{
    Code,
    interpreter::{Interpreter, Outcome, Request, TIMED_OUT},
    outputs::{self, Stream},
    process::{Launch, Runtime},
    sessions::Session,
};
use crate::guard::{Action, Caller, Origin, REFUSED, Sample, joined};

const NOT_RUN: &str = "No part of the cell ran. Its error says why.";
const REPLACED: &str = "The session's interpreter had ended, so a new one ran this cell. The \
                        variables of earlier cells are lost.";

/// What a caller asks for, by whichever route.
#[derive(PartialEq)]
pub struct Order {
    pub language: Language,
    /// In place of the language's usual one.
    pub program: Option<String>,
    pub code: String,
    pub timeout: Duration,
    pub folder: Option<AbsolutePath>,
    pub stdin: String,
    pub files: BTreeMap<String, String>,
    pub keep: Keep,
}

/// What becomes of a cell's variables.
#[derive(PartialEq)]
pub enum Keep {
    Nothing,
    ForAWhile,
    InNewSession,
    In(String),
}

impl Keep {
    pub fn new(session_id: Option<String>, stateful: bool) -> Self {
        match session_id.filter(|id| !id.is_empty()) {
            Some(id) => Self::In(id),
            None if stateful => Self::InNewSession,
            None => Self::Nothing,
        }
    }
}

impl Order {
    pub fn new(language: Language, code: &str, keep: Keep) -> Self {
        Self {
            language,
            program: None,
            code: code.into(),
            timeout: Duration::ZERO,
            folder: None,
            stdin: String::new(),
            files: BTreeMap::new(),
            keep,
        }
    }

    pub fn runtime(&self) -> Runtime {
        let program = self.program.as_deref().unwrap_or(self.language.program()).into();
        Runtime { language: self.language, program }
    }

    fn has_session(&self) -> bool {
        matches!(self.keep, Keep::InNewSession | Keep::In(_))
    }
}

pub struct Cell {
    pub id: String,
    pub order: Order,
    pub session: Rc<Session>,
    pub action: Rc<Action>,
    ending: watch::Sender<Option<Result<Outcome>>>,
}

impl Cell {
    pub fn start(
        code: &Rc<Code>,
        order: Order,
        session: Rc<Session>,
        action: Rc<Action>,
    ) -> Rc<Self> {
        let ending = watch::Sender::new(None);
        let cell = Rc::new(Self { id: random_id(16), order, session, action, ending });
        cell.session.cells.update(|count| count + 1);
        let (this, code) = (cell.clone(), code.clone());
        spawn_local(async move {
            let deleted =
                || Outcome::failure(CellStatus::Error, 137, "Killed", "the session was deleted");
            let ending = tokio::select! {
                biased;
                () = this.session.closed() => Ok(deleted()),
                ending = this.live(&code) => ending,
            };
            this.end(ending);
            // Only a cell that has waited can be joined, so no other's outputs are kept.
            code.cells.borrow_mut().retain(|cell| cell.is_running() || cell.action.has_waited());
            code.sessions(this.order.language).trim();
            if this.order.language == Language::Python && !this.order.has_session() {
                code.keep_spare(this).await;
            }
        });
        cell
    }

    /// Where it would begin now.
    fn folder(&self) -> PathBuf {
        let usual = Some(self.session.folder.borrow().clone()).filter(|folder| folder.is_dir());
        self.order
            .folder
            .as_deref()
            .map(Path::to_owned)
            .or(usual)
            .unwrap_or(places::workspace().into())
    }

    /// The one place where a cell starts.
    async fn live(&self, code: &Code) -> Result<Outcome> {
        let Self { order, session, action, .. } = self;
        let needs_scratch =
            !order.files.is_empty() && !order.has_session() && order.folder.is_none();
        let scratch =
            needs_scratch.then(|| tempfile::Builder::new().prefix("cell-").tempdir_in("/tmp"));
        let scratch = scratch.transpose().map_err(Error::refused)?;
        let folder = scratch.as_ref().map_or_else(|| self.folder(), |made| made.path().into());
        action.begins_in(&folder);
        if let Err(reason) = action.clearance(&folder, code.workload.config.env.clone()).await {
            let refused = Outcome::failure(CellStatus::Error, REFUSED, "Refused", &reason);
            return Ok(Outcome { hint: Some(NOT_RUN.into()), ..refused });
        }

        let _place = match order.has_session() {
            true => None,
            false => Some(code.places.acquire().await.map_err(Error::failed)?),
        };
        let Ok(mut slot) = timeout(order.timeout, session.interpreter.lock()).await else {
            let message = "the cell did not run, as the session was busy with an earlier one";
            return Ok(Outcome::failure(CellStatus::Timeout, TIMED_OUT, "TimeoutError", message));
        };
        let was_replaced = slot.take_if(|old| !old.process.is_alive()).is_some();
        // An approval is for the folder that was shown.
        if order.folder.is_some() || slot.is_none() || action.has_waited() {
            session.move_to(folder.clone());
        }
        let interpreter = match slot.take() {
            Some(interpreter) => slot.insert(interpreter),
            None => slot.insert(self.launch(code, &folder)?),
        };
        let moved_to = session.moved.take().then(|| session.folder.borrow().clone());
        let request = Request {
            id: &self.id,
            code: &order.code,
            timeout: order.timeout,
            folder: moved_to.as_deref().and_then(Path::to_str),
            stdin: &order.stdin,
            files: &order.files,
            may_be_last: !order.has_session(),
        };
        let outcome = interpreter.run(&request, action).await;
        if let Some(folder) = interpreter.folder().filter(|_| !session.moved.get()) {
            session.folder.replace(folder);
        }
        slot.take_if(|used| !used.process.is_alive() || order.keep == Keep::Nothing);
        scratch.into_iter().for_each(|scratch| drop(spawn_blocking(move || drop(scratch))));
        Ok(Outcome { hint: was_replaced.then(|| REPLACED.into()), ..outcome? })
    }

    fn launch(&self, code: &Code, folder: &Path) -> Result<Interpreter> {
        let runtime = &self.session.runtime;
        code.take_spare(runtime, folder).map(Ok).unwrap_or_else(|| {
            let origin = Origin::new(self.action.clone());
            let launch = Launch { workload: &code.workload, runtime, folder, origin };
            Interpreter::start(&launch, self.order.has_session())
        })
    }

    /// The one place where a cell ends.
    fn end(&self, mut ending: Result<Outcome>) {
        match &mut ending {
            Ok(Outcome { status, outputs, exit_code, hint, .. }) => {
                let mut sample = Sample::default();
                outputs.iter().for_each(|output| sample.add(output.plain().as_bytes()));
                let status = match status {
                    CellStatus::Timeout => "hard_timeout",
                    _ if hint.as_deref() == Some(NOT_RUN) => "refused",
                    _ if self.session.is_closed() => "killed",
                    _ => "completed",
                };
                self.action.end(status, *exit_code, sample.into_text());
                *hint = joined([hint.take(), self.action.advice(*exit_code)]);
            }
            Err(error) => self.action.end("failed", None, error.to_string()),
        }
        self.session.cells.update(|count| count - 1);
        self.session.touch();
        self.ending.send_replace(Some(ending));
    }

    pub fn is_running(&self) -> bool {
        self.ending.borrow().is_none()
    }

    /// Its outcome, or that it is still `Running` once `caller` should hear that a person is asked.
    pub async fn follow(&self, caller: Caller) -> Result<Outcome> {
        let mut ending = self.ending.subscribe();
        tokio::select! {
            biased;
            _ = ending.wait_for(Option::is_some) => {}
            () = self.action.keeps_waiting(caller) => {}
        }
        self.ending.borrow().clone().unwrap_or_else(|| {
            let hint = self.action.waiting();
            let told = hint.iter().map(|text| outputs::text(Stream::Err, text.as_bytes()));
            let (status, outputs) = (CellStatus::Running, told.collect());
            Ok(Outcome { status, outputs, exit_code: None, count: None, hint })
        })
    }
}
