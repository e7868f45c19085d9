//! Reading and following a conversation's events.

use belljar_protocol::{
    Error, Result,
    conversation::{Delta, Update},
    event::{Detail, Event},
};
use belljar_sandbox::{EventPage, EventQuery};
use belljar_store::{ConversationRecord, Selection};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::{broadcast, watch};

use super::{Conversations, blocking, lock};

/// A follower that falls this far behind loses deltas, and nothing else.
const BACKLOG: usize = 256;
const PAGE: usize = 1000;

#[derive(Clone)]
pub enum Signal {
    Logged,
    /// It follows the entry whose `seq` is `after`.
    Delta {
        after: u64,
        delta: Delta,
    },
}

impl Conversations {
    /// Its entries after the `seq` `after`, and the other events of its sandbox.
    pub async fn events(&self, id: &str, after: u64, limit: usize) -> Result<EventPage> {
        self.page(&self.record(id)?, after, limit).await
    }

    /// [`events`](Self::events), those to come, and deltas. It ends if the conversation is deleted.
    pub fn stream(&self, id: &str, after: u64) -> Result<BoxStream<'static, Result<Update>>> {
        let follower = Follower {
            record: self.record(id)?,
            signals: self
                .far(id)?
                .map_or_else(|| self.signals(id).subscribe(), |far| far.signals(BACKLOG)),
            log: self.manager.watch_log()?,
            conversations: self.clone(),
            after,
            last_entry: 0,
            is_behind: true,
        };
        let batches = stream::try_unfold(follower, async |mut follower| {
            let batch = follower.next().await?;
            Ok::<_, Error>(batch.map(|batch| (stream::iter(batch).map(Ok), follower)))
        });
        Ok(batches.try_flatten().boxed())
    }

    /// All of its [`events`](Self::events) so far.
    pub fn replay(&self, id: &str) -> Result<BoxStream<'static, Result<Event>>> {
        let start = (self.clone(), self.record(id)?, Some(0));
        let pages = stream::try_unfold(start, async |(conversations, record, after)| {
            let Some(after) = after else { return Ok::<_, Error>(None) };
            let EventPage { events, next, is_last } =
                conversations.page(&record, after, PAGE).await?;
            Ok(Some((
                stream::iter(events).map(Ok),
                (conversations, record, (!is_last).then_some(next)),
            )))
        });
        Ok(pages.try_flatten().boxed())
    }

    pub(super) fn signals(&self, id: &str) -> broadcast::Sender<Signal> {
        let mut all = lock(&self.shared.signals);
        all.retain(|_, sender| sender.receiver_count() > 0 || sender.strong_count() > 1);
        all.entry(id.into()).or_insert_with(|| broadcast::Sender::new(BACKLOG)).clone()
    }

    async fn page(
        &self,
        record: &ConversationRecord,
        after: u64,
        limit: usize,
    ) -> Result<EventPage> {
        let selection = Selection {
            after: Some(after.max(record.after)),
            sandbox: Some(record.info.sandbox.clone()),
            ..Selection::default()
        };
        let manager = self.manager.clone();
        let mut page =
            blocking(move || manager.events(&EventQuery { selection, text: None, limit })).await?;
        page.events.retain(|event| speaker(event).is_none_or(|id| id == record.info.id));
        Ok(page)
    }
}

fn speaker(event: &Event) -> Option<&str> {
    match &event.detail {
        Detail::Conversation { conversation, .. } => Some(conversation),
        _ => None,
    }
}

struct Follower {
    conversations: Conversations,
    record: ConversationRecord,
    signals: broadcast::Receiver<Signal>,
    /// For the sandbox's events, and for a conversation that another process holds.
    log: watch::Receiver<()>,
    after: u64,
    last_entry: u64,
    is_behind: bool,
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Vec<Update>>> {
        if !self.is_behind {
            let signal = tokio::select! {
                biased;
                signal = self.signals.recv() => signal.ok(),
                changed = self.log.changed() => changed.map(|()| None).map_err(Error::unavailable)?,
            };
            if let Some(Signal::Delta { after, delta }) = signal {
                // The whole entry may have been read already.
                let is_news = after >= self.last_entry;
                return Ok(Some(Vec::from_iter(is_news.then_some(Update::Delta(delta)))));
            }
        }
        let page = self.conversations.page(&self.record, self.after, PAGE).await?;
        let store = self.conversations.manager.store();
        if page.events.is_empty() && store.conversation(&self.record.info.id)?.is_none() {
            return Ok(None);
        }
        (self.after, self.is_behind) = (page.next.max(self.after), !page.is_last);
        let last = page.events.iter().rfind(|event| speaker(event).is_some());
        self.last_entry = last.map_or(self.last_entry, |event| event.seq);
        Ok(Some(page.events.into_iter().map(|event| Update::Event(event.into())).collect()))
    }
}
