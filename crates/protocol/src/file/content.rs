//! Reading and changing what one file holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{AbsolutePath, Error, Result};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileRead {
    pub file: AbsolutePath,
    /// The first line to return, counted from 0.
    pub start_line: Option<usize>,
    /// The first line not to return. -1 is the end of the file.
    pub end_line: Option<i64>,
    /// Ignore the permission bits of the sandbox's own files.
    #[serde(default)]
    pub sudo: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileText {
    pub file: AbsolutePath,
    pub content: String,
    /// The number of lines in `content`.
    pub line_count: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileWrite {
    pub file: AbsolutePath,
    pub content: String,
    #[serde(default)]
    pub encoding: ContentEncoding,
    /// Add to the end of the file.
    #[serde(default)]
    pub append: bool,
    /// Put a line break before text content.
    #[serde(default)]
    pub leading_newline: bool,
    /// Put a line break after text content.
    #[serde(default)]
    pub trailing_newline: bool,
    /// Ignore the permission bits of the sandbox's own files.
    #[serde(default)]
    pub sudo: bool,
}

/// How `content` stands for bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ContentEncoding {
    #[default]
    #[serde(rename = "utf-8")]
    Utf8,
    Base64,
    /// Latin-1: each character is one byte.
    Raw,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileWritten {
    pub file: AbsolutePath,
    pub bytes_written: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileReplace {
    pub file: AbsolutePath,
    /// A line break here matches both LF and CRLF.
    pub old_str: String,
    /// Its line breaks become those of the file.
    pub new_str: String,
    /// Ignore the permission bits of the sandbox's own files.
    #[serde(default)]
    pub sudo: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileReplaced {
    pub file: AbsolutePath,
    pub replaced_count: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileEdit {
    pub command: EditCommand,
    pub path: AbsolutePath,
    /// For `create`: the new file's content.
    pub file_text: Option<String>,
    /// For `str_replace`: the text to replace. It must occur once, unless `replace_mode` is given.
    pub old_str: Option<String>,
    /// For `str_replace`, where leaving it out deletes `old_str`, and for `insert`.
    pub new_str: Option<String>,
    /// For `insert`: the line that the new text follows, counted from 1. 0 is the top.
    pub insert_line: Option<usize>,
    /// For `view`: the first and last line, counted from 1. A last line of -1 is the end.
    #[serde(default)]
    pub view_range: Vec<i64>,
    /// For `str_replace`: which occurrences to replace.
    pub replace_mode: Option<ReplaceMode>,
    /// For `view` of a PDF: the first and last page, counted from 1.
    #[serde(default)]
    pub page_range: Vec<i64>,
    /// For `view` of a PowerPoint file: the first and last slide.
    #[serde(default)]
    pub slide_range: Vec<i64>,
    /// For `view` of a spreadsheet: only this sheet.
    pub sheet_name: Option<String>,
    /// For `view` of a spreadsheet: the first and last row.
    #[serde(default)]
    pub row_range: Vec<i64>,
    /// For `view` of such a document: also tell how many pages, slides or sheets it has.
    #[serde(default)]
    pub enable_metadata: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EditCommand {
    View,
    Create,
    StrReplace,
    Insert,
    UndoEdit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ReplaceMode {
    All,
    First,
    Last,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileEdited {
    /// What to show a model: numbered lines, or what was done.
    pub output: String,
    pub path: AbsolutePath,
    /// Whether the path existed before the call.
    pub prev_exist: bool,
    /// The whole file before a change.
    pub old_content: Option<String>,
    /// The whole file after a change.
    pub new_content: Option<String>,
    /// With `enable_metadata`: a document's format and size.
    pub metadata: Option<Map<String, Value>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileUpload {
    /// The file to write, or with a final `/` the folder to put `name` in. `/tmp/` by default.
    pub path: Option<String>,
    /// The name that the file had at the sender.
    pub name: Option<String>,
}

impl FileUpload {
    /// Follows from the parameters alone, so that the policy judges the path that is written.
    pub fn target(&self) -> Result<AbsolutePath> {
        let mut path = self.path.clone().filter(|path| !path.is_empty()).unwrap_or("/tmp/".into());
        if path.ends_with('/') {
            // Senders may give their whole path, also in the Windows form.
            let name = self.name.as_deref().and_then(|name| name.rsplit(['/', '\\']).next());
            path += name.filter(|name| !["", ".", ".."].contains(name)).ok_or_else(|| {
                Error::invalid("path", "it must name the file, as the upload has no name")
            })?;
        }
        path.try_into().map_err(|cause| Error::invalid("path", cause))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileUploaded {
    pub file_path: String,
    pub file_size: u64,
    pub success: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FileDownload {
    pub path: AbsolutePath,
    #[serde(default)]
    pub change_policy: ChangePolicy,
}

/// What happens if the file changes while it is sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangePolicy {
    #[default]
    Ignore,
    /// Answer 409, or cut the transfer if it has begun.
    Abort,
}
