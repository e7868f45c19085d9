//! Finding files by name and by content.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SortKey, Within};
use crate::{AbsolutePath, ByteSize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileSearch {
    pub file: AbsolutePath,
    pub regex: String,
    /// Ignore the permission bits of the sandbox's own files.
    #[serde(default)]
    pub sudo: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileSearched {
    pub file: AbsolutePath,
    /// The lines that match.
    pub matches: Vec<String>,
    /// Their numbers, counted from 0.
    pub line_numbers: Vec<u64>,
    pub truncated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileGrep {
    /// A folder or one file.
    pub path: AbsolutePath,
    /// A regular expression, in ripgrep's syntax.
    pub pattern: String,
    /// Search only files that match one of these globs, such as `*.py`.
    #[serde(default)]
    pub include: Vec<String>,
    /// Skip files and folders that match one of these globs.
    #[serde(default)]
    pub exclude: Vec<String>,
    #[serde(default)]
    pub case_insensitive: bool,
    /// Take `pattern` as plain text.
    #[serde(default)]
    pub fixed_strings: bool,
    /// Lines to return before each match.
    #[serde(default)]
    pub context_before: Within<0, 20, 0>,
    /// Lines to return after each match.
    #[serde(default)]
    pub context_after: Within<0, 20, 0>,
    #[serde(default)]
    pub max_results: Within<1, 10_000, 500>,
    /// Skip a folder's files that are larger. 1M by default.
    pub max_file_size: Option<ByteSize>,
    /// Let a match span lines, and `.` match a line break.
    #[serde(default)]
    pub multiline: bool,
    /// Matches to skip, for the next page.
    #[serde(default)]
    pub offset: usize,
    /// Search only files of this ripgrep type, such as `py` or `rust`.
    #[serde(rename = "type")]
    pub file_type: Option<String>,
    #[serde(default = "crate::yes")]
    pub recursive: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GrepMatches {
    pub path: AbsolutePath,
    pub pattern: String,
    /// In order of path, then line.
    pub matches: Vec<GrepMatch>,
    pub match_count: usize,
    pub files_searched: usize,
    /// The number of files in `matches`.
    pub files_matched: usize,
    /// Whether more matches follow these.
    pub truncated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GrepMatch {
    pub file: String,
    /// Counted from 1.
    pub line_number: u64,
    pub line_content: String,
    pub context_before: Option<Vec<String>>,
    pub context_after: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileFind {
    pub path: AbsolutePath,
    /// Such as `*.py` or `tests/*.py`. It may start at any depth.
    pub glob: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FoundFiles {
    pub path: AbsolutePath,
    pub files: Vec<String>,
    pub truncated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileGlob {
    pub path: AbsolutePath,
    /// Relative to `path`. `*` stays within one name; `**` spans folders.
    pub pattern: String,
    /// Skip files and folders that match one of these globs.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// Let wildcards match names that start with a dot.
    #[serde(default)]
    pub include_hidden: bool,
    /// Leave folders out.
    #[serde(default = "crate::yes")]
    pub files_only: bool,
    /// Add sizes and times.
    #[serde(default = "crate::yes")]
    pub include_metadata: bool,
    #[serde(default)]
    pub max_results: Within<1, 50_000, 5000>,
    /// `path` by default.
    pub sort_by: Option<SortKey>,
    #[serde(default)]
    pub sort_desc: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GlobMatches {
    pub path: AbsolutePath,
    pub pattern: String,
    pub files: Vec<GlobMatch>,
    /// All that match, also those past `max_results`.
    pub total_count: usize,
    pub truncated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GlobMatch {
    pub path: String,
    pub name: String,
    pub is_directory: bool,
    pub size: Option<u64>,
    pub modified_time: Option<Timestamp>,
}
