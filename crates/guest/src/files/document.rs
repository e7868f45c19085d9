//! The editor's `view` of a PDF or Office file, which the companion turns into Markdown.

use std::path::Path;

use belljar_protocol::{
    Reply,
    convert::{ConvertDocument, Document, Parts},
    file::{EditCommand, FileEdit, FileEdited, FileErrorType},
    wire,
};

use super::{
    blocking, editor,
    failure::{Failure, Result},
    place,
};
use crate::companion::Companion;

const EXTENSIONS: &[&str] = &["docx", "ods", "pdf", "pptx", "xls", "xlsb", "xlsm", "xlsx"];

pub async fn edit(companion: &Companion, call: FileEdit) -> Result<Reply<FileEdited>> {
    if call.command == EditCommand::View && is_document(&call.path).await? {
        view(companion, call).await
    } else {
        blocking(move || editor::edit(call)).await
    }
}

/// Whatever cannot be opened is left to the editor, to fail as any file does.
async fn is_document(path: &Path) -> Result<bool> {
    let extension = path.extension().unwrap_or_default();
    if !EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return Ok(false);
    }
    let path = path.to_owned();
    blocking(move || Ok(place::open_file(&path).is_ok())).await
}

async fn view(companion: &Companion, call: FileEdit) -> Result<Reply<FileEdited>> {
    let FileEdit { path, page_range, slide_range, row_range, sheet_name, .. } = call;
    let parts = Parts { page_range, slide_range, row_range, sheet_name };
    let answer = companion.call(ConvertDocument { path: path.clone(), parts }, None).await;
    let answer = answer.map_err(|error| match error.field {
        Some(_) => Failure::Call(error),
        None => Failure::new(FileErrorType::DecodeError, error.message),
    })?;
    let Reply::<Document> { data, .. } = wire::read_json(answer.into_body()).await?;
    let edited = FileEdited {
        output: editor::view_lines(&path, data.markdown.as_bytes(), &call.view_range)?,
        path,
        prev_exist: true,
        old_content: None,
        new_content: None,
        metadata: call.enable_metadata.then_some(data.metadata),
    };
    Ok(Reply::ok(edited).with_hint(data.warning))
}
