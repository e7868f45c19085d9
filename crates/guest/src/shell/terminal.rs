//! A session's PTY. It outlives any one shell, so that background jobs keep their terminal.

use std::{
    borrow::Cow,
    cell::Cell,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use belljar_protocol::frame::TerminalSize;
use rustix::{
    process::Pid,
    termios::{self, InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector, Termios},
};

use crate::pty::Channel;

/// The output of one command after which it counts as a flood.
const FLOOD: usize = 64 << 10;

pub struct Terminal {
    pub master: Channel,
    slave: OwnedFd,
    initial: Termios,
    newlines: Cell<Newlines>,
}

/// Who turns LF into CR LF. The kernel is five times slower with that job than without, so the
/// guest takes it over during a flood.
#[derive(Clone, Copy, PartialEq)]
enum Newlines {
    Kernel,
    /// The kernel, while a command has written no more than this.
    KernelUntilFlood(usize),
    Guest,
    /// The kernel again, but a program may yet restore the modes that it saw during the flood.
    KernelAfterFlood,
}

impl Terminal {
    pub fn open(size: TerminalSize) -> io::Result<Self> {
        let (master, slave) = Channel::terminal(size)?;
        let mut initial = termios::tcgetattr(&slave)?;
        initial.input_modes |= InputModes::IUTF8;
        let terminal = Self { master, slave, initial, newlines: Cell::new(Newlines::Kernel) };
        terminal.reset();
        Ok(terminal)
    }

    pub fn slave(&self) -> BorrowedFd<'_> {
        self.slave.as_fd()
    }

    pub fn path(&self) -> Option<PathBuf> {
        Some(termios::ttyname(&self.slave, Vec::new()).ok()?.into_string().ok()?.into())
    }

    pub fn foreground_group(&self) -> Option<Pid> {
        termios::tcgetpgrp(&self.master).ok()
    }

    /// Whether a program takes keys one at a time, as a line editor does.
    pub fn is_raw(&self) -> bool {
        self.modes().is_some_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
    }

    /// Whether a program reads whole lines that are not shown, as for a password.
    pub fn hides_input(&self) -> bool {
        let relevant = LocalModes::ICANON | LocalModes::ECHO;
        self.modes().is_none_or(|modes| modes.local_modes & relevant == LocalModes::ICANON)
    }

    pub fn has_unread_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.slave).is_ok_and(|count| count > 0)
    }

    pub fn discard_input(&self) {
        _ = termios::tcflush(&self.slave, QueueSelector::IFlush);
    }

    /// Undoes whatever modes a program left behind.
    pub fn reset(&self) {
        self.set_modes(&self.initial);
    }

    pub fn begin_command(&self) {
        self.discard_input();
        self.newlines.set(Newlines::KernelUntilFlood(0));
    }

    /// Calls `drain` for the output that is still on its way.
    pub fn end_command(&self, drain: impl FnOnce()) {
        if matches!(self.newlines.get(), Newlines::Guest | Newlines::KernelAfterFlood) {
            self.process_output_if(true, |_| true);
        } else {
            self.newlines.set(Newlines::Kernel);
        }
        drain();
        self.newlines.set(Newlines::Kernel);
    }

    /// `bytes`, just read, as a terminal emulator should get them.
    pub fn for_display<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        match self.newlines.get() {
            Newlines::KernelUntilFlood(count) if count < FLOOD => {
                self.newlines.set(Newlines::KernelUntilFlood(count + bytes.len()));
            }
            Newlines::KernelUntilFlood(_) => {
                let switched = self.process_output_if(false, |modes| {
                    modes.local_modes.contains(LocalModes::ICANON)
                        && modes.output_modes == self.initial.output_modes
                });
                let next = if switched { Newlines::Guest } else { Newlines::KernelUntilFlood(0) };
                self.newlines.set(next);
            }
            Newlines::Guest => {
                if memchr::memchr(0x1b, bytes).is_some() && self.is_raw() {
                    // A program that draws has begun. One that also turned signals off wants no
                    // output processing.
                    self.process_output_if(true, |modes| {
                        modes.local_modes.contains(LocalModes::ISIG)
                    });
                    self.newlines.set(Newlines::KernelAfterFlood);
                }
                return Cow::Owned(with_carriage_returns(bytes));
            }
            Newlines::Kernel | Newlines::KernelAfterFlood => {}
        }
        Cow::Borrowed(bytes)
    }

    fn process_output_if(&self, on: bool, condition: impl FnOnce(&Termios) -> bool) -> bool {
        let Some(mut modes) = self.modes().filter(condition) else { return false };
        modes.output_modes.set(OutputModes::OPOST, on);
        self.set_modes(&modes);
        true
    }

    fn modes(&self) -> Option<Termios> {
        termios::tcgetattr(&self.master).ok()
    }

    fn set_modes(&self, modes: &Termios) {
        _ = termios::tcsetattr(&self.master, OptionalActions::Now, modes);
    }
}

pub fn with_carriage_returns(bytes: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(bytes.len() * 2);
    for &byte in bytes {
        if byte == b'\n' {
            result.push(b'\r');
        }
        result.push(byte);
    }
    result
}
