//! Drafts of a project, bringing their changes back, forks and templates.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    checkpoint::{Changes, Problem},
    operation::operations,
    sandbox::Labels,
};

operations! {
    /// Tell when paths of the workspace were last modified, in nanoseconds since 1970.
    "draft.times": GetTimes => Vec<Option<i64>>, Reads, Json;
    /// Unpack the tar archive that follows into the workspace.
    "workspace.unpack": Unpack => (), Changes, Upload;
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Unpack {}

// What it writes is the starting state, which no undo takes back.
crate::subject::no_step!(Unpack);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetTimes {
    /// Relative to the workspace.
    pub paths: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Apply {
    /// Only at or below these paths, relative to the workspace.
    pub paths: Vec<String>,
    /// Where the project's changes conflict with the draft's, take the draft's.
    pub force: bool,
    /// Only tell what would change.
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// The project's checkpoint of this application, for undo. Null if no file changed.
    pub checkpoint: Option<String>,
    /// What changed in the project.
    pub changes: Changes,
    /// Changed in the draft and in the project, and merged line by line.
    pub merged: Vec<String>,
    /// Changed in the draft and in the project, and left as the project has them.
    pub conflicts: Vec<String>,
    /// Paths that could not be written.
    pub problems: Vec<Problem>,
    /// The git references under which the project has the draft's new commits.
    pub references: Vec<String>,
    /// What the git guard held back.
    pub notices: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fork {
    /// Added to the source's labels, or in place of those with the same name.
    pub labels: Labels,
}

/// A sandbox's home, installed packages and own workspace, kept under a name.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    pub name: String,
    pub created_at: Timestamp,
}
