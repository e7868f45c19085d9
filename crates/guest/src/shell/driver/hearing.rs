//! Holds a command back until the guard lets it run.

use std::{convert::Infallible, fs, path::PathBuf};

use super::Driver;
use crate::{
    guard::Caller,
    shell::{
        command::{Command, Outcome},
        exports,
        session::Keyboard,
    },
};

const INTERRUPTED: i32 = 130;

impl Driver {
    /// Leaves a shell that is ready, or else gives the outcome of a command that did not start.
    pub(super) async fn hear(
        &mut self,
        command: &Command,
        on_wait: impl FnOnce(),
    ) -> Result<(), Outcome> {
        let session = self.session.clone();
        let folder = command.folder.clone().unwrap_or_else(|| self.real_folder());
        let definitions = session.state.borrow().definitions.clone();
        let env = definitions.map(|text| exports::parse(&text)).unwrap_or_default();
        let interrupted = async {
            command.action.next_wait(&mut { Caller::FIRST }).await;
            session.set_keyboard(Keyboard::Held);
            on_wait();
            session.until(|keyboard| keyboard != Keyboard::Held).await;
        };
        let cleared = tokio::select! {
            biased;
            () = interrupted => {
                command.reported.set(true);
                return Err(Outcome::Unstarted("withdrawn", INTERRUPTED));
            }
            cleared = command.action.clearance(&folder, env) => cleared,
            never = self.keep_reading() => match never {},
        };
        session.set_keyboard(Keyboard::Nobody);
        cleared.map_err(|reason| self.not_run(command, "refused", &reason))?;
        // The shell may have died meanwhile.
        self.take().await.map_err(|error| self.not_run(command, "failed", &error.to_string()))
    }

    /// Makes `reason` the command's output.
    pub(super) fn not_run(
        &mut self,
        command: &Command,
        status: &'static str,
        reason: &str,
    ) -> Outcome {
        command.transcript.borrow_mut().feed(format!("{reason}\n").as_bytes());
        self.session.tell(reason);
        let code = command.action.unstarted_code.get();
        self.shell.iter_mut().for_each(|shell| shell.carried.status = code);
        self.pristine = None;
        Outcome::Unstarted(status, code)
    }

    /// `$PWD` is only a variable, and folders can be renamed.
    fn real_folder(&self) -> PathBuf {
        let link =
            self.shell.as_ref().map(|shell| format!("/proc/{}/cwd", shell.child.pid.as_raw_pid()));
        let real = link.and_then(|link| fs::read_link(link).ok());
        real.unwrap_or_else(|| self.session.state.borrow().folder.clone())
    }

    async fn keep_reading(&mut self) -> Infallible {
        loop {
            self.event().await;
        }
    }
}
