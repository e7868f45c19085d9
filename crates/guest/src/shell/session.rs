//! A session as its callers see it. Its [`Driver`] does all that takes several steps.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    Error, Result,
    frame::TerminalSize,
    guard::{Pass, Report},
    shell::{ShellProgress, ShellStatus},
};
use jiff::Timestamp;
use rustix::process::Pid;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout},
};

use super::{
    command::{Command, History, Order, Outcome},
    display::Display,
    driver::{Driver, Request},
    echo::Echo,
    input_probe,
    pool::Pool,
    process::State,
    terminal::{Terminal, with_carriage_returns},
};
use crate::guard::{Action, Caller};

/// Bounds the emulator's memory.
const MAX_SIZE: TerminalSize = TerminalSize { cols: 1000, rows: 500 };
/// How long a command waits for a line that a person has just entered.
const PATIENCE: Duration = Duration::from_millis(250);

/// Who gets what is typed on the terminal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keyboard {
    /// The shell is absent, or listens to the guest.
    Nobody,
    /// A command from the API.
    Command,
    /// A command from the API that waits for approval. It takes only Ctrl-C.
    Held,
    /// The shell's prompt.
    Prompt,
    /// A command that was entered at the prompt.
    Typed,
    /// The session is over.
    Ended,
}

pub struct Session {
    pub id: String,
    pub created_at: Timestamp,
    pub used_at: Cell<Timestamp>,
    /// False while its id has only been handed out, by a command that came without one.
    pub named: Cell<bool>,
    /// Zero means never.
    pub silence_limit: Cell<Duration>,
    pub state: RefCell<State>,
    pub history: RefCell<History>,
    pub display: RefCell<Display>,
    pub keyboard: watch::Sender<Keyboard>,
    /// Of the latest input or output.
    pub active_at: Cell<Instant>,
    /// Set while the latest command is one that was entered at the prompt.
    pub typed_status: Cell<Option<i32>>,
    /// Stands for all that is entered at the prompt.
    pub typed: Rc<Action>,
    echo: RefCell<Echo>,
    /// Something was typed that has not been entered.
    pub half_typed: Cell<bool>,
    /// Input came through the API, and must not be left for a person's prompt to run.
    pub written_to: Cell<bool>,
    /// From when a command is accepted to its end.
    pub claimed: Cell<bool>,
    /// The terminal, and the shell on it.
    pub live: RefCell<Option<(Rc<Terminal>, Pid)>>,
    pub requests: RefCell<Option<mpsc::UnboundedSender<Request>>>,
    pub pool: Rc<Pool>,
}

impl Session {
    pub fn new(id: String, state: State, created_at: Timestamp, pool: Rc<Pool>) -> Rc<Self> {
        Rc::new(Self {
            id,
            created_at,
            used_at: Cell::new(created_at),
            named: Cell::new(true),
            silence_limit: Cell::new(Duration::from_secs(120)),
            state: RefCell::new(state),
            history: RefCell::default(),
            display: RefCell::default(),
            keyboard: watch::Sender::new(Keyboard::Nobody),
            active_at: Cell::new(Instant::now()),
            typed_status: Cell::new(None),
            typed: Action::nameless(pool.launcher.guard()),
            echo: RefCell::default(),
            half_typed: Cell::new(false),
            written_to: Cell::new(false),
            claimed: Cell::new(false),
            live: RefCell::default(),
            requests: RefCell::default(),
            pool,
        })
    }

    pub fn keyboard(&self) -> Keyboard {
        *self.keyboard.borrow()
    }

    pub fn set_keyboard(&self, keyboard: Keyboard) {
        if self.keyboard() != Keyboard::Ended {
            self.keyboard.send_replace(keyboard);
        }
    }

    pub async fn until(&self, condition: impl Fn(Keyboard) -> bool) {
        _ = self.keyboard.subscribe().wait_for(|keyboard| condition(*keyboard)).await;
    }

    pub fn working_dir(&self) -> String {
        self.state.borrow().folder.to_string_lossy().into()
    }

    /// Whether it has no shell, which the next request would start.
    pub fn is_parked(&self) -> bool {
        self.requests.borrow().is_none()
    }

    pub fn runs_typed_command(&self) -> bool {
        match (self.keyboard(), &*self.live.borrow()) {
            (Keyboard::Typed, _) => true,
            // The second of two lines that were entered together.
            (Keyboard::Prompt, Some((terminal, shell))) => {
                terminal.foreground_group().is_some_and(|group| group != *shell)
            }
            _ => false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.claimed.get() || self.runs_typed_command()
    }

    /// The latest command, unless another has been typed since.
    pub fn latest(&self) -> Option<Rc<Command>> {
        self.history.borrow().latest().filter(|_| self.typed_status.get().is_none())
    }

    /// Of `command`, or else of what was typed at the prompt.
    pub fn progress(&self, command: Option<&Command>, waiting_for_input: bool) -> ShellProgress {
        let (status, exit_code) = match command.map(|command| command.outcome.get()) {
            Some(Some(Outcome::Exited(code) | Outcome::Unstarted(_, code))) => {
                (ShellStatus::Completed, Some(code))
            }
            Some(Some(Outcome::Stopped(status))) => (status, None),
            _ if self.keyboard() == Keyboard::Ended => (ShellStatus::Terminated, None),
            None if !self.is_busy() => (ShellStatus::Completed, self.typed_status.get()),
            _ => (ShellStatus::Running, None),
        };
        let waiting_for_input = waiting_for_input && status == ShellStatus::Running;
        ShellProgress { status, exit_code, waiting_for_input }
    }

    /// Of `command`, or else of what was typed at the prompt.
    pub fn action_of<'a>(&'a self, command: Option<&'a Command>) -> &'a Action {
        command.map_or(&self.typed, |command| &command.action)
    }

    /// Shows people a line from the guard.
    pub fn tell(&self, text: &str) {
        let text = text.replace(|c: char| c.is_control() && c != '\n', " ") + "\n";
        let mut display = self.display.borrow_mut();
        display.start_line();
        display.show(&with_carriage_returns(text.as_bytes()));
    }

    pub async fn tell_of_waits(&self, action: &Action, mut caller: Caller) -> Infallible {
        loop {
            self.tell(&action.next_wait(&mut caller).await);
        }
    }

    /// Logs the typed lines that `output` shows.
    pub fn note_echo(&self, output: &[u8]) {
        for line in self.echo.borrow_mut().shown(output) {
            self.pool
                .launcher
                .guard()
                .report(Report::Typed { action: line.action, text: line.text });
        }
    }

    async fn ask<T>(
        self: &Rc<Self>,
        request: impl FnOnce(oneshot::Sender<Result<T>>) -> Request,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        if self.keyboard() != Keyboard::Ended {
            let mut requests = self.requests.borrow_mut();
            _ = requests.get_or_insert_with(|| Driver::spawn(self.clone())).send(request(reply));
        } else {
            drop(reply);
        }
        answer.await.unwrap_or_else(|_| Err(Error::not_found("Session not found")))
    }

    pub async fn start_shell(self: &Rc<Self>) -> Result<()> {
        self.ask(Request::Start).await
    }

    /// Returns once the command has started, ended or begun to wait for approval.
    pub async fn run(self: &Rc<Self>, order: Order) -> Result<Rc<Command>> {
        if self.keyboard() == Keyboard::Typed {
            _ = timeout(PATIENCE, self.until(|keyboard| keyboard != Keyboard::Typed)).await;
        }
        if self.is_busy() {
            return Err(self.busy_error());
        }
        self.claimed.set(true);
        self.ask(|reply| Request::Run(order, reply)).await
    }

    pub fn busy_error(&self) -> Error {
        let origin = if self.runs_typed_command() { " that was typed on its terminal" } else { "" };
        Error::refused(format_args!(
            "session {} is busy with a command{origin}: wait for it, write \"\\u0003\" to \
             interrupt it, or use another session",
            self.id
        ))
    }

    /// Brings up the prompt, unless a command has the keyboard.
    pub async fn open_keyboard(self: &Rc<Self>) -> Result<()> {
        while self.keyboard() == Keyboard::Nobody {
            tokio::select! {
                result = self.ask(Request::Prompt) => result?,
                () = self.until(|keyboard| keyboard != Keyboard::Nobody) => {}
            }
        }
        Ok(())
    }

    /// Waits for room, and returns how many of `keys` were taken.
    pub async fn type_keys(self: &Rc<Self>, keys: &[u8], pass: Option<Pass>) -> Result<usize> {
        self.open_keyboard().await?;
        if self.keyboard() == Keyboard::Held {
            if keys.contains(&0x03) {
                self.set_keyboard(Keyboard::Nobody);
            }
            return Ok(keys.len());
        }
        let live = self.live.borrow().clone();
        let (terminal, _) = live.ok_or_else(|| Error::not_found("Session not found"))?;
        let hidden = terminal.hides_input();
        let count = terminal.master.write(keys).await.map_err(Error::failed)?;
        let keys = &keys[..count];
        self.typed.stand_for(pass);
        match hidden {
            true => _ = self.echo.take(),
            false => self.echo.borrow_mut().typed(keys, pass.map(|pass| pass.action)),
        }
        self.active_at.set(Instant::now());
        self.half_typed.set(!matches!(keys.last(), Some(b'\r' | b'\n' | 0x03)));
        if self.keyboard() == Keyboard::Prompt && memchr::memchr2(b'\r', b'\n', keys).is_some() {
            self.typed_status.set(Some(0));
            self.set_keyboard(Keyboard::Typed);
        }
        Ok(count)
    }

    pub fn resize(&self, size: TerminalSize) {
        // Some terminals report zero before they are laid out.
        if size.cols == 0 || size.rows == 0 {
            return;
        }
        let size =
            TerminalSize { cols: size.cols.min(MAX_SIZE.cols), rows: size.rows.min(MAX_SIZE.rows) };
        self.display.borrow_mut().screen.resize(size);
        if let Some((terminal, _)) = &*self.live.borrow() {
            _ = terminal.master.resize(size);
        }
    }

    pub async fn waits_for_input(&self) -> bool {
        let live = self.live.borrow().clone();
        let Some((terminal, shell)) = live.filter(|_| self.is_busy()) else { return false };
        let (Some(group), Some(path)) = (terminal.foreground_group(), terminal.path()) else {
            return false;
        };
        let probe = move || input_probe::waits_for_input(shell, group, &path);
        !terminal.has_unread_input() && tokio::task::spawn_blocking(probe).await.unwrap_or(false)
    }

    /// Returns once its processes have been killed.
    pub async fn end(&self) {
        self.set_keyboard(Keyboard::Ended);
        let requests = self.requests.take();
        if let Some(requests) = requests {
            requests.closed().await;
        }
    }
}
