//! A command that came through the API, and a session's history of them.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use belljar_protocol::shell::{ConsoleRecord, ShellStatus};
use tokio::sync::Notify;

use super::transcript::Transcript;
use crate::{
    guard::{Action, Sample},
    truncate::cut_marker,
};

/// Commands whose whole output can be fetched.
pub const KEPT_WHOLE: usize = 10;
const KEPT_BRIEFLY: usize = 90;
const BRIEF_COMMAND: usize = 2000;
/// Of each end.
const BRIEF_OUTPUT: usize = 1000;

pub struct Order {
    pub text: String,
    /// To change to first.
    pub folder: Option<PathBuf>,
    pub hard_timeout: Option<Duration>,
    /// Its call named no session.
    pub sessionless: bool,
    pub action: Rc<Action>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Exited(i32),
    Stopped(ShellStatus),
    /// With the status for the log, and the exit code.
    Unstarted(&'static str, i32),
}

pub struct Command {
    pub number: u64,
    pub text: String,
    /// To change to first.
    pub folder: Option<PathBuf>,
    /// Where the shell was when it came.
    pub shell_folder: PathBuf,
    pub sessionless: bool,
    pub action: Rc<Action>,
    pub prompt: String,
    /// Background jobs add to it until the next command starts.
    pub transcript: RefCell<Transcript>,
    /// Wakes those who follow the transcript.
    pub printed: Notify,
    pub outcome: Cell<Option<Outcome>>,
    /// Asks for it to be stopped because of its silence.
    pub too_silent: Notify,
    /// Whether a caller has been told how it ended.
    pub reported: Cell<bool>,
}

impl Command {
    /// Sets the outcome and reports it to the guard.
    pub fn end(&self, outcome: Outcome) {
        self.outcome.set(Some(outcome));
        let (status, exit_code) = match outcome {
            Outcome::Exited(code) => ("completed", Some(code)),
            Outcome::Unstarted(status, code) => (status, Some(code)),
            Outcome::Stopped(ShellStatus::HardTimeout) => ("hard_timeout", None),
            Outcome::Stopped(ShellStatus::NoChangeTimeout) => ("no_change_timeout", None),
            Outcome::Stopped(_) => ("killed", None),
        };
        self.action.end(status, exit_code, self.transcript.borrow().ends(Sample::END));
    }

    /// Whether a call that repeats it should get its result, and start nothing.
    pub fn can_be_joined(&self) -> bool {
        self.action.has_waited() && !self.reported.get()
    }

    pub fn brief_text(&self) -> String {
        let (head, rest) = self.text.split_at(self.text.floor_char_boundary(BRIEF_COMMAND));
        if rest.is_empty() { head.into() } else { head.to_owned() + &cut_marker(rest.len() as u64) }
    }

    pub fn record(&self) -> ConsoleRecord {
        let output = self.transcript.borrow().ends(BRIEF_OUTPUT);
        ConsoleRecord { ps1: self.prompt.clone(), command: self.brief_text(), output }
    }
}

#[derive(Default)]
pub struct History {
    count: u64,
    older: VecDeque<ConsoleRecord>,
    recent: VecDeque<Rc<Command>>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn add(&mut self, order: Order, shell_folder: &Path) -> Rc<Command> {
        let folder = order.folder.as_deref().unwrap_or(shell_folder);
        order.action.begins_in(folder);
        if self.recent.len() == KEPT_WHOLE {
            if self.older.len() == KEPT_BRIEFLY {
                self.older.pop_front();
            }
            self.older.extend(self.recent.pop_front().map(|command| command.record()));
        }
        self.count += 1;
        let command = Rc::new(Command {
            number: self.count,
            text: order.text,
            prompt: format!("{}$ ", folder.display()),
            folder: order.folder,
            shell_folder: shell_folder.into(),
            sessionless: order.sessionless,
            action: order.action,
            reported: Cell::new(false),
            transcript: RefCell::default(),
            printed: Notify::new(),
            outcome: Cell::new(None),
            too_silent: Notify::new(),
        });
        self.recent.push_back(command.clone());
        command
    }

    pub fn latest(&self) -> Option<Rc<Command>> {
        self.recent.back().cloned()
    }

    pub fn find(&self, number: u64) -> Option<Rc<Command>> {
        self.recent.iter().find(|command| command.number == number).cloned()
    }

    pub fn console(&self) -> Vec<ConsoleRecord> {
        self.older
            .iter()
            .cloned()
            .chain(self.recent.iter().map(|command| command.record()))
            .collect()
    }

    pub fn forget(&mut self) {
        *self = Self { count: self.count, ..Self::default() };
    }
}
