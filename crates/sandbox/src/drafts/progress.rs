//! How far this process has come with a project's first draft.

use belljar_protocol::checkpoint::Progress;
use tokio::sync::watch::{Receiver, Sender};

use crate::{Checkpoints, Manager};

/// Less is written too soon to be worth showing.
const LARGE: u64 = 4 << 20;

#[derive(Default)]
pub struct DraftProgress {
    reading: Sender<Option<Progress>>,
    writing: Sender<Option<Progress>>,
}

/// Ends when it is dropped.
pub struct Writing<'a>(&'a Sender<Option<Progress>>);

impl Manager {
    /// Each is `Some` while a large project is being read, or else written as a draft's base.
    pub fn draft_progress(&self) -> [Receiver<Option<Progress>>; 2] {
        let DraftProgress { reading, writing } = &self.0.draft_progress;
        [reading.subscribe(), writing.subscribe()]
    }
}

impl DraftProgress {
    /// Passes on the progress of the checkpoint that `work` takes.
    pub(super) async fn follow<T>(&self, of: &Checkpoints, work: impl Future<Output = T>) -> T {
        let (mut progress, mut work) = (of.progress(), std::pin::pin!(work));
        let outcome = loop {
            self.reading.send_replace(*progress.borrow_and_update());
            tokio::select! {
                outcome = &mut work => break outcome,
                Ok(()) = progress.changed() => {}
            }
        };
        self.reading.send_replace(None);
        outcome
    }

    pub(super) fn begin_writing(&self, total: u64) -> Writing<'_> {
        self.writing.send_replace((total >= LARGE).then_some(Progress { done: 0, total }));
        Writing(&self.writing)
    }
}

impl Writing<'_> {
    /// Wakes nobody: whoever shows it looks at its own pace.
    pub fn advance(&self, bytes: u64) {
        self.0.send_if_modified(|progress| {
            progress.iter_mut().for_each(|now| now.done += bytes);
            false
        });
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}
