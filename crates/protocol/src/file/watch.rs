//! Following changes to files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Within;
use crate::AbsolutePath;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WatchCreate {
    /// A folder or one file.
    pub path: AbsolutePath,
    #[serde(default = "crate::yes")]
    pub recursive: bool,
    /// Globs of files and folders to leave out. A list given here replaces the default one.
    #[serde(default = "usual_clutter")]
    pub exclude: Vec<String>,
    /// Milliseconds for which changes are gathered, so that repeats count once.
    #[serde(default)]
    pub debounce: Within<50, 5000, 300>,
    /// If any are given, only paths that match one of these globs are reported.
    #[serde(default)]
    pub include_patterns: Vec<String>,
}

fn usual_clutter() -> Vec<String> {
    let folders = [".git", "node_modules", "__pycache__", ".venv"];
    let files = ["*.pyc", "*.pyo", ".DS_Store", "*.swp", "*.swo"];
    folders.into_iter().chain(files).map(str::to_owned).collect()
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchCreated {
    pub watcher_id: String,
    pub path: AbsolutePath,
    /// Whether a watcher with the same settings existed, and is now shared.
    pub reused: bool,
    /// The cursor that means "from now on".
    pub initial_cursor: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchList {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatcherList {
    pub watchers: Vec<WatcherInfo>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatcherInfo {
    pub watcher_id: String,
    #[serde(flatten)]
    pub settings: WatchCreate,
    pub subscribers: usize,
    /// The `seq` of the latest event.
    pub cursor: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchPoll {
    pub watcher_id: String,
    /// From the previous answer. Only later events are returned.
    #[serde(default, alias = "since")]
    pub cursor: u64,
    #[serde(default)]
    pub limit: Within<1, 1000, 100>,
    /// Seconds to wait for the first event.
    #[serde(default)]
    pub timeout: Within<0, 60, 0>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchBatch {
    pub events: Vec<FileEvent>,
    pub cursor: u64,
    /// Whether events were lost, so that the caller should look at the files afresh.
    pub overflow: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchEvents {
    pub watcher_id: String,
    /// Resume after the event with this id. Without it the stream starts now.
    pub last_event_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchWait {
    /// It need not exist yet.
    pub path: AbsolutePath,
    /// In seconds.
    #[serde(default)]
    pub timeout: Within<1, 300, 30>,
    /// Any kind by default. A path that exists counts as created.
    pub event_types: Option<Vec<ChangeKind>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchWaited {
    /// Null if the time ran out.
    pub event: Option<FileEvent>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchStop {
    pub watcher_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WatchStopped {
    pub watcher_id: String,
    /// How many still use the watcher.
    pub subscribers: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileEvent {
    pub seq: u64,
    #[serde(rename = "type")]
    pub kind: ChangeKind,
    pub path: String,
    pub relative_path: String,
    /// For `rename`.
    pub old_path: Option<String>,
    pub is_dir: bool,
    /// Seconds since 1970.
    pub timestamp: f64,
    /// Seconds since 1970. Like `size` and `inode`, it is null for a file that is gone.
    pub mtime: Option<f64>,
    pub size: Option<u64>,
    pub inode: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Create,
    Write,
    Remove,
    Rename,
    Chmod,
}
