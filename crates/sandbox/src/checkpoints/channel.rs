//! Answers a guest's tracker, and keeps what it sends.

use std::{
    io,
    mem::take,
    num::NonZero,
    sync::{Arc, LazyLock},
    thread,
};

use belljar_protocol::{
    ByteSize,
    checkpoint::{Cause, Progress},
    tracker::{self, Answer, Author, Busy, Frame, Message, TrackerChannel},
    wire,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use super::{
    Checkpoints, Hold,
    intake::Prepared,
    journal::Origin,
    loans::Loan,
    notes::{self, BusyNote},
};
use crate::door;

/// Less is prepared at once, as handing it to a thread would take longer.
const SMALL_BATCH: usize = 32 << 10;
const WORTH_WRITING: usize = 512 << 10;
const MAX_PREPARING: usize = 16;

enum Received {
    Edits(io::Result<Prepared>),
    Message(Message),
}

struct Channel {
    checkpoints: Arc<Checkpoints>,
    batches: Vec<io::Result<Prepared>>,
    /// From a large commit's first edits to its end.
    hold: Option<io::Result<Hold>>,
    has_committed: bool,
    loan: Loan,
    busy: Option<BusyNote>,
}

/// Opens the channel, ahead of any later call. The task ends with the guest.
pub fn serve(checkpoints: &Arc<Checkpoints>) {
    let (answers, input) = wire::channel();
    let opened = door::send(checkpoints.guest.clone(), TrackerChannel {}, Some(input));
    let mut channel = Channel {
        checkpoints: checkpoints.clone(),
        batches: Vec::new(),
        hold: None,
        has_committed: false,
        loan: Loan::default(),
        busy: None,
    };
    tokio::spawn(async move {
        let Ok(opened) = opened.await else { return };
        let prepare = async |frame| match frame {
            Frame::Value(message) => Ok(Received::Message(message)),
            Frame::Edits(edits) if tracker::Edits::size(&edits) < SMALL_BATCH => {
                Ok(Received::Edits(Prepared::new(edits)))
            }
            Frame::Edits(edits) => {
                Ok(Received::Edits(spawn_blocking(|| Prepared::new(edits)).await?))
            }
        };
        let mut received =
            tracker::read(opened.into_body()).map_ok(prepare).try_buffered(*AT_ONCE).boxed();
        while let Some(Ok(next)) = received.next().await {
            let answer = match next {
                Received::Edits(batch) => channel.add(batch).await,
                Received::Message(message) => channel.answer(message).await.transpose(),
            };
            let failed = |error| Answer::Failed(format!("{error}."));
            if let Some(answer) = answer
                && answers.send(Ok(tracker::frame(&answer.unwrap_or_else(failed)))).await.is_err()
            {
                break;
            }
        }
    });
}

static AT_ONCE: LazyLock<usize> = LazyLock::new(|| {
    (2 * thread::available_parallelism().map_or(1, NonZero::get)).min(MAX_PREPARING)
});

impl Channel {
    /// Edits get no answer: their commit does.
    async fn add(&mut self, batch: io::Result<Prepared>) -> Option<io::Result<Answer>> {
        let size =
            |batch: &io::Result<Prepared>| batch.as_ref().map_or(WORTH_WRITING, Prepared::size);
        self.batches.push(batch);
        let waiting: usize = self.batches.iter().map(size).sum();
        if waiting >= WORTH_WRITING || self.batches.len() >= MAX_PREPARING {
            let batches = take(&mut self.batches);
            if self.hold.is_none() {
                self.hold = Some(self.checkpoints.hold().await);
            }
            if let Some(Ok(_)) = self.hold
                && let Err(error) = self
                    .checkpoints
                    .with(|session| {
                        session.add(batches);
                        Ok(())
                    })
                    .await
            {
                self.hold = Some(Err(error));
            }
            self.checkpoints.progress.send_if_modified(|progress| {
                progress
                    .as_mut()
                    .map(|now| now.done = now.total.min(now.done + waiting as u64))
                    .is_some()
            });
        }
        None
    }

    async fn answer(&mut self, message: Message) -> io::Result<Option<Answer>> {
        let checkpoints = self.checkpoints.clone();
        Ok(match message {
            Message::Hello => {
                Some(Answer::Start(checkpoints.with(|session| session.hello()).await?))
            }
            Message::Expect(bytes) => Some(self.expect(bytes)?),
            Message::Commit(author) => Some(self.end(Some(author)).await?),
            Message::Abort => self.end(None).await.ok().and(None),
            Message::Remember(memory) => {
                let kept = checkpoints.with(move |session| {
                    notes::remember(session.history.folder(), session.base, &memory)
                });
                // Without it, a later guest only sends more.
                kept.await.ok().and(None)
            }
            Message::Borrow(wanted) => {
                drop(take(&mut self.loan));
                self.loan = Loan::take(&checkpoints.setup.loans, wanted);
                (wanted > 0).then_some(Answer::Lent(self.loan.watches))
            }
            Message::Busy(busy) => self.note(busy).ok().and(None),
            Message::Goodbye => {
                self.busy = None;
                checkpoints.thin_if_due().await;
                Some(Answer::Saved)
            }
        })
    }

    fn expect(&self, total: u64) -> io::Result<Answer> {
        let setup = &self.checkpoints.setup;
        let disk = rustix::fs::statvfs(&setup.folder)?;
        let room = (disk.f_bavail * disk.f_frsize).saturating_sub(setup.keep_free);
        if total > room {
            let [total, room] = [total, room].map(|bytes| ByteSize(bytes).rounded());
            return Err(io::Error::other(format!(
                "{total} is new, and the disk has {room} to spare"
            )));
        }
        if !self.has_committed {
            self.checkpoints.progress.send_replace(Some(Progress { done: 0, total }));
        }
        Ok(Answer::Saved)
    }

    /// Commits the edits so far, or without an `author` drops them.
    async fn end(&mut self, author: Option<Author>) -> io::Result<Answer> {
        let (batches, hold) = (take(&mut self.batches), self.hold.take().transpose());
        let author = author.filter(|_| hold.is_ok());
        let answer = self.checkpoints.with(move |session| {
            let Some(author) = author else {
                session.abort();
                return Ok(Answer::Saved);
            };
            session.add(batches);
            session.commit(author)
        });
        let answer = answer.await;
        self.checkpoints.progress.send_if_modified(|progress| progress.take().is_some());
        self.has_committed = true;
        self.checkpoints.tend_soon();
        hold.and(answer)
    }

    fn note(&mut self, busy: Option<Busy>) -> io::Result<()> {
        let setup = &self.checkpoints.setup;
        let note = match &mut self.busy {
            Some(note) => note,
            none => none.insert(BusyNote::new(&setup.folder)?),
        };
        note.write(busy.map(|Busy { step, until }| {
            let origin = Origin::new(Cause::Step, &setup.title(&step.title));
            (
                &*setup.sandbox,
                Origin { began: step.began, action: setup.guard.origin(step.action).1, ..origin },
                until,
            )
        }))
    }
}
