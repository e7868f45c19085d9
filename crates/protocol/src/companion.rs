//! The companion: a second program in a sandbox, for what is too heavy or fragile for its guest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;

operations! {
    /// Hand over the companion's executable, which the guest has asked for.
    "companion.install": InstallCompanion => (), Reads, Upload;
}

/// The name of its process, and of the file in memory that it runs from.
pub const NAME: &str = "belljar-companion";
/// The argument that makes it run one conversion.
pub const CONVERT: &str = "convert";
/// It serves the operations whose names begin so.
pub const SERVES: &[&str] = &["browser.", "convert.", "desktop.", "skills."];

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InstallCompanion {}
