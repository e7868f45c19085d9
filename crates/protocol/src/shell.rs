//! `/v1/shell`: lasting shells, each on a terminal of its own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, Seconds, frame::TerminalSize, operation::operations};

operations! {
    /// Run a command in a lasting shell. Its folder, variables and functions carry over to the
    /// session's next command.
    "shell.exec": ShellExec => ShellCommandResult, Changes, Json, Post "/v1/shell/exec";
    /// Show the state and output of a session's latest command.
    "shell.view": ShellView => ShellViewResult, Reads, Json, Post "/v1/shell/view";
    /// Wait until a session's command ends or asks for input.
    "shell.wait": ShellWait => ShellProgress, Reads, Json, Post "/v1/shell/wait";
    /// Type on a session's terminal. Control characters act as keys: U+0003 is Ctrl-C.
    "shell.write": ShellWrite => ShellProgress, Changes, Json, Post "/v1/shell/write";
    /// Fetch a part of a command's output, by byte offset or by line with timestamps.
    "shell.output": ShellOutput => ShellOutputResult, Reads, Json, Post "/v1/shell/output";
    /// Kill a session's processes and end the session.
    "shell.kill": ShellKill => ShellKillResult, Changes, Json, Post "/v1/shell/kill";
    /// Start a session, or return the one that has this id.
    "shell.create_session": ShellCreateSession => ShellCreatedSession, Changes, Json,
        Post "/v1/shell/sessions/create";
    /// Change a session's settings.
    "shell.update_session": ShellUpdateSession => (), Changes, Json,
        Post "/v1/shell/sessions/update";
    /// Count the sessions.
    "shell.session_stats": ShellGetStats => ShellSessionStats, Reads, Json,
        Get "/v1/shell/sessions/stats";
    /// List the sessions.
    "shell.list_sessions": ShellListSessions => ShellSessions, Reads, Json,
        Get "/v1/shell/sessions";
    /// End every session.
    "shell.delete_sessions": ShellDeleteSessions => (), Changes, Json, Delete "/v1/shell/sessions";
    /// End one session.
    "shell.delete_session": ShellDeleteSession => (), Changes, Json,
        Delete "/v1/shell/sessions/{session_id}";
    /// Tell a session's folder and variables, if there is such a session.
    "shell.save": ShellSave => Option<ShellState>, Reads, Json;
    /// Give a session the state that it had in a sandbox that has ended. One whose shell has been
    /// started since keeps its own.
    "shell.restore": ShellRestore => (), Reads, Json;
    /// Connect to a session's terminal. The guest sends `Attached`, a `Replay` if asked, live
    /// `Output`, and `Exit` when the session ends. It takes `Input` and `Resize`.
    "shell.attach": ShellAttach => (), Changes, Duplex;
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellExec {
    /// The session. Without it the command gets a new one.
    pub id: Option<String>,
    /// Make the session if there is none with this `id`.
    #[serde(default)]
    pub create: bool,
    /// Shell text, of any length and any number of lines.
    pub command: String,
    /// A folder to change to first. The session stays there.
    pub exec_dir: Option<AbsolutePath>,
    /// Refuse the command if `exec_dir` is missing. Otherwise it runs where the session is.
    #[serde(default)]
    pub strict: bool,
    /// Keep the symbolic links in `exec_dir` in `$PWD`.
    #[serde(default)]
    pub preserve_symlinks: bool,
    /// Answer as soon as the command has started.
    #[serde(default)]
    pub async_mode: bool,
    /// Seconds after which to answer `running`. The command goes on.
    pub timeout: Option<Seconds>,
    /// Seconds of silence after which to stop the command, in place of the session's setting. 0
    /// means never.
    pub no_change_timeout: Option<Seconds>,
    /// Seconds after which to kill the command and every process that it started.
    pub hard_timeout: Option<Seconds>,
    /// Keep only the start and end of output beyond 30,000 characters.
    #[serde(default = "crate::yes")]
    pub truncate: bool,
    /// Answer with server-sent events. The server sets it from the `Accept` header.
    #[serde(default)]
    #[schemars(skip)]
    pub as_events: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShellStatus {
    Running,
    Completed,
    /// Stopped after it was silent for too long.
    NoChangeTimeout,
    /// Stopped at its time limit.
    HardTimeout,
    /// Its session was ended.
    Terminated,
}

/// Where a session's latest command stands.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellProgress {
    pub status: ShellStatus,
    /// Set when the status is `completed`. Death by a signal is 128 plus its number.
    pub exit_code: Option<i32>,
    /// Whether the command is running and blocked on the terminal's input.
    pub waiting_for_input: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellCommandResult {
    pub session_id: String,
    pub command: String,
    /// Counts the session's commands from 1.
    pub command_number: u64,
    #[serde(flatten)]
    pub progress: ShellProgress,
    /// Both streams so far, as plain text.
    pub output: String,
    /// This command alone. `view` has the earlier ones.
    pub console: Vec<ConsoleRecord>,
}

/// One command of a session's history.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConsoleRecord {
    /// A prompt that names the folder where the command began.
    pub ps1: String,
    pub command: String,
    /// The start and end of its output.
    pub output: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellView {
    pub id: String,
    /// Answer with server-sent events. The server sets it from the `Accept` header.
    #[serde(default)]
    #[schemars(skip)]
    pub as_events: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellViewResult {
    pub session_id: String,
    /// The latest command, if there has been one.
    pub command: Option<String>,
    #[serde(flatten)]
    pub progress: ShellProgress,
    /// That command's output so far, or the screen of a full-screen program.
    pub output: String,
    /// Recent commands, oldest first.
    pub console: Vec<ConsoleRecord>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellWait {
    pub id: String,
    /// The longest wait; 30 by default.
    pub seconds: Option<Seconds>,
    /// Takes the place of `seconds`.
    pub max_wait_seconds: Option<Seconds>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellWrite {
    pub id: String,
    pub input: String,
    /// Press Enter after the input.
    pub press_enter: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellOutput {
    pub id: String,
    /// The command; the latest by default.
    pub command_number: Option<u64>,
    /// The first byte to fetch, counted from 0.
    pub offset: Option<u64>,
    /// The first line to fetch, counted from 1, in place of `offset`. Fills `lines` in the answer.
    pub line: Option<u64>,
    /// The most bytes (30,000 by default), or with `line` the most lines (1,000 by default).
    pub limit: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellOutputResult {
    pub session_id: String,
    pub command_number: u64,
    #[serde(flatten)]
    pub progress: ShellProgress,
    pub output: String,
    /// Where `output` begins. Later than was asked for if that part is no longer kept.
    pub offset: u64,
    /// The `offset` that fetches what follows.
    pub next_offset: u64,
    pub total_bytes: u64,
    pub total_lines: u64,
    /// The lines of `output`, if `line` was given.
    pub lines: Option<Vec<OutputLine>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct OutputLine {
    pub number: u64,
    /// When the line was completed.
    pub time: Timestamp,
    pub text: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellKill {
    pub id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellKillResult {
    pub status: ShellStatus,
    /// The latest command's, if it had completed.
    pub exit_code: Option<i32>,
    /// The same as `exit_code`.
    pub returncode: Option<i32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ShellCreateSession {
    /// Random by default.
    pub id: Option<String>,
    /// The folder to start in; the workspace by default.
    pub exec_dir: Option<AbsolutePath>,
    /// Seconds of silence after which a command that a caller waits for is stopped; 120 by
    /// default. 0 means never.
    pub no_change_timeout: Option<Seconds>,
    /// Keep the symbolic links in `exec_dir` in `$PWD`.
    #[serde(default)]
    pub preserve_symlinks: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellCreatedSession {
    pub session_id: String,
    pub working_dir: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellUpdateSession {
    pub id: String,
    /// Seconds of silence after which a command that a caller waits for is stopped. 0 means never.
    pub no_change_timeout: Option<Seconds>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellGetStats {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellSessionStats {
    pub total_sessions: usize,
    /// Busy, or used in the last five minutes.
    pub active_sessions: usize,
    pub idle_sessions: usize,
    pub max_sessions: usize,
    /// Always 0: sessions do not expire.
    pub session_timeout: u64,
    /// The share of `max_sessions` that is taken.
    pub usage_ratio: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellListSessions {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellSessions {
    /// By id.
    pub sessions: BTreeMap<String, ShellSessionInfo>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellSessionInfo {
    pub working_dir: String,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
    pub age_seconds: i64,
    /// That of its latest command.
    pub status: ShellStatus,
    /// The command that is running, if it came through the API.
    pub current_command: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellDeleteSessions {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellDeleteSession {
    pub session_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellAttach {
    /// Without it, a new session is made.
    pub session_id: Option<String>,
    /// Resizes the terminal.
    pub size: Option<TerminalSize>,
    /// Begin with bytes that redraw the screen and recent scrollback.
    pub replay: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellSave {
    pub id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ShellRestore {
    pub id: String,
    pub state: ShellState,
}

/// Both are in base64, as they can hold any bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShellState {
    pub folder: String,
    /// Shell text that sets the variables again.
    pub definitions: Option<String>,
}
