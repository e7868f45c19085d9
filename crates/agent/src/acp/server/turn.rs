//! Shows an editor the turn that its prompt began, and asks it for approvals.

use belljar_protocol::{
    Error, Result,
    approval::{Approval, ApprovalState, Choice},
    conversation::{Entry, Stop, Update},
    event::Detail,
};
use futures_util::{TryStreamExt, stream::BoxStream};
use serde_json::{Value, json};

use super::{
    Editor,
    updates::{self, Updates},
};
use crate::acp::rpc::{Fault, Message};

/// Returns the answer to the prompt.
pub async fn follow(
    editor: &Editor,
    session: &str,
    mut events: BoxStream<'static, Result<Update>>,
    mut updates: Updates,
) -> Result<Value> {
    let mut is_heard = false;
    while let Some(update) = events.try_next().await? {
        let shown = match update {
            Update::Delta(delta) => Some(updates.of_delta(&delta)),
            Update::Event(event) => match event.detail {
                Detail::Approval { approval } => ask(editor, session, &approval).await,
                Detail::Conversation { entry, .. } => match entry {
                    Entry::TurnEnded { stop, error, .. } if is_heard || stop != Stop::Finished => {
                        return conclude(editor, session, stop, error).await;
                    }
                    Entry::Heard => {
                        is_heard = true;
                        None
                    }
                    entry => updates.of_entry(entry),
                },
                _ => None,
            },
        };
        if let Some(update) = shown {
            editor.show(session, update).await;
        }
    }
    Err(Error::not_found("the conversation was deleted"))
}

/// Whatever is not a yes denies.
pub fn choice(outcome: Result<Value, Fault>) -> Choice {
    let chosen = outcome.ok().map(|result| result["outcome"]["optionId"].clone());
    chosen.and_then(|option| serde_json::from_value(option).ok()).unwrap_or(Choice::Deny)
}

/// Returns the update for a request that has been settled.
async fn ask(editor: &Editor, session: &str, approval: &Approval) -> Option<Value> {
    if approval.state != ApprovalState::Pending {
        // It changes nothing if the answer was the editor's own.
        let id = json!({ "requestId": approval.id });
        editor.send(Message::notification("$/cancel_request", id)).await;
        let failed = approval.state != ApprovalState::Approved;
        return Some(updates::ended(&updates::approval_id(approval), failed));
    }
    let call = updates::approval_call(approval);
    let mut announcement = call.clone();
    announcement["sessionUpdate"] = "tool_call".into();
    editor.show(session, announcement).await;
    let options = json!([
        { "optionId": Choice::Once, "kind": "allow_once", "name": "Allow once" },
        { "optionId": Choice::Sandbox, "kind": "allow_always", "name": "Allow in this sandbox" },
        { "optionId": Choice::Deny, "kind": "reject_once", "name": "Deny" },
    ]);
    let params = json!({ "sessionId": session, "toolCall": call, "options": options });
    editor.send(Message::request(&*approval.id, "session/request_permission", params)).await;
    None
}

async fn conclude(
    editor: &Editor,
    session: &str,
    stop: Stop,
    error: Option<String>,
) -> Result<Value> {
    let (reason, notice) = match stop {
        Stop::Failed => return Err(Error::failed(error.unwrap_or_default())),
        Stop::Finished => ("end_turn", None),
        Stop::Interrupted => ("cancelled", None),
        Stop::Refused => ("refusal", None),
        Stop::Paused => ("end_turn", Some("The conversation was paused.")),
        Stop::Stuck => ("end_turn", Some("The agent was stopped, as it kept repeating itself.")),
        Stop::StepBudget => ("max_turn_requests", Some("The turn has used up its steps.")),
        Stop::CostBudget => ("max_turn_requests", Some("The turn has cost as much as it may.")),
        Stop::TimeBudget => ("max_turn_requests", Some("The turn has used up its time.")),
    };
    if let Some(text) = notice {
        editor.show(session, updates::notice(text)).await;
    }
    Ok(json!({ "stopReason": reason }))
}
