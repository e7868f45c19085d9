//! The hub: third-party MCP servers, which a sandbox's owner connects to and calls.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{AbsolutePath, Guarded, Seconds, Subject, operation::operations, process::ProcessRun};

operations! {
    /// Describe servers and their tools. The sandbox's owner serves this.
    "hub.list": ListServers => Vec<ServerInfo>, Reads, Json;
    /// End every server, so that each starts anew. The sandbox's owner serves this.
    "hub.reload": ReloadServers => (), Changes, Json;
    /// Call a tool. The answer is lines of JSON. The sandbox's owner serves this.
    "hub.call": CallTool => CallUpdate, Changes, Events;
    /// As `process.run`, for a server: it is no step, and does not keep the sandbox awake.
    "hub.run": RunServer => (), Reads, Duplex;
    /// Count what happens until the input ends as one step.
    "hub.step": HoldStep => (), Reads, Duplex;
}

/// The most of one message from a server.
pub const MAX_MESSAGE: usize = 16 << 20;
/// A longer argument is probably a file's content.
const LOGGED_ARGUMENT: usize = 1024;

/// By name. Null takes away a server that the settings have.
pub type McpServers = BTreeMap<String, Option<McpServer>>;

/// An entry of the `mcpServers` map. Keys that only other programs know are ignored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct McpServer {
    /// A program to run in the sandbox.
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The workspace by default.
    pub cwd: Option<AbsolutePath>,
    /// In place of `command`. `localhost` is the sandbox's own.
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// `sse` chooses the older transport for `url`.
    #[serde(rename = "type")]
    pub transport: Option<String>,
    /// Its tools are named `PREFIX_TOOL`. The server's name by default; may be empty.
    pub prefix: Option<String>,
    /// Offer only these tools. Takes wildcards.
    pub include_tools: Option<Vec<String>>,
    /// Offer none of these. Takes wildcards.
    #[serde(alias = "disabledTools")]
    pub exclude_tools: Vec<String>,
    /// Keep its tools off `/mcp`, and serve them only under `/v1/mcp`.
    pub hidden: bool,
    pub disabled: bool,
    /// Seconds for its start, and for each call; 300 by default.
    pub timeout: Option<Seconds>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListServers {
    pub which: Which,
    /// Start those that do not run, and wait this long from each one's start.
    pub start: Option<Seconds>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Which {
    All,
    /// All that are not hidden.
    Shown,
    Named(String),
    /// The shown ones whose prefix fits this tool's offered name.
    Offering(String),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ServerInfo {
    pub name: String,
    pub hidden: bool,
    pub state: ServerState,
    /// Why it is not ready.
    pub problem: Option<String>,
    /// By the name under which each is offered: the tool as its server describes it.
    pub tools: Vec<(String, Value)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// Its next use starts it.
    Stopped,
    Starting,
    Ready,
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReloadServers {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallTool {
    pub server: String,
    /// As its server names it.
    pub tool: String,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallUpdate {
    Progress(CallProgress),
    /// Last: MCP's result of a call.
    Done(Value),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallProgress {
    pub progress: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunServer(pub ProcessRun);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct HoldStep {
    pub title: String,
    /// The number of the call's action.
    pub action: Option<u64>,
}

impl Guarded for ListServers {}
impl Guarded for ReloadServers {}
impl Guarded for HoldStep {}

impl Guarded for RunServer {
    fn subject(&self) -> Subject<'_> {
        self.0.subject()
    }

    fn summary(&self) -> Value {
        self.0.summary()
    }
}

impl Guarded for CallTool {
    fn subject(&self) -> Subject<'_> {
        Subject::Tool(self)
    }

    fn summary(&self) -> Value {
        let brief = |(name, value): (&String, &Value)| match value.to_string().len() {
            ..=LOGGED_ARGUMENT => (name.clone(), value.clone()),
            length => (name.clone(), format!("[{length} bytes]").into()),
        };
        let arguments: Map<_, _> = self.arguments.iter().map(brief).collect();
        json!({ "server": self.server, "tool": self.tool, "arguments": arguments })
    }
}

impl CallTool {
    /// How the log, a request for approval and `disable` name the tool. It never reads as a path.
    pub fn label(&self) -> String {
        format!("mcp:{}:{}", self.server, self.tool).replace('/', "%2F")
    }
}
