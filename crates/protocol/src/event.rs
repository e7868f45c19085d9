//! The one log: the audit trail, and the feed of whatever watches sandboxes.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{IntoStaticStr, VariantNames};

use crate::{
    approval::Approval,
    checkpoint::{Cause, ChangedEntry, Counts},
    conversation::Entry,
    guard::{Ending, Process},
    network::{Endpoint, Way},
    verdict::{Judgement, Verdict},
};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub seq: u64,
    pub time: Timestamp,
    pub sandbox: String,
    /// The host folder that the sandbox has as its workspace.
    pub workspace: Option<PathBuf>,
    /// Who made the call: a user of the command line, a key, or `workload`.
    pub actor: String,
    /// The `seq` of the action that this event belongs to.
    pub action: Option<u64>,
    #[serde(flatten)]
    pub detail: Detail,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, IntoStaticStr, VariantNames)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Detail {
    /// The sandbox was `created`, `started`, `stopped` or `deleted`.
    Sandbox {
        change: String,
    },
    /// A call, recorded before it runs.
    Action {
        operation: String,
        /// As it was sent, if the call runs one.
        command: Option<String>,
        folder: Option<String>,
        parameters: Value,
        #[serde(flatten)]
        judgement: Judgement,
    },
    /// How an action ended.
    Result {
        #[serde(flatten)]
        ending: Ending,
        duration_ms: u64,
    },
    /// A program, recorded before it starts.
    Process {
        #[serde(flatten)]
        process: Process,
        verdict: Verdict,
        rule: Option<String>,
    },
    /// A name, recorded before the host's resolver is asked, or when it is refused.
    Lookup {
        name: String,
        verdict: Verdict,
    },
    /// A connection, recorded before it is made, or when it is refused.
    Connection {
        way: Way,
        host: String,
        port: u16,
        verdict: Verdict,
        reason: Option<String>,
    },
    /// How a connection ended.
    Transfer {
        /// The `seq` of its event.
        connection: u64,
        destination: String,
        /// The other end: what was dialled, a proxy, or the client of a published port.
        address: Option<String>,
        /// Bytes out of the sandbox.
        sent: u64,
        received: u64,
        duration_ms: u64,
        /// Why it could not be made.
        error: Option<String>,
    },
    /// A use of the user's SSH agent, recorded before it signs.
    Signature {
        /// The key's fingerprint.
        key: String,
        purpose: String,
    },
    /// A use of a secret, recorded before the request is sent.
    Secret {
        name: String,
        destination: String,
        /// The method and the path, without the query.
        request: String,
    },
    /// What an action, or someone else, changed in the workspace.
    Changes {
        /// Holds the workspace after these changes.
        checkpoint: String,
        cause: Cause,
        counts: Counts,
        /// The first few.
        paths: Vec<ChangedEntry>,
    },
    /// What was typed on a terminal and shown by it.
    Input {
        text: String,
    },
    /// What was said or done in a conversation with an agent.
    Conversation {
        conversation: String,
        #[serde(flatten)]
        entry: Entry,
    },
    /// A request was made, or settled.
    Approval {
        approval: Box<Approval>,
    },
    /// A policy took effect, or an edit to it was refused.
    Policy {
        source: String,
        digest: Option<String>,
        error: Option<String>,
    },
    Notice {
        text: String,
    },
    /// Old events were dropped. It belongs to no sandbox.
    Retention(Retention),
    /// Stands for an event whose content retention has dropped.
    Dropped {
        /// The kind that it had.
        was: String,
        verdict: Option<String>,
    },
}

/// What is gone from the log, and what is needed to verify the rest.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Retention {
    /// Up to this `seq`, only spared events have their content.
    pub contents_through: u64,
    /// `SEQ:HASH`. Up to this link of the chain, only spared events are left.
    pub base: String,
    /// The hash of all spared events.
    pub spared: String,
}

impl Detail {
    pub const KINDS: &[&str] = Self::VARIANTS;

    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// What it did outside the sandbox, which no undo takes back.
    pub fn irreversible(&self) -> Option<String> {
        match self {
            Self::Connection { way: Way::In, .. } => None,
            Self::Connection { host, port, verdict, .. } if *verdict != Verdict::Deny => {
                Some(format!("a connection to {}", Endpoint { host: host.clone(), port: *port }))
            }
            Self::Signature { key, .. } => Some(format!("a signature with {key}")),
            _ => None,
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        match self {
            Self::Action { judgement, .. } => Some(judgement.verdict),
            Self::Process { verdict, .. }
            | Self::Lookup { verdict, .. }
            | Self::Connection { verdict, .. } => Some(*verdict),
            _ => None,
        }
    }
}
