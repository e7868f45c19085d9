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
use crate::truncate::cut_marker;

/// Commands whose whole output can be fetched.
pub const KEPT_WHOLE: usize = 10;
const KEPT_BRIEFLY: usize = 90;
const BRIEF_COMMAND: usize = 2000;

pub struct Order {
    pub text: String,
    /// To change to first.
    pub folder: Option<PathBuf>,
    pub hard_timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Exited(i32),
    Stopped(ShellStatus),
}

pub struct Command {
    pub number: u64,
    pub text: String,
    pub prompt: String,
    /// Background jobs add to it until the next command starts.
    pub transcript: RefCell<Transcript>,
    pub outcome: Cell<Option<Outcome>>,
    /// Asks for it to be stopped because of its silence.
    pub too_silent: Notify,
}

impl Command {
    pub fn brief_text(&self) -> String {
        let (head, rest) = self.text.split_at(self.text.floor_char_boundary(BRIEF_COMMAND));
        if rest.is_empty() { head.into() } else { head.to_owned() + &cut_marker(rest.len() as u64) }
    }

    pub fn record(&self) -> ConsoleRecord {
        let output = self.transcript.borrow().brief();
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

    pub fn add(&mut self, text: String, folder: &Path) -> Rc<Command> {
        if self.recent.len() == KEPT_WHOLE {
            if self.older.len() == KEPT_BRIEFLY {
                self.older.pop_front();
            }
            self.older.extend(self.recent.pop_front().map(|command| command.record()));
        }
        self.count += 1;
        let command = Rc::new(Command {
            number: self.count,
            text,
            prompt: format!("{}$ ", folder.display()),
            transcript: RefCell::default(),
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
