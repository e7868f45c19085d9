//! Listing, making, moving and deleting files and folders.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::AbsolutePath;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileList {
    pub path: AbsolutePath,
    #[serde(default)]
    pub recursive: bool,
    /// List names that start with a dot.
    #[serde(default = "crate::yes")]
    pub show_hidden: bool,
    /// Of the files, list only those with one of these extensions, such as `.py`.
    #[serde(default)]
    pub file_types: Vec<String>,
    /// The levels that a recursive listing covers; 1 is the folder's own entries.
    pub max_depth: Option<usize>,
    #[serde(default = "crate::yes")]
    pub include_size: bool,
    #[serde(default)]
    pub include_permissions: bool,
    /// `name` by default.
    pub sort_by: Option<SortKey>,
    #[serde(default)]
    pub sort_desc: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SortKey {
    Path,
    Name,
    Size,
    Modified,
    /// Folders first, then files by extension.
    Type,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub path: AbsolutePath,
    pub files: Vec<ListedFile>,
    /// The counts include entries that a truncated listing leaves out.
    pub total_count: usize,
    pub directory_count: usize,
    pub file_count: usize,
    pub truncated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListedFile {
    pub name: String,
    pub path: String,
    /// True also for a symbolic link to a folder.
    pub is_directory: bool,
    /// Null for a folder.
    pub size: Option<u64>,
    pub modified_time: Option<Timestamp>,
    /// In octal, such as `644`.
    pub permissions: Option<String>,
    /// With its dot.
    pub extension: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileStat {
    pub path: AbsolutePath,
    /// Describe what a symbolic link leads to.
    #[serde(default = "crate::yes")]
    pub follow_symlinks: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileStatus {
    pub path: AbsolutePath,
    pub size: u64,
    /// In octal, such as `644`.
    pub permissions: String,
    pub is_directory: bool,
    /// Whether `path` itself is a symbolic link.
    pub is_symlink: bool,
    pub symlink_target: Option<String>,
    pub modified_time: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileMkdir {
    pub path: AbsolutePath,
    /// Make missing parents too, and accept a folder that exists.
    #[serde(default)]
    pub parents: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileDelete {
    pub path: AbsolutePath,
    /// Delete a folder with all that it holds.
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChangedPath {
    pub path: AbsolutePath,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileMove {
    pub source: AbsolutePath,
    /// The new path, name included. Missing folders are made.
    pub destination: AbsolutePath,
    /// Replace a file or an empty folder at `destination`.
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileCopy {
    pub source: AbsolutePath,
    /// The copy's path, name included. Missing folders are made.
    pub destination: AbsolutePath,
    /// Replace a file at `destination`, or add to a folder there.
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Transferred {
    pub source: AbsolutePath,
    pub destination: AbsolutePath,
}
