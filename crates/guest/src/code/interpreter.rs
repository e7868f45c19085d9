//! A running kernel or Node.js process, and one cell's time in it.

use std::{collections::BTreeMap, fs, future::pending, path::PathBuf, rc::Rc, time::Duration};

use belljar_protocol::{
    Error, Result,
    code::{CellOutput, CellStatus, KERNEL_COMPONENT, Language},
};
use futures_util::future::join_all;
use rustix::process::{Signal, getpgid, kill_process};
use tokio::{task::spawn_local, time::timeout};

use super::{
    inbox::Inbox,
    kernel::{Kernel, NO_IPYKERNEL},
    outputs::{self, Stream},
    process::{DYING, Launch, Process},
    repl::Repl,
};
use crate::{guard::Action, process_tree, pty::Channel};

const START_LIMIT: Duration = Duration::from_mins(1);
/// An interrupt can be lost, or stop only a child process, so it is repeated.
const INTERRUPTS: u32 = 5;
const BETWEEN_INTERRUPTS: Duration = Duration::from_secs(2);
/// As `timeout` exits.
pub const TIMED_OUT: i32 = 124;
const LOST: &str = "Its variables are lost, and the next cell starts a new one.";

pub struct Interpreter {
    pub process: Process,
    inbox: Rc<Inbox>,
    link: Link,
    /// It can run more than one cell.
    lasts: bool,
}

enum Link {
    Kernel(Kernel),
    Repl(Repl),
}

pub struct Request<'a> {
    pub id: &'a str,
    pub code: &'a str,
    pub timeout: Duration,
    /// To change to first.
    pub folder: Option<&'a str>,
    pub stdin: &'a str,
    pub files: &'a BTreeMap<String, String>,
    pub may_be_last: bool,
}

#[derive(Clone)]
pub struct Outcome {
    pub status: CellStatus,
    pub outputs: Vec<CellOutput>,
    pub exit_code: Option<i32>,
    pub count: Option<u64>,
    pub hint: Option<String>,
}

impl Outcome {
    /// Of a cell that did not run, or not to its end.
    pub fn failure(status: CellStatus, exit_code: i32, name: &str, message: &str) -> Self {
        let outputs = vec![outputs::error(name, message)];
        Self { status, outputs, exit_code: Some(exit_code), count: None, hint: None }
    }
}

impl Interpreter {
    pub fn start(launch: &Launch<'_>, lasts: bool) -> Result<Self> {
        let inbox = Rc::<Inbox>::default();
        let started = match launch.runtime.language {
            Language::Python => Kernel::start(launch).map(|(it, link)| (it, Link::Kernel(link))),
            Language::Javascript => {
                Repl::start(launch, &inbox, lasts).map(|(it, link)| (it, Link::Repl(link)))
            }
        };
        let (process, link) = started.map_err(|error| launch.failed(error))?;
        for stream in [Stream::Out, Stream::Err] {
            let (pipes, inbox) = (process.pipes.clone(), Rc::downgrade(&inbox));
            spawn_local(async move {
                while let Some(bytes) = pipes[stream as usize].read().await {
                    // A job that outlives its interpreter must not stall on a full pipe.
                    if let Some(inbox) = inbox.upgrade() {
                        inbox.outputs().add_text(stream, &bytes);
                    }
                }
            });
        }
        let lasts = lasts || matches!(link, Link::Kernel(_));
        Ok(Self { process, inbox, link, lasts })
    }

    /// Its present folder.
    pub fn folder(&self) -> Option<PathBuf> {
        let link = format!("/proc/{}/cwd", self.process.child.pid.as_raw_pid());
        self.process.is_alive().then(|| fs::read_link(link).ok())?
    }

    /// An error means that the cell did not begin.
    pub async fn run(&mut self, request: &Request<'_>, action: &Rc<Action>) -> Result<Outcome> {
        let child = self.process.child.clone();
        let is_new = matches!(&self.link, Link::Kernel(kernel) if !kernel.is_connected());
        let earlier = if is_new { Vec::new() } else { process_tree::jobs(child.pid) };
        let groups = earlier.iter().filter_map(|job| getpgid(Some(job.pid)).ok());
        let groups: Vec<_> = groups.filter(|group| *group != child.pid).collect();
        self.process.origin.pass_to(action.clone(), &groups);
        if is_new {
            self.connect(action).await?;
        }

        self.inbox.expect(request.id);
        let (link, inbox) = (&mut self.link, &self.inbox);
        let answered = async {
            // This fails only if it has died, which its exit code tells.
            _ = match link {
                Link::Kernel(kernel) => kernel.execute(request).await,
                Link::Repl(repl) => repl.execute(request).await,
            };
            inbox.until(|now| now.idle && now.succeeded.is_some()).await;
        };
        let timed_out = tokio::select! {
            biased;
            () = answered => false,
            _ = child.wait() => false,
            () = action.runs_for(Some(request.timeout)) => true,
        };
        if timed_out {
            self.interrupt(&earlier).await;
        }
        let outcome = self.outcome(timed_out.then_some(request.timeout));
        if self.inbox.progress().exits {
            self.process.end().await;
        }
        Ok(outcome)
    }

    async fn connect(&mut self, action: &Action) -> Result<()> {
        let Self { process, inbox, link: Link::Kernel(kernel), .. } = self else { return Ok(()) };
        let connected = async {
            if kernel.connect(process, inbox).await.is_err() {
                // Its exit tells more.
                pending().await
            }
        };
        let failure = tokio::select! {
            () = connected => None,
            code = process.child.wait() => Some(code),
            () = action.runs_for(Some(START_LIMIT)) => Some(TIMED_OUT),
        };
        let said: String = self.take_outputs().iter().map(CellOutput::plain).collect();
        let Some(code) = failure else { return Ok(()) };
        self.process.end().await;
        Err(match code {
            NO_IPYKERNEL => {
                let mut error = Error::missing_component(KERNEL_COMPONENT);
                error.message += &format!(
                    ". If it is, then not for the sandbox's {said}: add --reinstall, with that Python \
                     first on your PATH, or run `pip install ipykernel` in the sandbox"
                );
                error
            }
            _ => {
                Error::refused(format_args!("the kernel did not start (exit code {code}): {said}"))
            }
        })
    }

    /// Stops the cell and the processes that it started. Failing that, it ends the interpreter.
    async fn interrupt(&self, earlier: &[process_tree::Process]) {
        let child = &self.process.child;
        let mut doomed = Vec::new();
        let mut heeded = false;
        for attempt in (0..INTERRUPTS).take_while(|_| self.lasts && self.process.is_alive()) {
            match &self.link {
                Link::Kernel(_) => self.process.signal(Signal::INT),
                Link::Repl(repl) => repl.interrupt(),
            }
            let signal = if attempt == 0 { Signal::INT } else { Signal::KILL };
            doomed.extend(process_tree::signal_descendants(child.pid, earlier, signal));
            heeded = tokio::select! {
                heard = timeout(BETWEEN_INTERRUPTS, self.inbox.until(|now| now.idle)) => heard.is_ok(),
                _ = child.wait() => false,
            };
            if heeded {
                doomed.extend(process_tree::signal_descendants(child.pid, earlier, Signal::KILL));
                break;
            }
        }
        if !heeded {
            self.process.end().await;
        }
        doomed.retain(|job| job.is_alive());
        doomed.iter().for_each(|job| _ = kill_process(job.pid, Signal::KILL));
        _ = timeout(DYING, join_all(doomed.into_iter().map(process_tree::Process::ended))).await;
    }

    fn outcome(&self, timeout: Option<Duration>) -> Outcome {
        let mut outputs = self.take_outputs();
        let progress = self.inbox.progress();
        let (status, exit_code) = match (timeout, self.process.child.exit_code()) {
            (Some(limit), ended) => {
                let fate = match ended {
                    None => "was interrupted. Its variables are kept.".into(),
                    Some(_) if self.lasts => format!("its interpreter had to be ended. {LOST}"),
                    Some(_) => "was ended.".into(),
                };
                let message = format!("the cell ran for {} s, and {fate}", limit.as_secs_f64());
                outputs.push(outputs::error("TimeoutError", &message));
                (CellStatus::Timeout, TIMED_OUT)
            }
            _ if progress.succeeded == Some(true) && progress.idle => (CellStatus::Ok, 0),
            (_, None) => (CellStatus::Error, 1),
            (_, Some(0)) if !self.lasts => (CellStatus::Ok, 0),
            (_, Some(code)) => {
                if self.lasts {
                    let cause = if code == 137 { ", perhaps for lack of memory" } else { "" };
                    let message = format!("the interpreter exited with code {code}{cause}. {LOST}");
                    outputs.push(outputs::error("DeadKernelError", &message));
                }
                (CellStatus::Error, code)
            }
        };
        Outcome { status, outputs, exit_code: Some(exit_code), count: progress.count, hint: None }
    }

    fn take_outputs(&self) -> Vec<CellOutput> {
        if let Link::Repl(repl) = &self.link {
            repl.drain();
        }
        drain(&self.process.pipes, &self.inbox);
        self.inbox.take_outputs()
    }
}

/// Takes what has been written to standard output and error so far.
pub fn drain(pipes: &[Channel; 2], inbox: &Inbox) {
    for (pipe, stream) in pipes.iter().zip([Stream::Out, Stream::Err]) {
        pipe.drain().for_each(|bytes| inbox.outputs().add_text(stream, &bytes));
    }
}
