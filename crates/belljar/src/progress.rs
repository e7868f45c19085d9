//! The line on a terminal that tells how far a pull, a large checkpoint or a first draft has come.

use std::{
    convert::Infallible,
    future::pending,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use belljar_protocol::{ByteSize, checkpoint::Progress};
use belljar_sandbox::{Checkpoints, Manager};
use tokio::{sync::watch::Receiver, time::timeout};

use crate::terminal;

const INTERVAL: Duration = Duration::from_millis(200);
const ERASE: &str = "\r\x1b[K";

/// Of the one before a run's command.
pub async fn of_checkpoint(checkpoints: Option<&Checkpoints>) -> Infallible {
    match checkpoints {
        Some(checkpoints) => show("taking a checkpoint", checkpoints.progress()).await,
        None => pending().await,
    }
}

/// Of any image that `work` pulls, and any draft that it makes.
pub async fn of_creation<T>(manager: &Manager, work: impl Future<Output = T>) -> T {
    let [reading, writing] = manager.draft_progress();
    tokio::select! {
        biased;
        never = show("pulling the image", manager.pull_progress()) => match never {},
        never = show("taking a checkpoint", reading) => match never {},
        never = show("writing the draft", writing) => match never {},
        outcome = Box::pin(work) => outcome,
    }
}

/// Erased when it is dropped, as the work may end before its progress is looked at again.
struct Line;

impl Drop for Line {
    fn drop(&mut self) {
        write!(io::stderr(), "{ERASE}").ok();
    }
}

async fn show(what: &str, mut progress: Receiver<Option<Progress>>) -> Infallible {
    let is_seen = io::stderr().is_terminal() && !terminal::in_background(io::stderr());
    while is_seen && progress.wait_for(Option::is_some).await.is_ok() {
        let _line = Line;
        while let Some(Progress { done, total }) = { *progress.borrow() } {
            let [done, total] = [done, total].map(|bytes| ByteSize(bytes).rounded());
            write!(io::stderr(), "{ERASE}belljar: {what}, {done} of {total}").ok();
            let ended = timeout(INTERVAL, progress.wait_for(Option::is_none)).await;
            if ended.is_ok() {
                break;
            }
        }
    }
    pending().await
}
