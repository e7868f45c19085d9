//! One command, from its start to its end.

use std::{
    cell::{Cell, RefCell},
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
    time::{sleep, timeout},
};

use super::launch::{Launcher, Setting, Waiting};
use crate::{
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
    pub stdout: Stream,
    pub stderr: Stream,
    /// Whether a caller has been told how it ended.
    pub reported: Cell<bool>,
    child: Child,
    /// Locked for a whole write, so that two never mix.
    stdin: Mutex<Option<Channel>>,
    /// The status that it will end with.
    fate: Cell<CommandStatus>,
    /// Descendants that were signalled. They leave the tree if bash ends first.
    signalled: RefCell<Vec<Process>>,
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
    /// The one place where a command starts.
    pub fn start(
        launcher: &Rc<Launcher>,
        setting: Setting,
        text: String,
        hard_timeout: Option<Duration>,
    ) -> Result<Rc<Self>> {
        let Waiting { child, script, stdin, stdout, stderr } = launcher
            .launch(&setting)
            .map_err(|error| Error::failed(format_args!("could not start bash: {error}")))?;
        let command = Rc::new(Self {
            id: random_id(8),
            text,
            stdout: Stream::default(),
            stderr: Stream::default(),
            reported: Cell::new(false),
            child,
            stdin: Mutex::new(stdin),
            fate: Cell::new(CommandStatus::Completed),
            signalled: RefCell::default(),
            progress: watch::Sender::new(None),
        });
        let (this, launcher) = (command.clone(), launcher.clone());
        tokio::task::spawn_local(async move {
            let pipes = [stdout, stderr];
            this.end(this.run(script, &pipes, hard_timeout).await);
            launcher.command_ended(setting);
            // Background jobs would die of a closed pipe, or stall on a full one.
            tokio::join!(this.collect(&pipes), async { this.stdin.lock().await.take() });
        });
        Ok(command)
    }

    /// The one place where a command ends.
    fn end(&self, exit_code: i32) {
        self.progress.send_replace(Some(exit_code));
    }

    /// Returns the exit code, with all that the command wrote in the spools.
    async fn run(&self, script: Channel, pipes: &[Channel; 2], limit: Option<Duration>) -> i32 {
        let send = async move {
            // This fails only if bash has ended, which its exit code tells.
            let _ = script.write_all(self.text.as_bytes()).await;
        };
        let enforce_limit = async {
            match limit {
                Some(limit) => sleep(limit).await,
                None => pending().await,
            }
            self.signal(Signal::KILL, CommandStatus::TimedOut);
        };
        let exit_code = tokio::select! {
            biased;
            exit_code = self.all_ended() => exit_code,
            (_, _, _, never) = async {
                tokio::join!(send, self.collect(pipes), enforce_limit, pending())
            } => never,
        };
        if timeout(LAST_OUTPUT, self.collect(pipes)).await.is_err() {
            for (pipe, stream) in pipes.iter().zip([&self.stdout, &self.stderr]) {
                pipe.drain().for_each(|bytes| stream.spool.append(&bytes));
            }
        }
        exit_code
    }

    /// Returns when every writer has closed both pipes.
    async fn collect(&self, [stdout, stderr]: &[Channel; 2]) {
        let collect = async |pipe: &Channel, stream: &Stream| {
            while !stream.closed.get() {
                match pipe.read().await {
                    Some(bytes) => stream.spool.append(&bytes),
                    None => stream.closed.set(true),
                }
                self.progress.send_modify(|_| ());
            }
        };
        tokio::join!(collect(stdout, &self.stdout), collect(stderr, &self.stderr));
    }

    async fn all_ended(&self) -> i32 {
        let exit_code = self.child.wait().await;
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
        if self.child.exit_code().is_none() {
            *signalled = process_tree::signal_tree(self.child.pid, signal);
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
