//! What the API and the command line tell of automations and their runs.

use std::{collections::BTreeMap, path::PathBuf};

use belljar_protocol::conversation::Usage;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Definition, Place, Source};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Automation {
    pub name: String,
    pub definition: Definition,
    /// The YAML that was accepted, if it was given as that.
    pub text: Option<String>,
    /// The file of which this is a copy. Later edits to it have no effect.
    pub file: Option<PathBuf>,
    /// The path that takes its deliveries.
    pub hook: Option<String>,
    /// When its schedule next fires.
    pub next_run: Option<Timestamp>,
    pub last_run: Option<Run>,
    /// What keeps it from working, such as a secret that is not stored.
    pub warnings: Vec<String>,
    pub updated_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AutomationRun")]
pub struct Run {
    pub id: String,
    pub automation: String,
    pub status: RunStatus,
    pub source: Source,
    /// Such as `issues.labeled`.
    pub event: String,
    pub sender: String,
    pub title: String,
    /// Of the issue, comment or check that started it.
    pub url: Option<String>,
    /// Runs with the same one share a conversation, and take turns.
    pub thread: Option<String>,
    pub conversation: Option<String>,
    pub sandbox: Option<String>,
    /// The request that it waits for.
    pub approval: Option<String>,
    /// The agent's last reply, or the command's output.
    pub answer: Option<String>,
    pub exit_code: Option<i32>,
    /// Why it failed or was skipped.
    pub error: Option<String>,
    /// Links to the comments, reviews and pull requests that it made.
    pub posted: Vec<String>,
    pub usage: Usage,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Queued,
    Running,
    /// Running, and a request in its sandbox waits for approval.
    Waiting,
    Succeeded,
    Failed,
    /// Its sender may not start runs, or the schedule's last run had not ended.
    Skipped,
    Cancelled,
}

/// An event that is given by hand, to try an automation on or to start it with.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "SampleEvent")]
pub struct Sample {
    /// For GitHub, what the header `X-GitHub-Event` would say, such as `issues`.
    pub event: Option<String>,
    /// The body of a delivery from the trigger's source.
    pub payload: Option<Value>,
    /// Becomes `{{ text }}`.
    pub text: Option<String>,
}

/// What an event would lead to.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Trial {
    /// Whether a delivery of it would be queued. GitHub is asked about collaborators only later.
    pub starts: bool,
    /// Why not.
    pub reason: Option<String>,
    /// What templates and filters see, besides `payload`.
    pub variables: BTreeMap<String, String>,
    pub prompt: Option<String>,
    pub command: Option<String>,
    pub env: BTreeMap<String, String>,
    /// The URL to clone, and what to check out.
    pub repository: Option<String>,
    pub revision: Option<String>,
    pub reply_to: Option<Place>,
}

/// The answer to a delivery.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Receipt {
    /// The ids of the runs that it started.
    pub runs: Vec<String>,
    /// By automation, why it started nothing.
    pub ignored: BTreeMap<String, String>,
    /// For Slack's check of the URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
}
