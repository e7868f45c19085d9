//! Conversations with agents, and what they add to the log.

use std::{ops::AddAssign, path::PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Span,
    event::Event,
    sandbox::{Labels, SandboxSpec},
};

/// The name of Belljar's own agent.
pub const BUILT_IN: &str = "belljar";

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewConversation {
    /// Starts the first turn.
    pub message: Option<String>,
    /// `belljar`, the default, or an agent that speaks ACP.
    pub agent: Option<String>,
    /// For the built-in agent, as `provider/name`.
    pub model: Option<String>,
    /// How the built-in agent's model asks for actions.
    pub mode: Option<Mode>,
    /// The sandbox to make. It is a draft if another conversation is at work in its `workspace`.
    pub sandbox: Option<SandboxSpec>,
    /// The id of a sandbox to work in, in place of making one.
    pub share: Option<String>,
    pub budget: Budget,
    /// The start of the first message by default.
    pub title: Option<String>,
    pub labels: Labels,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// By the provider's own tool calls.
    #[default]
    Tools,
    /// By a JSON object with `thought`, `command` and `wait`, for models that have no tool calls.
    Json,
}

/// The most that one turn may take. Whatever is absent comes from the settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "TurnBudget")]
pub struct Budget {
    /// Calls to the model.
    pub steps: Option<u64>,
    /// US dollars.
    pub cost: Option<f64>,
    pub time: Option<Span>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Conversation {
    pub id: String,
    pub title: String,
    pub agent: String,
    pub model: Option<String>,
    pub mode: Mode,
    pub sandbox: String,
    /// Whether the sandbox was there before, and stays when the conversation is deleted.
    pub shared: bool,
    pub workspace: Option<PathBuf>,
    pub draft: bool,
    pub status: Status,
    /// Why the last turn ended.
    pub stop: Option<Stop>,
    pub budget: Budget,
    /// Of all turns.
    pub usage: Usage,
    pub labels: Labels,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ConversationStatus")]
pub enum Status {
    /// A message starts the next turn.
    Idle,
    Running,
    /// Running, and a request in its sandbox waits for approval.
    Waiting,
    /// Messages are kept until it is resumed.
    Paused,
}

/// Why a turn ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The agent gave its answer.
    Finished,
    Interrupted,
    Paused,
    StepBudget,
    CostBudget,
    TimeBudget,
    /// The agent kept repeating itself.
    Stuck,
    /// The model declined to go on.
    Refused,
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Calls to the model.
    pub steps: u64,
    /// With those that were read from the provider's cache.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// US dollars. Null if the model's prices are not known.
    pub cost: Option<f64>,
    /// Spent waiting for the model.
    pub model_ms: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.steps += more.steps;
        self.input_tokens += more.input_tokens;
        self.cached_tokens += more.cached_tokens;
        self.output_tokens += more.output_tokens;
        self.cost = self.cost.into_iter().chain(more.cost).reduce(|sum, cost| sum + cost);
        self.model_ms += more.model_ms;
    }
}

/// What an event of the kind `conversation` says. The actions that a call leads to, with their
/// processes, approvals and changes, are the sandbox's usual events.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "ConversationEntry")]
pub enum Entry {
    /// From the user, recorded when it is sent.
    Message {
        text: String,
    },
    /// The agent has now been given the messages before this.
    Heard,
    TurnStarted {
        /// Holds the workspace before the turn. Null if none could be taken.
        checkpoint: Option<String>,
    },
    /// Begins one answer of the model: its thought, reply and calls follow.
    Step {
        /// Signed reasoning, which the provider wants back unchanged.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        signed: Vec<Value>,
    },
    Thought {
        text: String,
    },
    /// From the agent to the user.
    Reply {
        text: String,
    },
    /// A tool call, recorded before it runs.
    Call {
        call: String,
        tool: String,
        /// One line for people, such as the command.
        title: String,
        arguments: Value,
    },
    /// Each call has exactly one.
    Outcome {
        call: String,
        text: String,
        failed: bool,
        duration_ms: u64,
    },
    /// The agent's plan as it now stands.
    Plan {
        items: Vec<PlanItem>,
    },
    /// What was spent since the last of these.
    Usage(Usage),
    /// From Belljar to the agent, such as that it repeats itself.
    Nudge {
        text: String,
    },
    /// From Belljar to the user, such as that a request is tried again.
    Notice {
        text: String,
    },
    /// From here on, the model gets `summary` in place of all but the last `kept` entries.
    Condensed {
        summary: String,
        kept: usize,
    },
    TurnEnded {
        stop: Stop,
        error: Option<String>,
        /// Holds the workspace after the turn.
        checkpoint: Option<String>,
        usage: Usage,
        duration_ms: u64,
    },
    /// The entries from the `seq` `to` up to here no longer count, and their changes are undone.
    Rewound {
        to: u64,
    },
    /// The entries before this are copies of another conversation's.
    Forked {
        from: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanItem {
    pub text: String,
    /// `pending`, `in_progress` or `completed`.
    pub status: String,
}

/// A piece of an entry that is still being written. Deltas are not stored, and a reader may miss
/// some; the entry then has the whole text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Delta {
    Thought { text: String },
    Reply { text: String },
}

/// An item of a conversation's stream.
#[derive(Debug, Clone)]
pub enum Update {
    Event(Box<Event>),
    Delta(Delta),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Sent {
    /// Of the message's event. The agent has it from the next `heard` on.
    pub seq: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rewind {
    /// The `seq` of an event. The message or step that it belongs to goes, with all after it.
    pub to: u64,
    /// Also overwrite files that someone else has changed since.
    #[serde(default)]
    pub force: bool,
}
