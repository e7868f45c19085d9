//! `/v1/bash`: a new bash for each command, with pipes for its streams.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, Seconds, operation::operations};

operations! {
    /// Run a command in a new bash. `cd` and `export` do not outlast it.
    "bash.exec": BashExec => BashExecResult, Changes, Json, Post "/v1/bash/exec";
    /// Read a command's output from the given offsets, optionally waiting for more.
    "bash.output": BashOutput => BashOutputResult, Reads, Json, Post "/v1/bash/output";
    /// Write to a running command's standard input, or close it.
    "bash.write": BashWrite => BashCommandInfo, Changes, Json, Post "/v1/bash/write";
    /// Signal a running command and all that it started.
    "bash.kill": BashKill => BashCommandInfo, Changes, Json, Post "/v1/bash/kill";
    /// List the sessions.
    "bash.sessions": BashSessions => Vec<BashSessionInfo>, Reads, Json, Get "/v1/bash/sessions";
    /// Make a session, or update the one that has this id.
    "bash.create_session": BashCreateSession => BashSessionInfo, Changes, Json,
        Post "/v1/bash/sessions/create";
    /// Kill a session's running commands and forget it.
    "bash.close_session": BashCloseSession => BashSessionInfo, Changes, Json,
        Post "/v1/bash/sessions/{session_id}/close";
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashExec {
    pub command: String,
    /// An unknown id makes that session. Without one, the command gets a temporary session.
    pub session_id: Option<String>,
    /// The folder for this command and the session's later ones.
    pub exec_dir: Option<AbsolutePath>,
    /// Variables for this command alone. Null removes one.
    #[serde(default)]
    pub env: BTreeMap<String, Option<String>>,
    /// Answer at once, and leave the command running with its standard input open.
    #[serde(default)]
    pub async_mode: bool,
    /// Answer `running` after this many seconds. The command goes on.
    pub timeout: Option<Seconds>,
    /// Kill the command and all that it started after this many seconds.
    pub hard_timeout: Option<Seconds>,
    /// The most characters of each stream in the answer, half from each end. 0 means all.
    #[serde(default = "default_output_length")]
    pub max_output_length: u64,
}

fn default_output_length() -> u64 {
    50_000
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashExecResult {
    pub session_id: String,
    #[serde(flatten)]
    pub command: BashCommandInfo,
    /// Null when empty.
    pub stdout: Option<String>,
    /// Null when empty.
    pub stderr: Option<String>,
    /// Where the next read of standard output starts, in bytes.
    pub offset: u64,
    /// Where the next read of standard error starts, in bytes.
    pub stderr_offset: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashCommandInfo {
    pub command_id: String,
    pub command: String,
    pub status: CommandStatus,
    /// Set once the command has ended. Death by a signal is 128 plus its number.
    pub exit_code: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommandStatus {
    Running,
    /// It ended by itself, with any exit code.
    Completed,
    /// It passed its `hard_timeout`.
    TimedOut,
    /// It ended after `kill`, or with its session.
    Killed,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashOutput {
    pub session_id: String,
    /// The session's latest command by default.
    pub command_id: Option<String>,
    /// The byte of standard output to start at.
    #[serde(default)]
    pub offset: u64,
    /// The byte of standard error to start at.
    #[serde(default)]
    pub stderr_offset: u64,
    /// Hold the answer until there is new output or the command ends.
    #[serde(default)]
    pub wait: bool,
    /// The most seconds to wait.
    #[serde(default = "default_wait")]
    pub wait_timeout: Seconds,
}

fn default_wait() -> Seconds {
    Seconds(Duration::from_secs(30))
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashOutputResult {
    pub session_id: String,
    pub stdout: String,
    pub stderr: String,
    /// Where the next read of standard output starts, in bytes.
    pub offset: u64,
    /// Where the next read of standard error starts, in bytes.
    pub stderr_offset: u64,
    /// Null if the session has run nothing.
    pub command: Option<BashCommandInfo>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashWrite {
    pub session_id: String,
    /// The session's latest running command by default.
    pub command_id: Option<String>,
    /// Written as it is, with no newline added.
    pub input: String,
    /// Close standard input after `input`.
    #[serde(default)]
    pub close_stdin: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashKill {
    pub session_id: String,
    /// The session's latest running command by default.
    pub command_id: Option<String>,
    #[serde(default)]
    pub signal: KillSignal,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KillSignal {
    #[default]
    #[serde(rename = "SIGTERM")]
    Terminate,
    #[serde(rename = "SIGKILL")]
    Kill,
    #[serde(rename = "SIGINT")]
    Interrupt,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashSessions {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashCreateSession {
    /// Made up by default.
    pub session_id: Option<String>,
    /// The folder for its commands; the workspace by default.
    pub exec_dir: Option<AbsolutePath>,
    /// A script that bash sources before each command.
    pub snapshot_path: Option<AbsolutePath>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashCloseSession {
    pub session_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BashSessionInfo {
    pub session_id: String,
    pub status: BashSessionStatus,
    pub working_dir: AbsolutePath,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
    /// The latest command that is still running.
    pub current_command: Option<String>,
    /// How many commands it has started.
    pub command_count: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BashSessionStatus {
    Ready,
    Closed,
}
