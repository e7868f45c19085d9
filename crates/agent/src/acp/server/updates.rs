//! Turns a conversation's events into the updates that an editor shows.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use belljar_protocol::{
    WORKSPACE,
    approval::{About, Approval},
    conversation::{Delta, Entry},
    text::fenced,
};
use serde_json::{Value, json};

const REPLY: &str = "agent_message_chunk";
const THOUGHT: &str = "agent_thought_chunk";

pub struct Updates {
    /// Where the editor has the workspace.
    folder: PathBuf,
    /// What was shown of the next reply, and of the next thought, as it was written.
    reply_shown: String,
    thought_shown: String,
    /// The calls that show a difference.
    edits: HashSet<String>,
}

impl Updates {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            reply_shown: String::new(),
            thought_shown: String::new(),
            edits: HashSet::new(),
        }
    }

    pub fn of_delta(&mut self, delta: &Delta) -> Value {
        let (kind, text, shown) = match delta {
            Delta::Reply { text } => (REPLY, text, &mut self.reply_shown),
            Delta::Thought { text } => (THOUGHT, text, &mut self.thought_shown),
        };
        *shown += text;
        chunk(kind, text)
    }

    pub fn of_entry(&mut self, entry: Entry) -> Option<Value> {
        let rest = |kind, text: String, shown: &mut String| {
            // It differs from what was shown if a piece was missed, or only the log's is redacted.
            let whole = if text.contains("[redacted]") { "" } else { &text };
            let rest = text.strip_prefix(&std::mem::take(shown)).unwrap_or(whole);
            (!rest.is_empty()).then(|| chunk(kind, rest))
        };
        match entry {
            Entry::Message { text } => Some(chunk("user_message_chunk", &text)),
            Entry::Reply { text } => rest(REPLY, text, &mut self.reply_shown),
            Entry::Thought { text } => rest(THOUGHT, text, &mut self.thought_shown),
            Entry::Notice { text } => {
                // An answer that broke off is asked for again.
                (self.reply_shown, self.thought_shown) = Default::default();
                Some(notice(&text))
            }
            Entry::Call { call, tool, title, arguments } => {
                let mut update = self.describe(&tool, arguments);
                if update["content"][0].is_object() {
                    self.edits.insert(call.clone());
                }
                (update["toolCallId"], update["title"]) = (call.into(), title.into());
                Some(update)
            }
            Entry::Outcome { call, text, failed, .. } => {
                let mut update = ended(&call, failed);
                // An edit's difference says more than its outcome.
                if failed || !self.edits.remove(&call) {
                    update["content"] = json!([verbatim(&text)]);
                }
                Some(update)
            }
            Entry::Plan { items } => {
                let entries = items.into_iter();
                let entries = entries
                    .map(|item| json!({ "content": item.text, "status": item.status, "priority": "medium" }));
                Some(json!({ "sessionUpdate": "plan", "entries": entries.collect::<Vec<_>>() }))
            }
            _ => None,
        }
    }

    fn describe(&self, tool: &str, arguments: Value) -> Value {
        let text = |names: &[&str]| names.iter().find_map(|name| arguments[name].as_str());
        let path = text(&["path", "file_path"]).map(|path| self.on_host(Path::new(path)));
        let new = text(&["new_str", "file_text"]);
        // Another agent's calls are named by their ACP kind already.
        let kind = match tool {
            "read" | "edit" | "delete" | "move" | "search" | "execute" | "think" | "fetch" => tool,
            _ if tool.contains("execute") => "execute",
            _ if new.is_some() => "edit",
            _ if text(&["command"]) == Some("view") => "read",
            _ => "other",
        };
        let difference = path.as_ref().zip(new).map(|(path, new)| {
            json!({ "type": "diff", "path": path, "oldText": text(&["old_str"]), "newText": new })
        });
        json!({
            "sessionUpdate": "tool_call",
            "kind": kind,
            "status": "in_progress",
            "locations": Vec::from_iter(path.map(|path| json!({ "path": path }))),
            "content": Vec::from_iter(difference),
            "rawInput": arguments,
        })
    }

    fn on_host(&self, path: &Path) -> PathBuf {
        self.folder.join(path.strip_prefix(WORKSPACE).unwrap_or(path))
    }
}

pub fn notice(text: &str) -> Value {
    chunk(REPLY, &format!("\n\n[Belljar: {text}]\n\n"))
}

/// A request for approval is shown as a call of its own.
pub fn approval_call(approval: &Approval) -> Value {
    let kind = match approval.about {
        About::Command | About::Process => "execute",
        About::File => "edit",
        About::Connection => "fetch",
        About::Tool => "other",
    };
    let judgement = &approval.judgement;
    json!({
        "toolCallId": approval_id(approval),
        "title": approval.subject,
        "kind": kind,
        "status": "pending",
        "content": [verbatim(&format!("Risk: {}. {}", judgement.risk, judgement.reason))],
    })
}

pub fn approval_id(approval: &Approval) -> String {
    format!("approval-{}", approval.id)
}

pub fn ended(call: &str, failed: bool) -> Value {
    let status = if failed { "failed" } else { "completed" };
    json!({ "sessionUpdate": "tool_call_update", "toolCallId": call, "status": status })
}

fn chunk(kind: &str, text: &str) -> Value {
    json!({ "sessionUpdate": kind, "content": { "type": "text", "text": text } })
}

/// Editors read text as Markdown.
fn verbatim(text: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": fenced(text) } })
}
