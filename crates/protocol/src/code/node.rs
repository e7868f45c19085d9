//! `/v1/nodejs`: JavaScript cells on the sandbox's Node.js.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CellOutput, CellStatus, CellTimeout, Language, Package};
use crate::{AbsolutePath, Guarded, Subject, operation::operations, subject::no_step};

operations! {
    /// Run JavaScript, which may use `await`, `import` and `require`.
    "nodejs.execute": NodeExecute => NodeResult, Changes, Json, Post "/v1/nodejs/execute";
    /// Describe Node.js and its packages.
    "nodejs.info": GetNodeInfo => NodeInfo, Reads, Json, Get "/v1/nodejs/info";
    /// List the sessions.
    "nodejs.sessions": NodeSessions => NodeSessionList, Reads, Json, Get "/v1/nodejs/sessions";
    /// Make a session, unless one has this id. Its first cell starts its process.
    "nodejs.create_session": NodeCreateSession => NodeCreated, Changes, Json,
        Post "/v1/nodejs/sessions";
    /// Describe a session.
    "nodejs.session": NodeGetSession => NodeFound, Reads, Json,
        Get "/v1/nodejs/sessions/{session_id}";
    /// Change a session's folder or idle time.
    "nodejs.update_session": NodeUpdateSession => NodeUpdated, Changes, Json,
        Patch "/v1/nodejs/sessions/{session_id}";
    /// End a session and its processes.
    "nodejs.delete_session": NodeDeleteSession => NodeDeleted, Changes, Json,
        Delete "/v1/nodejs/sessions/{session_id}";
}

no_step!(
    GetNodeInfo,
    NodeCreateSession,
    NodeDeleteSession,
    NodeGetSession,
    NodeSessions,
    NodeUpdateSession
);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeExecute {
    pub code: String,
    #[serde(default)]
    pub timeout: CellTimeout,
    /// All of its standard input.
    pub stdin: Option<String>,
    /// Files to write into its folder first, by relative path. With neither a session nor `cwd`,
    /// that folder is a temporary one.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// Make a session, if no `session_id` is given.
    #[serde(default)]
    pub stateful: bool,
    /// Cells of one session share their variables. An unknown id makes that session.
    pub session_id: Option<String>,
    /// The folder for this cell and the session's later ones.
    pub cwd: Option<AbsolutePath>,
    /// A major version that the sandbox has, such as `node22` or `22`.
    pub version: Option<String>,
}

impl Guarded for NodeExecute {
    fn subject(&self) -> Subject<'_> {
        let write = |name: &String| format!("> './{}'\n", name.replace('\'', r"'\''"));
        let writes: String = self.files.keys().map(write).collect();
        Subject::Cell(writes + &Language::Javascript.as_command(&self.code))
    }

    fn summary(&self) -> Value {
        json!({ "session_id": self.session_id, "version": self.version, "cwd": self.cwd })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeResult {
    pub language: Language,
    pub status: CellStatus,
    pub execution_count: Option<u64>,
    pub outputs: Vec<CellOutput>,
    pub code: String,
    pub stdout: String,
    pub stderr: String,
    /// 0 if it ended well, 124 after a timeout, 126 if it was not allowed to run, the process's if
    /// that ended, -1 while it waits for approval, and otherwise 1.
    pub exit_code: i32,
    pub session_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetNodeInfo {}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct NodeInfo {
    pub node_version: String,
    /// Empty without npm.
    pub npm_version: String,
    pub supported_languages: Vec<Language>,
    pub description: String,
    /// Where `runtime_packages` are: the workspace.
    pub runtime_directory: Option<String>,
    /// Where `npm install -g` puts packages.
    pub global_npm_directory: Option<String>,
    pub runtime_packages: Vec<Package>,
    pub global_packages: Vec<Package>,
    /// Why the rest is empty.
    pub error: Option<String>,
    pub available_versions: Vec<String>,
    pub current_version: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeSessions {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeSessionList {
    /// By id.
    pub sessions: BTreeMap<String, NodeSession>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeSession {
    pub session_id: String,
    pub cwd: String,
    /// In milliseconds since 1970.
    pub created_at: i64,
    /// In milliseconds since 1970.
    pub last_used: i64,
    /// In milliseconds.
    pub max_idle_time: u64,
    /// Since it was last used.
    pub age_seconds: u64,
    /// `IDLE` or `EXECUTING`.
    pub state: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeCreateSession {
    /// Made up by default.
    pub session_id: Option<String>,
    /// The workspace by default.
    pub cwd: Option<AbsolutePath>,
    /// It ends after this many seconds without a cell: at most 86,400, which is the default.
    pub max_idle_time: Option<u64>,
    /// As for a cell. It may also be in the query.
    pub version: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeCreated {
    pub session_id: String,
    /// False if it was there already.
    pub created: bool,
    pub session: NodeSession,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeGetSession {
    pub session_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeFound {
    pub session: NodeSession,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeUpdateSession {
    pub session_id: String,
    /// In seconds.
    pub max_idle_time: Option<u64>,
    pub cwd: Option<AbsolutePath>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeUpdated {
    pub updated: bool,
    pub session: NodeSession,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeDeleteSession {
    pub session_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeDeleted {
    /// False if there was no such session.
    pub deleted: bool,
}
