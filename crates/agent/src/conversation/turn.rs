//! The seam between a conversation and whatever drives its turns.

use std::sync::Arc;

use belljar_protocol::{
    Result,
    conversation::{Conversation, Delta, Entry, Stop},
};
use belljar_sandbox::Manager;
use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use super::live::Live;

/// An agent in one conversation. It is kept from turn to turn, and dropped when the conversation is
/// rewound, deleted or long idle, and when a turn fails. The next one has only [`Turn::state`] and
/// [`Turn::history`].
pub trait Driver: Send {
    /// Works until the agent has answered, or one of the turn's tokens says to stop. Calls that it
    /// leaves without an outcome get one.
    fn turn<'a>(&'a mut self, turn: &'a Turn) -> BoxFuture<'a, Result<Stop>>;
}

/// What a driver works with.
#[derive(Clone)]
pub struct Turn {
    /// Its calls are recorded as this conversation's.
    pub manager: Manager,
    /// As it was when the turn began. Its sandbox is running.
    pub conversation: Conversation,
    /// Stop what is running and return. Which [`Stop`] is returned then does not matter.
    pub cancelled: CancellationToken,
    /// Return [`Stop::Paused`] once no call is in progress.
    pub pausing: CancellationToken,
    pub(super) live: Arc<Live>,
}

impl Turn {
    /// The messages that the agent has not been given yet, which hereby join the history. There are
    /// none if the turn goes on after a pause or a restart. One that comes after the driver's last
    /// look starts the next turn.
    pub fn take_messages(&self) -> Result<Vec<String>> {
        self.live.take_messages()
    }

    pub fn has_messages(&self) -> bool {
        !self.live.state().history.unheard.is_empty()
    }

    /// Lends what was said and done, without what was rewound or condensed away.
    pub fn history<T>(&self, read: impl FnOnce(&[Entry]) -> T) -> T {
        read(&self.live.state().history.entries)
    }

    /// Adds to the log. After an error, a call must not run. An outcome is dropped unless its call
    /// is waiting for one.
    pub fn emit(&self, entry: Entry) -> Result<()> {
        self.live.emit(entry)
    }

    pub fn delta(&self, delta: Delta) {
        self.live.delta(delta);
    }

    /// Which budget the turn has used up, by its [`Entry::Usage`]s. Time is not the driver's concern.
    pub fn exhausted(&self) -> Option<Stop> {
        let spent = self.live.state().history.turn.unwrap_or_default();
        let budget = self.conversation.budget;
        if budget.steps.is_some_and(|most| spent.steps >= most) {
            return Some(Stop::StepBudget);
        }
        budget.cost.zip(spent.cost).filter(|(most, cost)| cost >= most).map(|_| Stop::CostBudget)
    }

    /// What a driver last saved. A rewound or forked conversation has nothing.
    pub fn state<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let saved = self.manager.store().agent_state(&self.conversation.id)?;
        Ok(serde_json::from_value(saved).ok())
    }

    pub fn save_state(&self, state: &impl Serialize) -> Result<()> {
        self.manager.store().set_agent_state(&self.conversation.id, state)
    }
}
