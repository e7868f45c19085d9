//! Reading, searching and editing files.

use belljar_protocol::{
    AbsolutePath, Error, Operation, Reply, Result,
    file::{
        ChangePolicy, EditCommand, FileDownload, FileEdit, FileFind, FileGlob, FileGrep, FileList,
        FileRead, FileReplace, FileSearch, FileWrite, Outcome as FileOutcome,
    },
};
use http_body_util::{BodyExt, Limited};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Object, Outcome, Sandbox,
    catalog::{Catalog, parse},
};

/// In base64 it stays under the 5 MB that models' APIs take.
const MAX_IMAGE: usize = 3_750_000;
const MAX_MATCHES: usize = 200;

pub fn add_tools(tools: &mut Catalog) {
    tools.add(
        "sandbox_file_operations",
        "Read, write, list and search files. `search` looks in one file and `grep` in a folder; \
         `find` matches names at any depth and `glob` matches paths.",
        &[
            FileRead::INFO,
            FileWrite::INFO,
            FileReplace::INFO,
            FileSearch::INFO,
            FileFind::INFO,
            FileList::INFO,
            FileGrep::INFO,
            FileGlob::INFO,
        ],
        operate,
    );
    tools.add(
        "sandbox_str_replace_editor",
        "View a file with line numbers, a folder or an image; create a file; replace or insert \
         text; or undo such an edit. Paths are absolute.",
        &[FileEdit::INFO],
        edit,
    );
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Read,
    Write,
    Replace,
    Search,
    Find,
    List,
    Grep,
    Glob,
}

#[derive(Deserialize, JsonSchema)]
struct Operate {
    action: Action,
    /// Absolute.
    path: AbsolutePath,
    /// For `write`: the content. For `replace`: the new text.
    #[serde(alias = "new_str")]
    content: Option<String>,
    /// For `replace`: the text to replace, wherever it occurs.
    #[serde(alias = "old_str")]
    target: Option<String>,
    /// A regular expression for `search` and `grep`; a glob for `find` and `glob`.
    pattern: Option<String>,
    /// For `write`: utf-8 or base64.
    encoding: Option<String>,
    /// For `write`: add to the end.
    append: Option<bool>,
    /// For `read`: the first line, counted from 0.
    start_line: Option<usize>,
    /// For `read`: the first line not to return.
    end_line: Option<i64>,
    /// For `list`.
    recursive: Option<bool>,
    /// For `grep`: only files that match these globs.
    include: Option<Vec<String>>,
}

async fn operate(sandbox: Sandbox, call: Operate) -> Result<Outcome> {
    let Operate { action, path, content, target, pattern, .. } = call;
    let needed = |field: &str, value: Option<String>| {
        value.ok_or_else(|| Error::invalid(field, "this action needs it"))
    };
    let (content, pattern) = (|| needed("content", content), || needed("pattern", pattern));
    let reply = match action {
        Action::Read => {
            let (start, end) = (call.start_line, call.end_line);
            ask::<FileRead>(&sandbox, json!({ "file": path, "start_line": start, "end_line": end }))
                .await
        }
        Action::Write => {
            let mut write =
                json!({ "file": path, "encoding": call.encoding, "append": call.append });
            // `json!` would copy it.
            write["content"] = content()?.into();
            ask::<FileWrite>(&sandbox, write).await
        }
        Action::Replace => {
            let (old, new) = (needed("target", target)?, content()?);
            ask::<FileReplace>(&sandbox, json!({ "file": path, "old_str": old, "new_str": new }))
                .await
        }
        Action::Search => {
            ask::<FileSearch>(&sandbox, json!({ "file": path, "regex": pattern()? })).await
        }
        Action::Find => {
            ask::<FileFind>(&sandbox, json!({ "path": path, "glob": pattern()? })).await
        }
        Action::List => {
            ask::<FileList>(&sandbox, json!({ "path": path, "recursive": call.recursive })).await
        }
        Action::Grep => {
            let grep = json!({
                "path": path, "pattern": pattern()?, "include": call.include, "max_results": MAX_MATCHES
            });
            ask::<FileGrep>(&sandbox, grep).await
        }
        Action::Glob => {
            let glob = json!({ "path": path, "pattern": pattern()?, "include_metadata": false });
            ask::<FileGlob>(&sandbox, glob).await
        }
    };

    let Reply { success, message, data, hint } = reply?;
    let mut result = json!({ "action": action, "path": path, "success": success });
    if success {
        for (name, value) in data.into_iter().filter(|(name, _)| name != "file") {
            result[name] = without_nulls(value);
        }
        if let Some(hint) = hint {
            result["hint"] = hint.into();
        }
    } else {
        result["error"] = message.into();
    }
    Ok(Outcome::of_value(result).failed_if(!success))
}

async fn ask<O: Operation>(sandbox: &Sandbox, parameters: Value) -> Result<Reply<Object>> {
    sandbox.call_as(parse::<O>(parameters)?).await
}

/// In a long list of files they would be much of the text.
fn without_nulls(mut value: Value) -> Value {
    for item in value.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        item.retain(|_, field| !field.is_null());
    }
    value
}

async fn edit(sandbox: Sandbox, call: FileEdit) -> Result<Outcome> {
    if let Some(media_type) = image_type(&call.path).filter(|_| call.command == EditCommand::View) {
        return view_image(&sandbox, call.path, media_type).await;
    }
    let Reply { data, hint, .. } = sandbox.call(call).await?;
    Ok(match data {
        FileOutcome::Done(edited) => Outcome::text(edited.output)
            .and_hint(edited.metadata.map(|facts| Value::from(facts).to_string()))
            .and_hint(hint),
        FileOutcome::Failed(error) => Outcome::error(error.message),
    })
}

fn image_type(path: &AbsolutePath) -> Option<&'static str> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "gif" => Some("image/gif"),
        "webp" => Some("image/webp"),
        _ => None,
    }
}

async fn view_image(sandbox: &Sandbox, path: AbsolutePath, media_type: &str) -> Result<Outcome> {
    let download = FileDownload { path, change_policy: ChangePolicy::Abort };
    let body = Limited::new(sandbox.open(download).await?.into_body(), MAX_IMAGE);
    let bytes = body.collect().await.map_err(|error| {
        Error::refused(format_args!("{error}; an image to view has at most {MAX_IMAGE} bytes"))
    })?;
    // A model's API refuses a whole conversation over one image that is not what it claims.
    let bytes = bytes.to_bytes();
    let start: &[u8] = match media_type {
        "image/png" => b"\x89PNG",
        "image/jpeg" => b"\xff\xd8\xff",
        "image/gif" => b"GIF8",
        _ => b"RIFF",
    };
    if !bytes.starts_with(start) {
        return Err(Error::refused(format_args!("the file's content is not {media_type}")));
    }
    Ok(Outcome::image(media_type, &bytes))
}
