//! Passes the shell between the guest and whoever types on its terminal.

use std::time::Duration;

use belljar_protocol::{Error, Result};
use tokio::time::timeout;

use super::{Driver, Event, KILLED, Sink};
use crate::shell::{
    dialect::{self, Report},
    session::Keyboard,
};

/// For the shell to answer, with whatever hooks the user gave its prompt.
const HANDOVER_LIMIT: Duration = Duration::from_secs(5);
const EDITOR_LIMIT: Duration = Duration::from_millis(500);

impl Driver {
    pub(super) async fn while_idle(&mut self, event: Event) {
        match event {
            Event::Report(Report::Prompt { status }) if self.given => {
                if self.session.typed_status.get().is_some() {
                    self.drain();
                    self.session.typed_status.set(Some(status));
                }
                self.session.set_keyboard(Keyboard::Prompt);
            }
            // It came too late for the command that asked.
            Event::Report(Report::Taken) => {
                self.given = false;
                self.session.set_keyboard(Keyboard::Nobody);
                self.offer_prompt().await;
            }
            Event::Exit(code) => {
                self.drain();
                let session = &self.session;
                session.typed_status.update(|status| status.map(|_| code));
                session.display.borrow_mut().dismiss_viewers(code);
                // A session that only people have used is over when they leave its shell. One that
                // is killed, as when the sandbox stops, can be resumed.
                let personal = session.history.borrow().is_empty();
                let left = personal && code != KILLED && session.keyboard() != Keyboard::Nobody;
                session.set_keyboard(if left { Keyboard::Ended } else { Keyboard::Nobody });
            }
            _ => {}
        }
    }

    /// Shows the prompt if somebody is attached.
    pub(super) async fn offer_prompt(&mut self) {
        if !self.session.display.borrow().is_watched() {
            self.session.display.borrow_mut().screen.rest();
        } else if let Err(error) = self.give().await {
            let mut display = self.session.display.borrow_mut();
            display.show(format!("\r\n{error}\r\n").as_bytes());
            display.dismiss_viewers(1);
        }
    }

    pub(super) async fn give(&mut self) -> Result<()> {
        self.ensure_shell().await?;
        let Some(terminal) = self.terminal.clone().filter(|_| !self.given) else { return Ok(()) };
        if self.session.written_to.take() {
            terminal.discard_input();
        }
        self.session.display.borrow_mut().start_line();
        (self.sink, self.given, self.pristine) = (Sink::Display, true, None);
        self.pass_to(&self.session.typed);
        self.send(dialect::GIVE_LINE);
        let prompted = self.expect(|report| matches!(report, Report::Prompt { .. }));
        if let Ok(Err(code)) = timeout(HANDOVER_LIMIT, prompted).await {
            return Err(Error::refused(format_args!("the shell exited with code {code}")));
        }
        // Until the line editor is up, the kernel would echo and edit what is typed.
        let editor = async {
            while self.dialect.edits_lines() && !terminal.is_raw() {
                if let Event::Exit(code) = self.event().await {
                    return Err(Error::refused(format_args!("the shell exited with code {code}")));
                }
            }
            Ok(())
        };
        timeout(EDITOR_LIMIT, editor).await.unwrap_or(Ok(()))?;
        if std::mem::take(&mut self.cut_line) {
            _ = terminal.master.write_all(dialect::RESTORE_KEYS).await;
            self.session.half_typed.set(true);
        }
        self.session.set_keyboard(Keyboard::Prompt);
        Ok(())
    }

    /// Leaves a shell that reads its lines from the guest.
    pub(super) async fn take(&mut self) -> Result<()> {
        self.ensure_shell().await?;
        let Some(terminal) = self.terminal.clone().filter(|_| self.given) else { return Ok(()) };
        if self.session.runs_typed_command() {
            return Err(self.session.busy_error());
        }
        self.drain();
        self.session.set_keyboard(Keyboard::Nobody);
        self.sink = Sink::Muted(Vec::new());
        self.cut_line = self.session.half_typed.take() && self.dialect.can_paste();
        let taken = timeout(HANDOVER_LIMIT, async {
            _ = terminal.master.write_all(dialect::TAKE_KEYS).await;
            self.expect(|report| report == Report::Taken).await
        });
        let taken = taken.await;
        self.drain();
        self.sink = Sink::Display;
        if taken.is_err() {
            self.session.set_keyboard(Keyboard::Typed);
            return Err(self.session.busy_error());
        }
        self.given = false;
        // What the line editor wrote was muted: end bracketed paste and wipe its prompt.
        self.session.display.borrow_mut().show(b"\x1b[?2004l\r\x1b[K\r");
        self.ensure_shell().await
    }
}
