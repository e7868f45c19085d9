//! Cells of Python and JavaScript. See `docs/shells.md`.
//!
//! Nothing here starts or holds anything before the first cell.

mod api;
mod cell;
mod facts;
mod inbox;
mod interpreter;
mod kernel;
mod outputs;
mod process;
mod repl;
mod sessions;
mod zmtp;

use std::{
    cell::{OnceCell, RefCell},
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    Result,
    code::{CellStatus, Language},
    places,
};
use tokio::{sync::Semaphore, time::timeout};

pub use self::facts::python_names;
use self::{
    cell::{Cell, Keep, Order},
    interpreter::{Interpreter, Outcome},
    process::{Launch, Runtime},
    sessions::{Session, Sessions},
};
use crate::{
    checks,
    guard::{Action, Caller, Origin},
    routes::Routes,
    service::Service,
    workload::Workload,
};

const PYTHON_IDLE: Duration = Duration::from_mins(30);
const NODE_IDLE: Duration = Duration::from_hours(24);
/// Cells without a session that run at once, as each has an interpreter of its own.
const PLACES: usize = 8;
const SPARE_LIFETIME: Duration = Duration::from_mins(2);
/// Ended cells that waited for a person, and whose callers have not come back.
const MAX_UNREPORTED: usize = 16;

pub struct Code {
    workload: Rc<Workload>,
    python: Rc<Sessions>,
    node: Rc<Sessions>,
    /// Those whose end no caller has been told of.
    cells: RefCell<Vec<Rc<Cell>>>,
    places: Semaphore,
    spare: RefCell<Option<Spare>>,
    /// The major version of `node`.
    node_major: OnceCell<String>,
}

/// A kernel that has started ahead of its cell.
struct Spare {
    kernel: Interpreter,
    runtime: Runtime,
    /// A version manager may choose the Python by it.
    folder: PathBuf,
}

impl Service for Code {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        api::register(&self, routes);
        facts::register(&self, routes);
    }

    fn busy(&self) -> bool {
        self.cells.borrow().iter().any(|cell| cell.is_running())
    }
}

impl Code {
    pub fn new(workload: Rc<Workload>) -> Rc<Self> {
        let most = workload.config.max_sessions;
        Rc::new(Self {
            workload,
            python: Sessions::new(most, PYTHON_IDLE),
            node: Sessions::new(most, NODE_IDLE),
            cells: RefCell::default(),
            places: Semaphore::new(PLACES),
            spare: RefCell::default(),
            node_major: OnceCell::new(),
        })
    }

    fn sessions(&self, language: Language) -> &Rc<Sessions> {
        match language {
            Language::Python => &self.python,
            Language::Javascript => &self.node,
        }
    }

    /// Runs a cell, or joins the one that `order` repeats while that waits for approval.
    async fn execute(
        self: &Rc<Self>,
        order: Order,
        action: Rc<Action>,
    ) -> Result<(Rc<Cell>, Outcome)> {
        let repeats = |cell: &&Rc<Cell>| cell.action.has_waited() && cell.order == order;
        let first = self.cells.borrow().iter().find(repeats).cloned();
        let (caller, cell) = match first {
            Some(first) => (first.action.join(&action), first),
            None => (Caller::FIRST, self.start(order, action)?),
        };
        let outcome = cell.follow(caller).await;
        if !outcome.as_ref().is_ok_and(|outcome| outcome.status == CellStatus::Running) {
            self.cells.borrow_mut().retain(|other| !Rc::ptr_eq(other, &cell));
        }
        Ok((cell, outcome?))
    }

    fn start(self: &Rc<Self>, order: Order, action: Rc<Action>) -> Result<Rc<Cell>> {
        order.folder.iter().try_for_each(|folder| checks::folder("cwd", folder))?;
        let (sessions, runtime) = (self.sessions(order.language), order.runtime());
        let session = match &order.keep {
            Keep::Nothing => Session::new(String::new(), runtime, Duration::ZERO),
            Keep::ForAWhile => sessions.open_temporary(&runtime),
            Keep::InNewSession => sessions.open(None, &runtime, true)?.0,
            Keep::In(id) => sessions.open(Some(id), &runtime, order.program.is_some())?.0,
        };
        let cell = Cell::start(self, order, session, action);
        let mut cells = self.cells.borrow_mut();
        let mut ended = cells.iter().filter(|cell| !cell.is_running()).count();
        cells.retain(|cell| {
            let is_forgotten = ended > MAX_UNREPORTED && !cell.is_running();
            ended -= usize::from(is_forgotten);
            !is_forgotten
        });
        cells.push(cell.clone());
        Ok(cell)
    }

    fn take_spare(&self, runtime: &Runtime, folder: &Path) -> Option<Interpreter> {
        let fits = |spare: &mut Spare| spare.runtime == *runtime && spare.folder == folder;
        let kernel = self.spare.borrow_mut().take_if(fits)?.kernel;
        kernel.process.is_alive().then_some(kernel)
    }

    /// Prepares for another cell like `last`, and returns when that is no longer expected.
    async fn keep_spare(&self, last: Rc<Cell>) {
        // In a project, a process that runs between calls would be blamed for the user's own edits.
        let is_project = !self.workload.config.host_folders.is_empty();
        // A policy that does not simply allow cells gets no kernel that nobody asked for.
        if is_project || last.action.is_held() || self.spare.borrow().is_some() {
            return;
        }
        let runtime = last.session.runtime.clone();
        let folder =
            last.order.folder.as_deref().unwrap_or(places::workspace().as_ref()).to_owned();
        drop(last);
        let origin = Origin::service(&self.workload.guard);
        let launch =
            Launch { workload: &self.workload, runtime: &runtime, folder: &folder, origin };
        let Ok(kernel) = Interpreter::start(&launch, true) else { return };
        let child = kernel.process.child.clone();
        self.spare.replace(Some(Spare { kernel, runtime, folder }));
        _ = timeout(SPARE_LIFETIME, child.wait()).await;
        self.spare.borrow_mut().take_if(|spare| spare.kernel.process.child.pid == child.pid);
    }
}
