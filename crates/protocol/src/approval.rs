//! Questions that the policy puts to a person, and their answers.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{operation::operations, verdict::Judgement};

operations! {
    /// Answer a waiting request. The sandbox's owner serves this; no guest ever sees it.
    "approval.answer": AnswerApproval => Approval, Reads, Json;
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: String,
    pub sandbox: String,
    /// The `seq` of the action's event.
    pub action: Option<u64>,
    pub about: About,
    /// The command's text, the process's arguments, the file call or the destination.
    pub subject: String,
    pub folder: Option<String>,
    /// The parsed command, the rule, the risk and the files that it would touch.
    pub judgement: Judgement,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
    pub state: ApprovalState,
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum About {
    Command,
    Process,
    File,
    Connection,
    /// A tool of a third-party MCP server.
    Tool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalState {
    Pending,
    Approved,
    Denied,
    /// Nobody answered in time, which denies it.
    Expired,
    /// The command or its sandbox ended first.
    Withdrawn,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Once,
    /// This, and the same again for as long as the sandbox exists.
    Sandbox,
    Deny,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub choice: Choice,
    /// For the agent.
    pub note: Option<String>,
    pub by: String,
    /// Milliseconds from the request to this answer.
    pub took_ms: u64,
    /// Approved faster than it can have been read.
    pub rubber_stamp: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AnswerApproval {
    pub id: String,
    pub choice: Choice,
    pub note: Option<String>,
}
