//! The task that owns a session's shell. It does one thing at a time, and all the while reads the
//! terminal.

mod hearing;
mod prompt;
mod run;

use std::{future::pending, rc::Rc, time::Duration};

use belljar_protocol::{Error, Result, shell::ShellStatus};
use rustix::process::{Signal, getsid};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{
    command::{Command, Order, Outcome},
    dialect::{self, Dialect, Report},
    display::Display,
    pool::{Pristine, Spare},
    process::Shell,
    session::{Keyboard, Session},
    terminal::Terminal,
};
use crate::process_tree::{self, Process};

/// For a shell's start, its user's start-up file included.
const START_LIMIT: Duration = Duration::from_secs(20);
const KILLED: i32 = 128 + Signal::KILL.as_raw();

pub enum Request {
    Start(oneshot::Sender<Result<()>>),
    /// Answered once the command has started, ended or begun to wait for approval.
    Run(Order, oneshot::Sender<Result<Rc<Command>>>),
    /// Hand the shell to the terminal's keyboard.
    Prompt(oneshot::Sender<Result<()>>),
    /// Give up the shell, unless the session has a name or a background job.
    Park,
}

enum Event {
    Output,
    Report(Report),
    Exit(i32),
}

/// Where the terminal's output goes.
enum Sink {
    /// The shell is starting or changing hands. Holds the last of what it said.
    Muted(Vec<u8>),
    Display,
    /// To the display and a transcript.
    Command(Rc<Command>),
}

pub struct Driver {
    session: Rc<Session>,
    dialect: Dialect,
    terminal: Option<Rc<Terminal>>,
    shell: Option<Shell>,
    sink: Sink,
    /// Whether the shell reads its lines from the terminal.
    given: bool,
    /// What a person had half typed waits in the line editor, to be pasted back.
    cut_line: bool,
    /// Set while the shell could serve another session.
    pristine: Option<Pristine>,
    /// Jobs of earlier shells.
    strays: Vec<Process>,
}

impl Driver {
    pub fn spawn(session: Rc<Session>) -> mpsc::UnboundedSender<Request> {
        let (sender, mut requests) = mpsc::unbounded_channel();
        let mut driver = Self {
            session: session.clone(),
            dialect: session.pool.launcher.dialect,
            terminal: None,
            shell: None,
            sink: Sink::Display,
            given: false,
            cut_line: false,
            pristine: None,
            strays: Vec::new(),
        };
        tokio::task::spawn_local(async move {
            tokio::select! {
                biased;
                () = session.until(|keyboard| keyboard == Keyboard::Ended) => driver.kill_all(),
                () = driver.serve(&mut requests) => {}
                never = session.tell_of_waits(&session.typed, session.typed.follower()) => match never {},
            }
            // Tells `Session::end` that this is done.
            drop(requests);
        });
        sender
    }

    /// Returns when the session is parked.
    async fn serve(&mut self, requests: &mut mpsc::UnboundedReceiver<Request>) {
        loop {
            let request = tokio::select! {
                biased;
                Some(request) = requests.recv() => request,
                event = self.event() => {
                    self.while_idle(event).await;
                    continue;
                }
            };
            let park = match request {
                Request::Start(reply) => {
                    _ = reply.send(self.ensure_shell().await);
                    false
                }
                Request::Prompt(reply) => {
                    if !reply.is_closed() {
                        _ = reply.send(self.give().await);
                    }
                    false
                }
                Request::Run(order, reply) => {
                    self.run(order, reply).await;
                    self.offer_prompt().await;
                    if self.pristine.is_none() && !self.session.named.get() {
                        self.session.pool.linger(&self.session);
                    }
                    self.pristine.is_some()
                }
                Request::Park => true,
            };
            if park && requests.is_empty() && self.park() {
                return;
            }
        }
    }

    /// Cancelling loses nothing.
    async fn event(&mut self) -> Event {
        let Some(terminal) = self.terminal.clone() else { return pending().await };
        let from_shell = async {
            let Some(shell) = &mut self.shell else { return pending().await };
            let child = shell.child.clone();
            tokio::select! {
                biased;
                report = shell.report() => Event::Report(report),
                code = child.wait() => Event::Exit(code),
            }
        };
        tokio::select! {
            biased;
            event = from_shell => {
                self.take_state(&event);
                event
            }
            Some(bytes) = terminal.master.read() => {
                self.show(&terminal, &bytes);
                Event::Output
            }
        }
    }

    fn take_state(&mut self, event: &Event) {
        let Some(shell) = &mut self.shell else { return };
        if !matches!(event, Event::Report(Report::Started | Report::Words)) {
            shell.read_state();
            self.session.state.replace(shell.state.clone());
        }
        if let Event::Exit(_) = event {
            let shell = shell.child.pid;
            let orphans = process_tree::descendants(process_tree::guest(), &[]).into_iter();
            self.strays.retain(|stray| stray.is_alive());
            self.strays.extend(orphans.filter(|orphan| getsid(Some(orphan.pid)) == Ok(shell)));
            (self.shell, self.pristine, self.given, self.cut_line) = (None, None, false, false);
        }
    }

    /// The next report that `wanted` accepts, or the shell's exit code.
    async fn expect(&mut self, wanted: impl Fn(Report) -> bool) -> Result<Report, i32> {
        loop {
            match self.event().await {
                Event::Report(report) if wanted(report) => return Ok(report),
                Event::Exit(code) => return Err(code),
                _ => {}
            }
        }
    }

    fn show(&mut self, terminal: &Terminal, bytes: &[u8]) {
        match &mut self.sink {
            Sink::Muted(said) => {
                said.extend_from_slice(bytes);
                said.drain(..said.len().saturating_sub(1000));
                return;
            }
            Sink::Command(command) => {
                command.transcript.borrow_mut().feed(bytes);
                command.printed.notify_waiters();
            }
            Sink::Display => {}
        }
        self.session.active_at.set(Instant::now());
        self.session.note_echo(bytes);
        let answers = self.session.display.borrow_mut().show(&terminal.for_display(bytes));
        if !answers.is_empty() {
            // A program that asks without reading can go without.
            _ = rustix::io::write(&terminal.master, &answers);
        }
    }

    fn drain(&mut self) {
        if let Some(terminal) = self.terminal.clone() {
            terminal.master.drain().for_each(|bytes| self.show(&terminal, &bytes));
        }
    }

    fn send(&self, line: &str) {
        if let Some(shell) = &self.shell {
            shell.send(line);
        }
    }

    /// Leaves a shell that is alive and ready.
    async fn ensure_shell(&mut self) -> Result<()> {
        if let Some(code) = self.shell.as_ref().and_then(|shell| shell.child.exit_code()) {
            self.take_state(&Event::Exit(code));
            self.session.set_keyboard(Keyboard::Nobody);
        }
        if self.shell.is_some() {
            return Ok(());
        }
        let result = self.start_shell().await;
        let Sink::Muted(said) = std::mem::replace(&mut self.sink, Sink::Display) else {
            return result.map_err(Error::refused);
        };
        result.map_err(|cause| {
            self.kill_shell();
            let said = String::from_utf8_lossy(&said);
            Error::refused(format_args!("{cause}; its last output was {said:?}"))
        })
    }

    async fn start_shell(&mut self) -> Result<(), String> {
        let failed = |error: std::io::Error| format!("the shell could not start: {error}");
        let session = self.session.clone();
        let (launcher, state) = (&session.pool.launcher, session.state.borrow().clone());
        let size = session.display.borrow().screen.size();
        let is_first = state.definitions.is_none() && self.terminal.is_none();
        if is_first && let Some(spare) = session.pool.take_spare(&state.folder) {
            spare.terminal.master.resize(size).map_err(failed)?;
            session.state.replace(spare.shell.state.clone());
            self.pristine = Some(spare.pristine).filter(|_| !session.named.get());
            self.adopt(spare.terminal, spare.shell);
            return Ok(());
        }

        let terminal = match self.terminal.clone() {
            Some(terminal) => terminal,
            None => Rc::new(Terminal::open(size).map_err(failed)?),
        };
        let shareable = is_first && !session.named.get() && self.dialect == Dialect::Bash;
        let startup_version = launcher.startup_version();
        let shell = launcher.start(&terminal, &state).await.map_err(failed)?;
        self.adopt(terminal, shell);
        self.sink = Sink::Muted(Vec::new());
        let ready = async {
            self.expect(|report| report == Report::Taken).await?;
            if shareable {
                self.send(dialect::WORDS_LINE);
                self.expect(|report| report == Report::Words).await?;
                let words = self.shell.as_ref().and_then(Shell::read_file);
                self.pristine =
                    words.and_then(|words| String::from_utf8(words).ok()).map(|inner_words| {
                        Pristine { folder: state.folder, startup_version, inner_words }
                    });
            }
            Ok::<_, i32>(())
        };
        let result = timeout(START_LIMIT, ready).await;
        self.drain();
        let problem = match result {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(code)) => format!("exited with code {code} as it started"),
            Err(_) => format!("was not ready after {START_LIMIT:?}"),
        };
        let advice = self.dialect.startup_file().map(|file| format!(" (check ~/{file})"));
        Err(format!("the shell {problem}{}", advice.unwrap_or_default()))
    }

    fn adopt(&mut self, terminal: Rc<Terminal>, shell: Shell) {
        self.session.live.replace(Some((terminal.clone(), shell.child.pid)));
        (self.terminal, self.shell) = (Some(terminal), Some(shell));
    }

    /// Returns false if the shell is still needed.
    fn park(&mut self) -> bool {
        let has_jobs = || self.shell.as_ref().is_some_and(|shell| !shell.jobs().is_empty());
        if self.session.named.get() || has_jobs() || self.strays.iter().any(|job| job.is_alive()) {
            if self.pristine.take().is_some() && !self.session.named.get() {
                self.session.pool.linger(&self.session);
            }
            return false;
        }
        self.session.requests.take();
        self.session.live.take();
        self.session.display.replace(Display::default());
        if let (Some(terminal), Some(mut shell), Some(pristine)) =
            (self.terminal.take(), self.shell.take(), self.pristine.take())
        {
            terminal.reset();
            shell.carried = dialect::Carried::default();
            self.session.pool.keep_spare(Spare { terminal, shell, pristine });
        }
        true
    }

    fn kill_shell(&mut self) {
        if let Some(shell) = self.shell.take().filter(|shell| shell.child.exit_code().is_none()) {
            process_tree::signal_tree(shell.child.pid, Signal::KILL);
        }
    }

    fn kill_all(&mut self) {
        self.drain();
        self.kill_shell();
        for stray in self.strays.drain(..).filter(|stray| stray.is_alive()) {
            process_tree::signal_tree(stray.pid, Signal::KILL);
        }
        let latest = self.session.history.borrow().latest();
        if let Some(command) = latest.filter(|command| command.outcome.get().is_none()) {
            self.finish(&command, Outcome::Stopped(ShellStatus::Terminated));
        }
        self.session.live.take();
        self.session.display.borrow_mut().dismiss_viewers(KILLED);
    }
}
