//! The events that a watcher remembers.

use std::collections::VecDeque;

use belljar_protocol::file::{FileEvent, WatchBatch};

pub const MAX_EVENTS: usize = 10_000;

#[derive(Default)]
pub struct Log {
    events: VecDeque<FileEvent>,
    /// The last sequence number given out.
    pub latest: u64,
    /// The highest sequence number that stands for something lost.
    lost: u64,
}

impl Log {
    pub fn push(&mut self, event: FileEvent) {
        self.latest += 1;
        self.events.push_back(FileEvent { seq: self.latest, ..event });
        if self.events.len() > MAX_EVENTS {
            self.lost = self.lost.max(self.events.pop_front().map_or(0, |oldest| oldest.seq));
        }
    }

    /// Changes went unrecorded. That takes a number of its own, so every reader learns of it.
    pub fn overflow(&mut self) {
        self.latest += 1;
        self.lost = self.latest;
    }

    pub fn after(&self, cursor: u64, limit: usize) -> WatchBatch {
        let start = self.events.partition_point(|event| event.seq <= cursor);
        let events: Vec<_> = self.events.range(start..).take(limit).cloned().collect();
        let next = self.events.get(start + events.len());
        WatchBatch {
            cursor: next.map_or(self.latest, |next| next.seq - 1),
            overflow: cursor < self.lost,
            events,
        }
    }
}
