//! Asks for approvals on the user's own terminal. The workload has another one, so it can neither
//! read the answer nor type it.

mod dialog;
mod page;
mod screen;

use std::{
    collections::HashSet,
    fs::File,
    io::{self, PipeWriter},
    sync::{Arc, Mutex, MutexGuard},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use belljar_protocol::{
    approval::{AnswerApproval, Approval},
    lock,
};
use belljar_sandbox::{Manager, redacted};
use futures_util::{StreamExt, stream};
use rustix::{process::getpgrp, termios::tcgetpgrp};
use tokio::sync::{oneshot, watch};

use self::screen::Screen;
use crate::terminal::tell;

/// Closing an inotify instance takes the kernel milliseconds, which short commands are spared.
const WATCH_DELAY: Duration = Duration::from_millis(200);

/// The user's terminal, which a prompt takes from the workload by holding both locks.
#[derive(Clone, Default)]
pub struct Console(Arc<(Mutex<Screen>, Mutex<()>)>);

impl Console {
    /// To be held while writing to the terminal, and told what was written.
    pub fn screen(&self) -> MutexGuard<'_, Screen> {
        lock(&self.0.0)
    }

    /// To be held while reading from the terminal.
    pub fn keyboard(&self) -> MutexGuard<'_, ()> {
        lock(&self.0.1)
    }
}

/// The controlling terminal, wherever the standard streams lead.
pub fn terminal() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/tty")
}

/// Where a prompt can open. A background job would be stopped if it took the terminal.
pub fn foreground_terminal() -> Option<File> {
    terminal().ok().filter(|tty| tcgetpgrp(tty) == Ok(getpgrp()))
}

/// Puts a sandbox's requests to the user, one at a time. Dropping it gives the terminal back.
pub async fn attend<Never>(manager: &Manager, sandbox: &str, console: &Console) -> Never {
    if let Err(error) = ask_each(manager, sandbox, console).await {
        tell(format_args!("cannot ask here ({error}); use `belljar approvals`"));
    }
    std::future::pending().await
}

async fn ask_each(manager: &Manager, sandbox: &str, console: &Console) -> Result<()> {
    let mut changes = match manager.pending(sandbox) {
        Some(pending) => changes(pending).boxed(),
        None => {
            tokio::time::sleep(WATCH_DELAY).await;
            changes(manager.watch_log()?).boxed()
        }
    };
    let waiting = || match manager.pending(sandbox) {
        Some(pending) => Ok(pending.borrow().clone()),
        None => manager.approvals(Some(sandbox), true),
    };
    let mut announced = HashSet::new();
    loop {
        let requests = waiting()?;
        announced.retain(|id| requests.iter().any(|request| request.id == *id));
        let Some(request) = requests.iter().find(|request| !announced.contains(&request.id)) else {
            changes.next().await;
            continue;
        };
        let id = request.id.clone();
        let Some(tty) = foreground_terminal() else {
            // The command's own notice tells of it.
            announced.insert(id);
            continue;
        };

        let (shown, answer) = Shown::start(tty, console.clone(), redacted(request))?;
        let settled_elsewhere = async {
            while waiting()?.iter().any(|request| request.id == id) {
                changes.next().await;
            }
            anyhow::Ok(None)
        };
        let answer = tokio::select! {
            answer = answer => answer?.map_err(Into::into),
            none = settled_elsewhere => none,
        };
        drop(shown);
        if let Some(answer) = answer?
            && let Err(error) = manager.answer(answer).await
        {
            tell(error);
            announced.insert(id);
        }
    }
}

/// Never ends.
fn changes<T: Send + Sync>(watched: watch::Receiver<T>) -> impl stream::Stream<Item = ()> {
    let next = |mut watched: watch::Receiver<T>| async {
        watched.changed().await.ok().map(|()| ((), watched))
    };
    stream::unfold(watched, next).chain(stream::pending())
}

/// A prompt on its own thread. Dropping this closes it, and waits for the screen to be restored.
struct Shown(Option<(PipeWriter, JoinHandle<()>)>);

type Outcome = oneshot::Receiver<io::Result<Option<AnswerApproval>>>;

impl Shown {
    fn start(tty: File, console: Console, request: Approval) -> io::Result<(Self, Outcome)> {
        let (closed, closer) = io::pipe()?;
        let (report, outcome) = oneshot::channel();
        let ask = move || drop(report.send(dialog::ask(&tty, &console, &request, &closed)));
        Ok((Self(Some((closer, thread::spawn(ask)))), outcome))
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        if let Some((closer, thread)) = self.0.take() {
            drop(closer);
            thread.join().ok();
        }
    }
}
