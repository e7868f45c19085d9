//! A failure of the file system, which is answered with status 200 and `success: false`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Reply;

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
    pub padding: BTreeMap<String, Value>,
}

impl FileError {
    /// `name` is the operation's.
    pub fn new(name: &str, path: String, message: String, error_type: FileErrorType) -> Self {
        let operation = name.trim_start_matches("file.");
        Self {
            padding: padding(operation, &path, &message).map(|(k, v)| (k.to_owned(), v)).collect(),
            path,
            operation: operation.to_owned(),
            message,
            error_type,
            retryable: false,
            errno: None,
            errno_name: None,
            exception_type: None,
        }
    }

    pub fn into_reply<T>(self) -> Reply<Outcome<T>> {
        Reply::failure(self.message.clone(), Outcome::Failed(Box::new(self)))
    }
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

/// Python's SDK 0.0.30 raises unless `data` has the fields that a result requires.
fn padding(
    operation: &str,
    path: &str,
    message: &str,
) -> impl Iterator<Item = (&'static str, Value)> + use<> {
    match operation {
        "read" => vec![("file", path.into()), ("content", "".into())],
        "write" | "replace" | "search" => vec![("file", path.into())],
        "grep" | "glob" => vec![("pattern", "".into())],
        "upload" => {
            vec![("file_path", path.into()), ("file_size", 0.into()), ("success", false.into())]
        }
        "edit" => vec![
            ("output", message.into()),
            ("error", message.into()),
            ("prev_exist", false.into()),
        ],
        _ => Vec::new(),
    }
    .into_iter()
}
