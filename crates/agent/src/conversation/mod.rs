//! Conversations, whichever agent holds them. What was said is in the log and nowhere else, so any
//! process can take one up where the last left it.

mod create;
mod far;
mod history;
mod live;
mod ownership;
mod rewind;
mod runner;
mod stream;
mod turn;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use belljar_protocol::{
    Error, Result, blocking,
    conversation::{Budget, Conversation, Entry, Status, Stop},
    lock,
};
use belljar_sandbox::{Manager, redacted};
use belljar_store::ConversationRecord;
use futures_util::future::join_all;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

pub use self::{
    create::Tenure,
    far::SERVICE as PEER_SERVICE,
    turn::{Driver, Turn},
};
use self::{
    far::Verb,
    live::{Live, State},
};
use crate::agents;

const MAX_MESSAGE: usize = 1 << 20;
const MAX_TITLE: usize = 80;

/// The conversations of one state folder, as one process sees them.
#[derive(Clone)]
pub struct Conversations {
    manager: Manager,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    held: Mutex<HashMap<String, Arc<Live>>>,
    signals: Mutex<HashMap<String, broadcast::Sender<stream::Signal>>>,
    loading: tokio::sync::Mutex<()>,
    /// Held while a conversation's sandbox takes a project, so that the next is sure to see it.
    mounting: tokio::sync::Mutex<()>,
    closing: CancellationToken,
}

impl Conversations {
    pub fn new(manager: Manager) -> Self {
        Self { manager, shared: Arc::default() }
    }

    /// The same conversations, with messages recorded as from `manager`'s actor.
    pub fn through(&self, manager: Manager) -> Self {
        Self { manager, shared: self.shared.clone() }
    }

    pub fn get(&self, id: &str) -> Result<Conversation> {
        Ok(self.describe(self.record(id)?))
    }

    /// Newest first.
    pub fn list(&self) -> Result<Vec<Conversation>> {
        let records = self.manager.store().conversations()?;
        Ok(records.into_iter().map(|record| self.describe(record)).collect())
    }

    /// Starts a turn, or joins the one that is running. Returns the `seq` of the message's event.
    pub async fn send(&self, id: &str, text: String) -> Result<u64> {
        check_message("text", &text)?;
        if let Some(far) = self.far(id)? {
            return far.send(text).await;
        }
        self.with(id, |live, state| {
            if state.record.info.title.is_empty() {
                state.record.info.title = title_of(&text);
                live.save(state)?;
            }
            let seq = live.write(state, Some(self.manager.actor()), Entry::Message { text })?;
            state.has_news = true;
            if state.record.info.status != Status::Paused {
                runner::start(live, state, &self.shared.closing)?;
            }
            Ok(seq)
        })
        .await
    }

    /// Stops the turn and its command, and returns once they have ended.
    pub async fn interrupt(&self, id: &str) -> Result<Conversation> {
        if let Some(far) = self.far(id)? {
            return far.steer(Verb::Interrupt).await;
        }
        let (live, _gate) = self.enter(id).await?;
        live.interrupt().await;
        self.get(id)
    }

    /// Lets the call in progress finish, and starts no other.
    pub async fn pause(&self, id: &str) -> Result<Conversation> {
        if let Some(far) = self.far(id)? {
            return far.steer(Verb::Pause).await;
        }
        self.with(id, |live, state| match *live.working.borrow() {
            true => {
                state.pausing.cancel();
                Ok(())
            }
            false => live.set_status(state, Status::Paused),
        })
        .await?;
        self.get(id)
    }

    /// Goes on with a turn that did not finish, and with the messages that came since.
    pub async fn resume(&self, id: &str) -> Result<Conversation> {
        if let Some(far) = self.far(id)? {
            return far.steer(Verb::Resume).await;
        }
        if let Some(live) = self.held(id).filter(|live| live.state().pausing.is_cancelled()) {
            live.working.subscribe().wait_for(|working| !working).await.ok();
        }
        self.with(id, |live, state| {
            let history = &state.history;
            let is_answered = history.turn.is_none()
                && match state.record.info.stop {
                    Some(stop) => stop == Stop::Finished,
                    None => matches!(history.entries.last(), None | Some(Entry::Reply { .. })),
                };
            match is_answered && history.unheard.is_empty() && !*live.working.borrow() {
                true => live.set_status(state, Status::Idle),
                false => runner::start(live, state, &self.shared.closing),
            }
        })
        .await?;
        self.get(id)
    }

    /// Takes a conversation up from the command line: with what is given of `budget`, and in a run's
    /// sandbox that is `unattended` or not. Its sandbox is started.
    pub async fn amend(
        &self,
        id: &str,
        budget: Budget,
        unattended: Option<bool>,
    ) -> Result<Conversation> {
        if let Some(far) = self.far(id)? {
            return far.steer(Verb::Amend(budget)).await;
        }
        let mut amended = self.get(id)?;
        amended.budget = create::within(budget, amended.budget)?;
        // A budget that its agent refuses must not be kept, as none can be taken away.
        agents::prepare(&self.manager, &mut amended, None).await?;
        self.with(id, |live, state| {
            state.record.info.budget = amended.budget;
            state.record.run.iter_mut().for_each(|spec| spec.unattended = unattended);
            live.save(state)
        })
        .await?;
        self.enter(id).await?.0.wake_sandbox().await?;
        self.get(id)
    }

    /// Goes on with the turns that the end of a server cut off. Those of the command line wait for
    /// their user.
    pub async fn recover(&self) -> Result<()> {
        for record in self.manager.store().conversations()? {
            if record.run.is_none()
                && self.is_abandoned(&record)
                && let Err(error) = self.resume(&record.info.id).await
            {
                tracing::warn!("conversation {} cannot go on: {error}", record.info.id);
            }
        }
        Ok(())
    }

    /// Stops every turn where it is, for [`recover`](Self::recover), and ends the agents.
    pub async fn close(&self) {
        self.shared.closing.cancel();
        let held: Vec<_> = lock(&self.shared.held).values().cloned().collect();
        join_all(held.iter().map(|live| live.interrupt())).await;
        held.iter().for_each(|live| drop(live.swap_driver(None)));
    }

    async fn with<T>(
        &self,
        id: &str,
        work: impl FnOnce(&Arc<Live>, &mut State) -> Result<T>,
    ) -> Result<T> {
        let (live, _gate) = self.enter(id).await?;
        work(&live, &mut live.state())
    }

    fn record(&self, id: &str) -> Result<ConversationRecord> {
        self.manager.store().conversation(id)?.ok_or_else(|| no_conversation(id))
    }

    fn describe(&self, record: ConversationRecord) -> Conversation {
        if self.is_abandoned(&record) {
            let (status, stop) = (Status::Idle, Some(Stop::Interrupted));
            return Conversation { status, stop, ..record.info };
        }
        // A holder changes the record and writes the entry that tells of it under one lock.
        let held = self.held(&record.info.id).map(|live| live.state().record.info.clone());
        let info = held.unwrap_or(record.info);
        let asks =
            || self.manager.approvals(Some(&info.sandbox), true).is_ok_and(|all| !all.is_empty());
        match info.status == Status::Running && asks() {
            true => Conversation { status: Status::Waiting, ..info },
            false => info,
        }
    }
}

/// Also for another peer's, so the two cannot be told apart.
fn no_conversation(id: &str) -> Error {
    Error::not_found(format_args!("there is no conversation {id:?}"))
}

fn check_message(field: &str, text: &str) -> Result<()> {
    match text.len() {
        _ if text.trim().is_empty() => Err(Error::invalid(field, "it is empty")),
        ..=MAX_MESSAGE => Ok(()),
        _ => Err(Error::invalid(field, "it has more than 1 MiB")),
    }
}

fn title_of(text: &str) -> String {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    redacted(&line.to_owned()).chars().take(MAX_TITLE).collect()
}
