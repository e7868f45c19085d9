//! A command from its start to its end.

use std::{convert::identity, io, rc::Rc, time::Duration};

use belljar_protocol::{Result, shell::ShellStatus};
use rustix::process::{Pid, Signal, getpgid, kill_process_group};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{Driver, Event, Sink};
use crate::{
    guard::{Action, Caller},
    process_tree::{self, Process},
    shell::{
        command::{Command, Order, Outcome},
        dialect::{self, Report},
        session::Keyboard,
        terminal::with_carriage_returns,
    },
};

/// For each step of stopping a command, before the next and harsher one.
const GRACE: Duration = Duration::from_millis(150);
/// An interrupt can hit the very line that asks for a command's end, so it is asked for again.
const REMINDER: Duration = Duration::from_secs(1);
/// Output that passes through another process, as after `exec > >(tee log)`, arrives late.
const RELAY_QUIET: Duration = Duration::from_millis(25);

/// The jobs from before a command, which stopping it leaves alone.
#[derive(Default)]
pub(super) struct EarlierJobs {
    processes: Vec<Process>,
    groups: Vec<Pid>,
}

impl Driver {
    pub(super) async fn run(&mut self, order: Order, reply: oneshot::Sender<Result<Rc<Command>>>) {
        let deadline = order.hard_timeout.map(|limit| Instant::now() + limit);
        if let Err(error) = self.take().await {
            self.session.claimed.set(false);
            _ = reply.send(Err(error));
            return;
        }
        let limit = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let (command, session) = (self.accept(order), self.session.clone());
        let mut reply = Some(reply);
        let mut announce = || _ = reply.take().map(|reply| reply.send(Ok(command.clone())));
        let outcome = tokio::select! {
            biased;
            outcome = self.carry_out(&command, limit, &mut announce) => outcome.unwrap_or_else(identity),
            never = session.tell_of_waits(&command.action, Caller::FIRST) => match never {},
        };
        self.finish(&command, outcome);
        announce();
    }

    /// Makes it the session's latest command.
    fn accept(&mut self, order: Order) -> Rc<Command> {
        self.drain();
        let session = &self.session;
        let command = session.history.borrow_mut().add(order, &session.state.borrow().folder);
        session.typed_status.set(None);
        let text =
            command.brief_text().replace(|c: char| c.is_control() && !"\n\t".contains(c), " ");
        let shown =
            format!("{}{}\n", command.prompt.replace(char::is_control, " "), text.trim_end());
        let mut display = session.display.borrow_mut();
        display.start_line();
        display.show(&with_carriage_returns(shown.as_bytes()));
        command
    }

    /// The error is the outcome of a command that did not start.
    async fn carry_out(
        &mut self,
        command: &Rc<Command>,
        limit: Option<Duration>,
        mut announce: impl FnMut(),
    ) -> Result<Outcome, Outcome> {
        if command.action.is_held() {
            self.hear(command, &mut announce).await?;
        }
        let earlier = self.begin(command).map_err(|error| {
            let reason = format!("belljar: the command could not be passed to the shell: {error}");
            self.not_run(command, "failed", &reason)
        })?;
        let number = self.shell.as_ref().map_or(0, |shell| shell.commands);
        let stop = async {
            tokio::select! {
                () = command.action.runs_for(limit) => ShellStatus::HardTimeout,
                () = command.too_silent.notified() => ShellStatus::NoChangeTimeout,
            }
        };
        let outcome = tokio::select! {
            biased;
            code = self.until_end(number, announce) => Outcome::Exited(code),
            status = stop => {
                self.stop(number, &earlier).await;
                Outcome::Stopped(status)
            }
        };
        if self.shell.is_none() {
            self.strays.extend(earlier.processes);
        }
        Ok(outcome)
    }

    /// Every command starts here.
    fn begin(&mut self, command: &Rc<Command>) -> io::Result<EarlierJobs> {
        let earlier = self.pass_to(&command.action);
        let (Some(shell), Some(terminal)) = (&mut self.shell, &self.terminal) else {
            unreachable!("`take` leaves a shell")
        };
        let script = self.dialect.command(&command.text, command.folder.as_deref(), shell.carried);
        shell.write_file(&script)?;
        shell.commands += 1;
        terminal.begin_command();
        shell.send(&self.dialect.source_line());

        self.pristine.take_if(|shell| !dialect::leaves_no_trace(&command.text, &shell.inner_words));
        self.session.active_at.set(Instant::now());
        self.sink = Sink::Command(command.clone());
        Ok(earlier)
    }

    /// What the shell starts from now on belongs to `action`.
    pub(super) fn pass_to(&self, action: &Rc<Action>) -> EarlierJobs {
        let Some(shell) = &self.shell else { return EarlierJobs::default() };
        let processes = shell.jobs();
        let groups = processes.iter().filter_map(|job| getpgid(Some(job.pid)).ok());
        let groups: Vec<_> = groups.filter(|group| *group != shell.child.pid).collect();
        shell.origin.pass_to(action.clone(), &groups);
        EarlierJobs { processes, groups }
    }

    /// Every command ends here.
    pub(super) fn finish(&mut self, command: &Command, outcome: Outcome) {
        if let Some(terminal) = self.terminal.clone() {
            terminal.end_command(|| self.drain());
            if self.shell.is_none() || matches!(outcome, Outcome::Stopped(_)) {
                terminal.reset();
            }
        }
        let mut transcript = command.transcript.borrow_mut();
        let screen = transcript.on_alternate_screen().then(|| {
            let mut display = self.session.display.borrow_mut();
            let screen = display.screen.text();
            display.show(b"\x1b[?1049l\x1b[?25h");
            screen
        });
        transcript.finish(screen);
        drop(transcript);
        command.end(outcome);
        self.session.claimed.set(false);
        self.session.set_keyboard(Keyboard::Nobody);
    }

    /// Returns the exit code of the shell's command `number`, or of the shell itself.
    async fn until_end(&mut self, number: u64, mut on_start: impl FnMut()) -> i32 {
        let mut reminder = std::pin::pin!(sleep(REMINDER));
        loop {
            let event = tokio::select! {
                biased;
                event = self.event() => event,
                () = &mut reminder => {
                    if self.shell.as_ref().is_some_and(|shell| !shell.has_unread_lines()) {
                        self.send(&dialect::end_line(number));
                    }
                    reminder.as_mut().reset(Instant::now() + REMINDER);
                    continue;
                }
            };
            match event {
                // Not sent sooner, as an interrupt makes some shells drop what they read ahead.
                Event::Report(Report::Started) => {
                    self.send(&dialect::end_line(number));
                    self.session.set_keyboard(Keyboard::Command);
                    on_start();
                }
                Event::Report(Report::Ended { number: ended, carried, redirected })
                    if ended == number =>
                {
                    self.shell.iter_mut().for_each(|shell| shell.carried = carried);
                    for _ in 0..if redirected { 8 } else { 0 } {
                        if timeout(RELAY_QUIET, self.event()).await.is_err() {
                            break;
                        }
                    }
                    return carried.status;
                }
                Event::Exit(code) => return code,
                _ => {}
            }
        }
    }

    /// Interrupts the command, kills all that it started, and as a last resort kills the shell.
    async fn stop(&mut self, number: u64, earlier: &EarlierJobs) {
        self.pristine = None;
        let Some(shell) = &self.shell else { return };
        shell.signal(Signal::VTALARM);
        if let Some(group) = self.terminal.as_ref().and_then(|terminal| terminal.foreground_group())
        {
            _ = kill_process_group(group, Signal::INT);
        }
        let before = self.strays.clone();
        let mut ended = timeout(GRACE, self.until_end(number, || {})).await.is_ok();
        if !ended {
            // The first may have come before the command began.
            self.shell.iter().for_each(|shell| shell.signal(Signal::VTALARM));
        }
        self.kill_new_processes(earlier);
        if !ended {
            self.send(&dialect::end_line(number));
            ended = timeout(4 * GRACE, self.until_end(number, || {})).await.is_ok();
            self.kill_new_processes(earlier);
        }
        if !ended && let Some(shell) = &self.shell {
            shell.signal(Signal::KILL);
            _ = self.expect(|_| false).await;
        }
        // A shell that died has left its processes among the strays.
        let is_new = |job: &&Process| !before.contains(job) && !earlier.holds(**job);
        for job in self.strays.iter().filter(is_new) {
            process_tree::signal_tree(job.pid, Signal::KILL);
        }
    }

    fn kill_new_processes(&self, earlier: &EarlierJobs) {
        if let Some(shell) = self.shell.as_ref().filter(|shell| shell.child.exit_code().is_none()) {
            let mut spared = shell.jobs();
            spared.retain(|job| earlier.holds(*job));
            process_tree::signal_descendants(shell.child.pid, &spared, Signal::KILL);
        }
    }
}

impl EarlierJobs {
    fn holds(&self, process: Process) -> bool {
        self.processes.contains(&process)
            || getpgid(Some(process.pid)).is_ok_and(|group| self.groups.contains(&group))
    }
}
