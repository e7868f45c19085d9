//! Hands a terminal's output to its screen and to everybody who is attached.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
};

use belljar_protocol::frame::TerminalSize;
use bytes::{Bytes, BytesMut};
use tokio::sync::Notify;

use super::screen::Screen;

/// A viewer that falls this far behind gets the screen redrawn, in place of what it missed.
const MAX_BACKLOG: usize = 4 << 20;
const FRAME: usize = 64 << 10;
/// Wide, because programs cut or wrap their output to fit.
const DEFAULT_SIZE: TerminalSize = TerminalSize { cols: 200, rows: 50 };

pub struct Display {
    pub screen: Screen,
    viewers: Vec<Weak<Viewer>>,
    /// The start of what may become a question to the terminal.
    question: Vec<u8>,
    at_line_start: bool,
}

#[derive(Default)]
pub struct Viewer {
    backlog: RefCell<BytesMut>,
    lagged: Cell<bool>,
    exit_code: Cell<Option<i32>>,
    changed: Notify,
}

pub enum Update {
    Output(Bytes),
    Exit(i32),
}

impl Default for Display {
    fn default() -> Self {
        let screen = Screen::new(DEFAULT_SIZE);
        Self { screen, viewers: Vec::new(), question: Vec::new(), at_line_start: true }
    }
}

impl Display {
    /// It sees all later output, until it is dropped.
    pub fn add_viewer(&mut self) -> Rc<Viewer> {
        let viewer = Rc::default();
        self.viewers.retain(|viewer| viewer.strong_count() > 0);
        self.viewers.push(Rc::downgrade(&viewer));
        viewer
    }

    pub fn is_watched(&self) -> bool {
        self.viewers.iter().any(|viewer| viewer.strong_count() > 0)
    }

    pub fn dismiss_viewers(&mut self, exit_code: i32) {
        for viewer in self.viewers.drain(..).filter_map(|viewer| viewer.upgrade()) {
            viewer.exit_code.set(Some(exit_code));
            viewer.changed.notify_one();
        }
    }

    pub fn start_line(&mut self) {
        if !self.at_line_start {
            self.show(b"\r\n");
        }
    }

    /// Returns the answers to any questions, when no real terminal is there to give them.
    pub fn show(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.at_line_start = bytes.last().map_or(self.at_line_start, |byte| b"\r\n".contains(byte));
        if self.is_watched() {
            self.viewers.iter().filter_map(Weak::upgrade).for_each(|viewer| viewer.push(bytes));
            self.screen.feed(bytes);
            return Vec::new();
        }
        let (mut answers, mut fed, mut at) = (Vec::new(), 0, 0);
        while at < bytes.len() {
            if self.question.is_empty() {
                let Some(escape) = memchr::memchr(0x1b, &bytes[at..]) else { break };
                at += escape;
            } else if bytes[at] == 0x1b {
                self.question.clear();
            }
            self.question.push(bytes[at]);
            at += 1;
            match &self.question[1..] {
                b"" | b"[" | b"[0" | b"[5" | b"[6" => continue,
                b"[c" | b"[0c" => answers.extend(b"\x1b[?1;2c"),
                b"[5n" => answers.extend(b"\x1b[0n"),
                b"[6n" => {
                    self.screen.feed(&bytes[std::mem::replace(&mut fed, at)..at]);
                    let (row, column) = self.screen.cursor();
                    answers.extend(format!("\x1b[{row};{column}R").bytes());
                }
                _ => {}
            }
            self.question.clear();
        }
        self.screen.feed(&bytes[fed..]);
        answers
    }
}

impl Viewer {
    fn push(&self, bytes: &[u8]) {
        let mut backlog = self.backlog.borrow_mut();
        if self.lagged.get() || backlog.len() > MAX_BACKLOG {
            self.lagged.set(true);
            *backlog = BytesMut::new();
        } else {
            backlog.extend_from_slice(bytes);
        }
        self.changed.notify_one();
    }

    pub async fn next(&self, display: &RefCell<Display>) -> Update {
        loop {
            if self.lagged.take() {
                let replay = display.borrow_mut().screen.replay();
                return Update::Output([b"\x1bc", &replay[..]].concat().into());
            }
            match self.backlog.take() {
                mut backlog if backlog.len() > FRAME => {
                    let frame = backlog.split_to(FRAME);
                    self.backlog.replace(backlog);
                    return Update::Output(frame.freeze());
                }
                backlog if !backlog.is_empty() => return Update::Output(backlog.freeze()),
                _ => {}
            }
            if let Some(code) = self.exit_code.get() {
                return Update::Exit(code);
            }
            self.changed.notified().await;
        }
    }
}
