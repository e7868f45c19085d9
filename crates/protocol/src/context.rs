//! What a sandbox looks like from inside, in the shape of AIO's `GET /v1/sandbox`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Reply, operation::operations};

operations! {
    /// Describe the sandbox: its system, user, folders, listening ports and tools.
    "sandbox.context": GetContext => String, Reads, Json, Get "/v1/sandbox";
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetContext {}

/// The usual reply with a summary as its `data`, and the facts beside it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ContextReply {
    #[serde(flatten)]
    pub reply: Reply<String>,
    /// The workspace, which is where AIO's clients expect to work. `$HOME` is another folder.
    pub home_dir: String,
    pub workspace: String,
    /// Belljar's version.
    pub version: String,
    pub detail: ContextDetail,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ContextDetail {
    pub system: System,
    pub runtime: Interpreters,
    /// Well-known programs that are on the `PATH`.
    pub utils: Vec<ToolGroup>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct System {
    pub os: String,
    /// The distribution and its release.
    pub os_version: String,
    pub arch: String,
    pub user: String,
    pub home_dir: String,
    pub workspace: String,
    pub timezone: String,
    /// The TCP ports that something in the sandbox listens on.
    pub occupied_ports: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Interpreters {
    pub python: Vec<Interpreter>,
    pub nodejs: Vec<Interpreter>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Interpreter {
    /// The version, where its files tell it. Nothing is run to find out.
    pub ver: Option<String>,
    pub bin: String,
    /// The commands that start it.
    pub alias: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ToolGroup {
    pub category: String,
    pub tools: Vec<Tool>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Tool {
    pub name: String,
}
