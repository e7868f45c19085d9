//! `/v1/jupyter`: Python cells on ipykernel.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CellOutput, CellStatus, CellTimeout, Language};
use crate::{AbsolutePath, Guarded, Subject, operation::operations, subject::no_step};

operations! {
    /// Run a Python cell, and return its text, tables, plots and errors.
    "jupyter.execute": JupyterExecute => JupyterResult, Changes, Json, Post "/v1/jupyter/execute";
    /// List the kernels, and state the limits on sessions.
    "jupyter.info": GetJupyterInfo => JupyterInfo, Reads, Json, Get "/v1/jupyter/info";
    /// List the sessions.
    "jupyter.sessions": JupyterSessions => JupyterSessionList, Reads, Json,
        Get "/v1/jupyter/sessions";
    /// Make a session, unless one has this id. Its first cell starts its kernel.
    "jupyter.create_session": JupyterCreateSession => JupyterCreated, Changes, Json,
        Post "/v1/jupyter/sessions/create";
    /// End a session, with its kernel and that kernel's processes.
    "jupyter.delete_session": JupyterDeleteSession => (), Changes, Json,
        Delete "/v1/jupyter/sessions/{session_id}";
    /// End every session.
    "jupyter.delete_sessions": JupyterDeleteSessions => (), Changes, Json,
        Delete "/v1/jupyter/sessions";
}

no_step!(
    GetJupyterInfo,
    JupyterCreateSession,
    JupyterDeleteSession,
    JupyterDeleteSessions,
    JupyterSessions
);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterExecute {
    pub code: String,
    #[serde(default)]
    pub timeout: CellTimeout,
    /// `python3`, or another Python on the sandbox's `PATH`, such as `python3.12`.
    pub kernel_name: Option<String>,
    /// Cells of one session share their variables. An unknown id makes that session. Without one,
    /// the cell gets a temporary session.
    pub session_id: Option<String>,
    /// The folder for this cell and the session's later ones.
    pub cwd: Option<AbsolutePath>,
}

impl Guarded for JupyterExecute {
    fn subject(&self) -> Subject<'_> {
        Subject::Cell(Language::Python.as_command(&self.code))
    }

    fn summary(&self) -> Value {
        json!({ "session_id": self.session_id, "kernel_name": self.kernel_name, "cwd": self.cwd })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterResult {
    pub kernel_name: String,
    pub session_id: Option<String>,
    pub status: CellStatus,
    pub execution_count: Option<u64>,
    pub outputs: Vec<CellOutput>,
    pub code: String,
    /// The id of the request to the kernel.
    pub msg_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetJupyterInfo {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterInfo {
    pub default_kernel: String,
    /// The Pythons on the `PATH` that have ipykernel.
    pub available_kernels: Vec<String>,
    pub active_sessions: usize,
    pub session_timeout_seconds: u64,
    pub max_sessions: usize,
    pub description: String,
    pub kernel_detection: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterSessions {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterSessionList {
    /// By id.
    pub sessions: BTreeMap<String, JupyterSession>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterSession {
    pub kernel_name: String,
    /// In seconds since 1970.
    pub last_used: f64,
    /// Since it was last used.
    pub age_seconds: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterCreateSession {
    /// Made up by default.
    pub session_id: Option<String>,
    pub kernel_name: Option<String>,
    /// The workspace by default.
    pub cwd: Option<AbsolutePath>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterCreated {
    pub session_id: String,
    pub kernel_name: String,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterDeleteSession {
    pub session_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JupyterDeleteSessions {}
