//! Checkpoints of a workspace, what changed between them, and taking changes back.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;
pub use crate::tracker::Problem;

operations! {
    /// Take a checkpoint now. The sandbox's owner serves this.
    "checkpoint.create": CreateCheckpoint => Checkpoint, Changes, Json;
    /// Take changes back. The sandbox's owner serves this.
    "checkpoint.undo": Undo => Undone, Changes, Json;
    /// Show what the sandbox's own steps changed. The sandbox's owner serves this.
    "steps.diff": DiffOwnSteps => String, Reads, Json;
    /// Take back one of the sandbox's own steps. The sandbox's owner serves this.
    "steps.undo": UndoOwnStep => Undone, Changes, Json;
}

/// The workspace at one time, and what led to it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    /// A number. Later checkpoints have higher ones.
    pub id: String,
    pub name: Option<String>,
    pub time: Timestamp,
    pub cause: Cause,
    /// The command or call that made the changes.
    pub title: String,
    pub sandbox: String,
    /// The `seq` of the action's event.
    pub action: Option<u64>,
    /// The id of its step's first checkpoint. A long step has several.
    pub step: String,
    pub counts: Counts,
    /// Whether its changes were taken back.
    pub undone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The workspace as Belljar first saw it.
    Start,
    /// A command or call, or the edits of a long-running program.
    Step,
    /// A process that an earlier step left running.
    Background,
    /// Edits on the host.
    Outside,
    Undo,
    /// Someone asked for a checkpoint.
    Request,
    /// Old steps, thinned out to one.
    Merged,
}

/// Of files, links and folders.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub added: u64,
    pub modified: u64,
    pub deleted: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CreateCheckpoint {
    /// A named checkpoint is never thinned out. Letters, digits, `-` and `_`, after a letter.
    pub name: Option<String>,
}

/// Which changes are meant. With none of `step`, `since` and `run`: the last step that changed
/// something and is not undone. A checkpoint is given by its id or name.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// The step that this checkpoint belongs to.
    pub step: Option<String>,
    /// All after this checkpoint.
    pub since: Option<String>,
    /// With `since`: nothing after this checkpoint.
    pub until: Option<String>,
    /// With `since`: only what this sandbox did and is not undone.
    pub sandbox: Option<String>,
    /// All that the sandbox of the last step did.
    pub run: bool,
    /// Only at or below these paths, relative to the workspace.
    pub paths: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Undo {
    /// The last step by default.
    pub changes: Selection,
    /// Take back the last undo instead.
    pub redo: bool,
    /// Also overwrite files that someone else has changed since.
    pub force: bool,
    /// With `since`: take back edits made on the host too.
    pub exact: bool,
    /// Only tell what would change.
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DiffOwnSteps {
    /// A step's id. The latest by default.
    pub step: Option<String>,
    /// All steps together.
    #[serde(default)]
    pub all: bool,
    /// Only at or below this path.
    pub path: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct UndoOwnStep {
    /// A step's id. The latest by default.
    pub step: Option<String>,
}

// Their paths are known only from the history, and are judged then.
impl crate::Guarded for DiffOwnSteps {}
impl crate::Guarded for UndoOwnStep {}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Undone {
    /// The steps that were taken back, by their first checkpoints.
    pub steps: Vec<Checkpoint>,
    /// The checkpoint that holds the workspace as it was just before.
    pub saved: String,
    /// The undo's own checkpoint. Null if it changed nothing.
    pub checkpoint: Option<String>,
    pub changes: Changes,
    /// Changed by the steps and also by someone else, and so left as they are.
    pub conflicts: Vec<String>,
    /// Paths that could not be restored.
    pub problems: Vec<Problem>,
    /// The names of the processes that were ended.
    pub ended: Vec<String>,
    /// What the steps did that no undo can take back.
    pub irreversible: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub counts: Counts,
    /// The first 10,000.
    pub paths: Vec<ChangedEntry>,
    /// Changed files that tools on the host execute or obey, such as `.envrc`.
    pub sensitive: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChangedEntry {
    /// Relative to the workspace. A folder's ends in `/`, and a byte that is not UTF-8 is `\xNN`.
    pub path: String,
    pub change: ChangeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// How far a large checkpoint has come, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}
