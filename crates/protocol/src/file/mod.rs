//! `/v1/file`.

mod content;
mod failure;
mod search;
mod tree;
mod watch;

use std::borrow::Cow;

pub use content::*;
pub use failure::*;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
pub use search::*;
use serde::{Deserialize, Serialize};
pub use tree::*;
pub use watch::*;

use crate::operation::operations;

operations! {
    /// Read a text file, or some of its lines.
    "file.read": FileRead => Outcome<FileText>, Reads, Json, Post "/v1/file/read";
    /// Write a file or add to its end. Missing folders are made.
    "file.write": FileWrite => Outcome<FileWritten>, Changes, Json, Post "/v1/file/write";
    /// Replace every occurrence of a text in a file.
    "file.replace": FileReplace => Outcome<FileReplaced>, Changes, Json, Post "/v1/file/replace";
    /// View a file or folder, create a file, change part of it, or undo such a change.
    "file.edit": FileEdit => Outcome<FileEdited>, Changes, Json,
        Post "/v1/file/str_replace_editor";
    /// Store streamed bytes as a file. Missing folders are made.
    "file.upload": FileUpload => Outcome<FileUploaded>, Changes, Upload, Post "/v1/file/upload";
    /// Stream a file's bytes.
    "file.download": FileDownload => (), Reads, Download, Get "/v1/file/download";

    /// Find the lines of one file that match a regular expression.
    "file.search": FileSearch => Outcome<FileSearched>, Reads, Json, Post "/v1/file/search";
    /// Search the contents of the files under a folder, as ripgrep does.
    "file.grep": FileGrep => Outcome<GrepMatches>, Reads, Json, Post "/v1/file/grep";
    /// Find files by name, at any depth.
    "file.find": FileFind => Outcome<FoundFiles>, Reads, Json, Post "/v1/file/find";
    /// Find files by a pattern of their path, with their sizes and times.
    "file.glob": FileGlob => Outcome<GlobMatches>, Reads, Json, Post "/v1/file/glob";

    /// List a folder.
    "file.list": FileList => Outcome<Listing>, Reads, Json, Post "/v1/file/list";
    /// Describe a file, folder or symbolic link.
    "file.stat": FileStat => Outcome<FileStatus>, Reads, Json, Post "/v1/file/stat";
    /// Make a folder.
    "file.mkdir": FileMkdir => Outcome<ChangedPath>, Changes, Json, Post "/v1/file/mkdir";
    /// Move or rename a file or folder.
    "file.move": FileMove => Outcome<Transferred>, Changes, Json, Post "/v1/file/move";
    /// Copy a file, or a folder with all that it holds.
    "file.copy": FileCopy => Outcome<Transferred>, Changes, Json, Post "/v1/file/copy";
    /// Delete a file or folder. A symbolic link is deleted, never its target.
    "file.delete": FileDelete => Outcome<ChangedPath>, Changes, Json, Post "/v1/file/delete";

    /// Start to record the changes to a file or folder.
    "file.watch.create": WatchCreate => Outcome<WatchCreated>, Reads, Json, Post "/v1/file/watch";
    /// List the watchers.
    "file.watch.list": WatchList => WatcherList, Reads, Json, Get "/v1/file/watch";
    /// Fetch the changes that a watcher recorded after a cursor, waiting for one if asked.
    "file.watch.poll": WatchPoll => WatchBatch, Reads, Json,
        Post "/v1/file/watch/{watcher_id}/poll";
    /// Stream a watcher's changes.
    "file.watch.events": WatchEvents => FileEvent, Reads, Events,
        Get "/v1/file/watch/{watcher_id}/events";
    /// Wait until one path changes.
    "file.watch.wait": WatchWait => Outcome<WatchWaited>, Reads, Json, Post "/v1/file/watch/wait";
    /// Release a watcher. It ends once all who created it have released it.
    "file.watch.stop": WatchStop => WatchStopped, Reads, Json,
        Delete "/v1/file/watch/{watcher_id}";
}

/// A whole number from `MIN` to `MAX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "usize")]
pub struct Within<const MIN: usize, const MAX: usize, const DEFAULT: usize>(pub usize);

impl<const MIN: usize, const MAX: usize, const DEFAULT: usize> Default
    for Within<MIN, MAX, DEFAULT>
{
    fn default() -> Self {
        Self(DEFAULT)
    }
}

impl<const MIN: usize, const MAX: usize, const DEFAULT: usize> TryFrom<usize>
    for Within<MIN, MAX, DEFAULT>
{
    type Error = String;

    fn try_from(number: usize) -> Result<Self, String> {
        if (MIN..=MAX).contains(&number) {
            Ok(Self(number))
        } else {
            Err(format!("expected {MIN} to {MAX}, got {number}"))
        }
    }
}

impl<const MIN: usize, const MAX: usize, const DEFAULT: usize> JsonSchema
    for Within<MIN, MAX, DEFAULT>
{
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Within{MIN}And{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": MIN, "maximum": MAX })
    }
}
