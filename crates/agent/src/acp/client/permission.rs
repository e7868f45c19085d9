//! Puts an agent's request for permission to the sandbox's policy.

use belljar_protocol::{
    Error, Result,
    permission::{AskPermission, Intent, Permission},
    wire,
};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::{
    Turn,
    acp::schema::{PermissionOption, PermissionOptionKind, ToolCall, ToolCallContent, ToolKind},
};

const MAX_ANSWER: usize = 1 << 20;

/// While it lives, the gate does not ask again about what a person has approved.
pub type Grant = Box<dyn Send>;

/// The error within is the reason for a refusal. Dropping the future withdraws the request.
pub async fn decide(turn: &Turn, intent: Intent) -> Result<Result<Grant, String>> {
    let answer = turn.manager.open(&turn.conversation.sandbox, AskPermission { intent }, None);
    let mut lines = wire::read_json_lines(answer.await?.into_body(), MAX_ANSWER);
    match lines.next().await.transpose().map_err(Error::failed)? {
        Some(Permission::Granted) => Ok(Ok(Box::new(lines))),
        Some(Permission::Refused(reason)) => Ok(Err(reason)),
        None => Err(Error::failed("the sandbox stopped before it answered")),
    }
}

pub fn intent(call: &ToolCall) -> Intent {
    let changed = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Diff(diff) => Some(&diff.path),
        _ => None,
    });
    let paths = call.locations.iter().map(|location| &location.path).chain(changed);
    let mut paths: Vec<_> = paths.map(|path| path.to_string_lossy().into_owned()).collect();
    paths.sort();
    paths.dedup();
    match call.kind {
        ToolKind::Execute => {
            // Gemini has it only in the title.
            let given = call.raw_input.as_ref().and_then(|input| input["command"].as_str());
            Intent::Run(given.unwrap_or(&call.title).into())
        }
        ToolKind::Read | ToolKind::Search if !paths.is_empty() => Intent::Read(paths),
        ToolKind::Edit | ToolKind::Move if !paths.is_empty() => Intent::Write(paths),
        ToolKind::Delete if !paths.is_empty() => Intent::Delete(paths),
        _ => Intent::Use(call.name.clone().unwrap_or_else(|| call.title.clone())),
    }
}

/// "Always" is never chosen: the agent would stop asking, and might save that for other projects.
pub fn answer(options: &[PermissionOption], allowed: bool) -> Value {
    let kind =
        if allowed { PermissionOptionKind::AllowOnce } else { PermissionOptionKind::RejectOnce };
    match options.iter().find(|option| option.kind == kind) {
        Some(option) => {
            json!({ "outcome": { "outcome": "selected", "optionId": option.option_id } })
        }
        None => cancelled(),
    }
}

pub fn cancelled() -> Value {
    json!({ "outcome": { "outcome": "cancelled" } })
}
