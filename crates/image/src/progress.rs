//! How far this process has come with fetching an image.

use belljar_protocol::checkpoint::Progress as Bytes;
use tokio::sync::watch::{Receiver, Sender};

#[derive(Debug, Clone, Default)]
pub struct Progress(Sender<Option<Bytes>>);

/// One download. It ends when this is dropped.
pub struct Meter(Sender<Option<Bytes>>);

impl Progress {
    /// `Some` during a download. Only its start and end wake the receiver, which looks at its own pace.
    pub fn subscribe(&self) -> Receiver<Option<Bytes>> {
        self.0.subscribe()
    }

    pub fn begin(&self, total: u64) -> Meter {
        self.0.send_replace(Some(Bytes { done: 0, total }));
        Meter(self.0.clone())
    }
}

impl Meter {
    pub fn advance(&self, bytes: u64) {
        self.update(|now| now.done += bytes);
    }

    /// For a download whose size shows bit by bit.
    pub fn update(&self, change: impl FnOnce(&mut Bytes)) {
        self.0.send_if_modified(|progress| {
            progress.as_mut().map(change);
            false
        });
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}
