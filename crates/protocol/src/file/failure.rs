//! A failure of the file system, which is answered with status 200 and `success: false`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Outcome<T> {
    Failed(Box<FileError>),
    Done(T),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileError {
    pub path: String,
    pub operation: String,
    pub message: String,
    pub error_type: FileErrorType,
    /// Whether the same call may succeed later.
    pub retryable: bool,
    pub errno: Option<i32>,
    /// Such as `ENOENT`.
    pub errno_name: Option<String>,
    /// What Python would have raised.
    pub exception_type: Option<String>,
    /// The fields that the operation's result requires, which clients that know only that type need.
    #[serde(flatten)]
    #[schemars(skip)]
    pub padding: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileErrorType {
    NotFound,
    PermissionDenied,
    InvalidTarget,
    AlreadyExists,
    InvalidPath,
    ReadOnlyFilesystem,
    NoSpaceLeft,
    DecodeError,
    IoError,
}
