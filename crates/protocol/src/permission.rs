//! What an agent that runs inside a sandbox asks before it acts by itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Guarded, operation::operations};

operations! {
    /// Judge and record what an agent means to do, and ask a person if the policy says so. The
    /// answer is one line of JSON. Until the caller hangs up, the processes that a person has just
    /// approved are not asked about again. The sandbox's owner serves this.
    "agent.permission": AskPermission => Permission, Reads, Download;
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AskPermission {
    pub intent: Intent,
}

impl Guarded for AskPermission {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// Shell text.
    Run(String),
    Read(Vec<String>),
    Write(Vec<String>),
    Delete(Vec<String>),
    /// Any other tool, by its name. It is judged as a program of which nothing is known.
    Use(String),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Granted,
    /// With the reason, for the agent.
    Refused(String),
}
