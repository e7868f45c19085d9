//! One command, from its start to its end.

use std::{
    cell::{Cell, OnceCell, RefCell},
    convert::Infallible,
    future::pending,
    ops::Range,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    Error, Result,
    bash::{BashCommandInfo, CommandStatus},
    random_id,
};
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

use super::launch::{Launcher, Setting, Waiting};
use crate::{
    guard::{Action, Caller, Sample},
    process_tree::{self, Process},
    pty::Channel,
    spool::Spool,
    workload::Child,
};

/// How long others that hold the pipes may still write after bash has ended, as `>(tee log)` does.
const LAST_OUTPUT: Duration = Duration::from_millis(50);
/// How long signalled processes may outlive their bash, to clean up.
const CLEAN_UP: Duration = Duration::from_secs(5);
/// How long a write waits for a command that takes no more input.
const INPUT_STALL: Duration = Duration::from_secs(10);

pub struct Command {
    pub id: String,
    pub text: String,
    pub setting: Setting,
    pub action: Rc<Action>,
    pub stdout: Stream,
    pub stderr: Stream,
    /// Whether a caller has been told how it ended.
    pub reported: Cell<bool>,
    pub refused: Cell<bool>,
    /// Set once the guard has let it start.
    child: OnceCell<Child>,
    /// A signal that came before that.
    withdrawal: watch::Sender<Option<Signal>>,
    /// Locked for a whole write, so that two never mix.
    stdin: Mutex<Option<Channel>>,
    /// The status that it will end with.
    fate: Cell<CommandStatus>,
    /// Descendants that were signalled. They leave the tree if bash ends first.
    signalled: RefCell<Vec<Process>>,
    sample: RefCell<Sample>,
    /// The exit code, once it has ended. Watchers also wake for new output.
    progress: watch::Sender<Option<i32>>,
}

#[derive(Default)]
pub struct Stream {
    pub spool: Spool,
    closed: Cell<bool>,
}

impl Stream {
    /// What there is from `offset` on. The rest of a character may be still to come.
    pub fn since(&self, offset: u64) -> Range<u64> {
        let end = match self.closed.get() {
            true => self.spool.len(),
            false => self.spool.len_of_whole_characters(),
        };
        offset.min(end)..end
    }
}

impl Command {
    pub fn start(
        launcher: &Rc<Launcher>,
        setting: Setting,
        text: String,
        hard_timeout: Option<Duration>,
        action: Rc<Action>,
    ) -> Rc<Self> {
        action.begins_in(&setting.folder);
        let command = Rc::new(Self {
            id: random_id(8),
            text,
            setting,
            action,
            stdout: Stream::default(),
            stderr: Stream::default(),
            reported: Cell::new(false),
            refused: Cell::new(false),
            child: OnceCell::new(),
            withdrawal: watch::Sender::new(None),
            stdin: Mutex::new(None),
            fate: Cell::new(CommandStatus::Completed),
            signalled: RefCell::default(),
            sample: RefCell::default(),
            progress: watch::Sender::new(None),
        });
        let (this, launcher) = (command.clone(), launcher.clone());
        tokio::task::spawn_local(async move {
            tokio::select! {
                biased;
                () = this.live(&launcher, hard_timeout) => {}
                never = this.tell_of_waits() => match never {},
            }
        });
        command
    }

    /// The one place where a command starts.
    async fn live(&self, launcher: &Rc<Launcher>, hard_timeout: Option<Duration>) {
        let mut withdrawal = self.withdrawal.subscribe();
        let variables = launcher.variables(&self.setting);
        let cleared = tokio::select! {
            biased;
            Ok(signal) = withdrawal.wait_for(Option::is_some) => {
                return self.end("withdrawn", 128 + signal.map_or(0, Signal::as_raw));
            }
            cleared = self.action.clearance(&self.setting.folder, variables) => cleared,
        };
        self.refused.set(cleared.is_err());
        let failed = |error| ("failed", format!("belljar: could not start bash: {error}"));
        let launched = cleared
            .map_err(|reason| ("refused", reason))
            .and_then(|()| launcher.launch(&self.setting).map_err(failed));
        let Waiting { child, origin, script, stdin, stdout, stderr } = match launched {
            Ok(bash) => bash,
            Err((status, reason)) => {
                self.add_output(&self.stderr, (reason + "\n").as_bytes());
                return self.end(status, self.action.unstarted_code.get());
            }
        };
        origin.pass_to(self.action.clone(), &[]);
        let child = self.child.get_or_init(|| child);
        *self.stdin.lock().await = stdin;
        self.progress.send_modify(|_| ());

        let pipes = [stdout, stderr];
        let exit_code = self.run(child, script, &pipes, hard_timeout).await;
        let status = match self.fate.get() {
            CommandStatus::TimedOut => "hard_timeout",
            CommandStatus::Killed => "killed",
            _ => "completed",
        };
        self.end(status, exit_code);
        launcher.command_ended(self.setting.clone());
        // Background jobs would die of a closed pipe, or stall on a full one.
        tokio::join!(self.collect(&pipes), async { self.stdin.lock().await.take() });
    }

    /// The one place where a command ends.
    fn end(&self, status: &str, exit_code: i32) {
        self.action.end(status, Some(exit_code), self.sample.take().into_text());
        self.progress.send_replace(Some(exit_code));
    }

    async fn tell_of_waits(&self) -> Infallible {
        let mut caller = Caller::FIRST;
        loop {
            let line = self.action.next_wait(&mut caller).await + "\n";
            self.stderr.spool.append(line.as_bytes());
            self.progress.send_modify(|_| ());
        }
    }

    fn add_output(&self, stream: &Stream, bytes: &[u8]) {
        stream.spool.append(bytes);
        if self.is_running() {
            self.sample.borrow_mut().add(bytes);
        }
    }

    /// Returns the exit code, with all that the command wrote in the spools.
    async fn run(
        &self,
        child: &Child,
        script: Channel,
        pipes: &[Channel; 2],
        limit: Option<Duration>,
    ) -> i32 {
        let send = async move {
            // This fails only if bash has ended, which its exit code tells.
            let _ = script.write_all(self.text.as_bytes()).await;
        };
        let enforce_limit = async {
            self.action.runs_for(limit).await;
            self.signal(Signal::KILL, CommandStatus::TimedOut);
        };
        let exit_code = tokio::select! {
            biased;
            exit_code = self.all_ended(child) => exit_code,
            (_, _, _, never) = async {
                tokio::join!(send, self.collect(pipes), enforce_limit, pending())
            } => never,
        };
        if timeout(LAST_OUTPUT, self.collect(pipes)).await.is_err() {
            for (pipe, stream) in pipes.iter().zip([&self.stdout, &self.stderr]) {
                pipe.drain().for_each(|bytes| self.add_output(stream, &bytes));
            }
        }
        exit_code
    }

    /// Returns when every writer has closed both pipes.
    async fn collect(&self, [stdout, stderr]: &[Channel; 2]) {
        let collect = async |pipe: &Channel, stream: &Stream| {
            while !stream.closed.get() {
                match pipe.read().await {
                    Some(bytes) => self.add_output(stream, &bytes),
                    None => stream.closed.set(true),
                }
                self.progress.send_modify(|_| ());
            }
        };
        tokio::join!(collect(stdout, &self.stdout), collect(stderr, &self.stderr));
    }

    async fn all_ended(&self, child: &Child) -> i32 {
        let exit_code = child.wait().await;
        let signalled = self.signalled.borrow().clone();
        let ended = || join_all(signalled.iter().map(|process| process.ended()));
        if timeout(CLEAN_UP, ended()).await.is_err() {
            self.signal(Signal::KILL, CommandStatus::Killed);
            // One that is stuck in the kernel must not hold the command for ever.
            let _ = timeout(CLEAN_UP, ended()).await;
        }
        exit_code
    }

    /// Signals bash and all that it started. `fate` becomes the status.
    pub fn signal(&self, signal: Signal, fate: CommandStatus) {
        let mut signalled = self.signalled.borrow_mut();
        let Some(child) = self.child.get() else {
            self.withdrawal.send_replace(Some(signal));
            return self.fate.set(fate);
        };
        if child.exit_code().is_none() {
            *signalled = process_tree::signal_tree(child.pid, signal);
            self.fate.set(fate);
        } else {
            let mut reached = Vec::new();
            for process in signalled.iter() {
                if !reached.contains(process) && process.is_alive() {
                    reached.extend(process_tree::signal_tree(process.pid, signal));
                }
            }
        }
    }

    pub async fn write(&self, input: &[u8], then_close: bool) -> Result<()> {
        if !self.has_started() {
            return Err(Error::refused("the command has not started; it waits for approval"));
        }
        let mut stdin = self.stdin.lock().await;
        let pipe = stdin.as_ref().ok_or_else(|| {
            Error::refused(
                "the command's standard input is closed; it is open only with async_mode, \
                 until close_stdin",
            )
        })?;
        let mut taken = 0;
        while taken < input.len() {
            let failure = match timeout(INPUT_STALL, pipe.write(&input[taken..])).await {
                Ok(Ok(count)) => {
                    taken += count;
                    continue;
                }
                Ok(Err(_)) => "closed its standard input",
                Err(_) => "is not reading its standard input",
            };
            return Err(Error::refused(format_args!(
                "the command {failure}; {taken} of {} bytes were written",
                input.len()
            )));
        }
        stdin.take_if(|_| then_close);
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.progress.borrow().is_none()
    }

    pub fn has_started(&self) -> bool {
        self.child.get().is_some()
    }

    /// Whether a call that repeats it should get its result, and start nothing.
    pub fn can_be_joined(&self) -> bool {
        self.action.has_waited() && !self.reported.get() && self.fate.get() != CommandStatus::Killed
    }

    /// Returns once it has started, ended or begun to wait for a person.
    pub async fn heard(&self) {
        self.wait(None, || self.has_started() || self.action.has_waited()).await;
    }

    /// [`Self::wait`], which also ends when `caller` should hear that a person is being asked.
    pub async fn follow(&self, caller: Caller, limit: Option<Duration>, enough: impl Fn() -> bool) {
        tokio::select! {
            biased;
            () = self.wait(limit, enough) => {}
            () = self.action.keeps_waiting(caller) => {}
        }
    }

    /// Waits until it has ended, or `enough` holds, or `limit` has passed.
    pub async fn wait(&self, limit: Option<Duration>, enough: impl Fn() -> bool) {
        let mut progress = self.progress.subscribe();
        let ready = progress.wait_for(|exit_code| exit_code.is_some() || enough());
        let _ = timeout(limit.unwrap_or(Duration::MAX), ready).await;
    }

    pub fn info(&self) -> BashCommandInfo {
        let exit_code = *self.progress.borrow();
        BashCommandInfo {
            command_id: self.id.clone(),
            command: self.text.clone(),
            status: exit_code.map_or(CommandStatus::Running, |_| self.fate.get()),
            exit_code,
        }
    }
}
