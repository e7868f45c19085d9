//! A conversation's history, as the messages of a request.

use std::collections::VecDeque;

use belljar_protocol::conversation::{Entry, Mode};
use genai::{
    adapter::AdapterKind,
    chat::{ChatMessage, ChatRole, ContentPart, ToolCall, ToolResponse},
};
use serde_json::json;

use super::json_mode;

/// The pictures of the latest calls, by call. The log holds none, so they last only as long as this.
pub type Images = VecDeque<(String, ContentPart)>;

pub fn build(
    system: &str,
    entries: &[Entry],
    images: &Images,
    mode: Mode,
    protocol: AdapterKind,
) -> Vec<ChatMessage> {
    let mut messages = vec![ChatMessage::system(system)];
    let is_of_step = |entry: &Entry| {
        matches!(
            entry,
            Entry::Thought { .. }
                | Entry::Reply { .. }
                | Entry::Call { .. }
                | Entry::Outcome { .. }
        )
    };
    for group in entries.chunk_by(|_, next| is_of_step(next)) {
        match (&group[0], mode) {
            (Entry::Message { text } | Entry::Nudge { text }, _) => say(&mut messages, text),
            (Entry::Condensed { summary, .. }, _) => {
                say(&mut messages, &format!("A summary of the conversation so far:\n\n{summary}"));
            }
            (_, Mode::Tools) => add_step(&mut messages, group, images, protocol),
            (_, Mode::Json) => {
                messages.push(ChatMessage::assistant(json_mode::restate(group)));
                if let Some(Entry::Outcome { text, .. }) = group.last() {
                    say(&mut messages, text);
                }
            }
        }
    }
    if messages.last().is_some_and(|last| last.role == ChatRole::Assistant) {
        say(&mut messages, "Go on.");
    }
    messages
}

/// The chat templates of local models want the roles to alternate.
fn say(messages: &mut Vec<ChatMessage>, text: &str) {
    match messages.last_mut() {
        Some(last) if last.role == ChatRole::User => last.content.push(ContentPart::from(text)),
        _ => messages.push(ChatMessage::user(text)),
    }
}

fn add_step(
    messages: &mut Vec<ChatMessage>,
    step: &[Entry],
    images: &Images,
    protocol: AdapterKind,
) {
    let (mut reasoning, mut said, mut results, mut shown) = (vec![], vec![], vec![], vec![]);
    let mut is_first_call = true;
    for entry in step {
        match entry {
            Entry::Step { signed } => {
                reasoning
                    .extend(signed.iter().filter_map(|it| serde_json::from_value(it.clone()).ok()));
            }
            // Compatible servers that send their reasoning apart want it back.
            Entry::Thought { text } if protocol == AdapterKind::OpenAI => {
                reasoning.push(ContentPart::ReasoningContent(text.clone()));
            }
            Entry::Reply { text } => said.push(ContentPart::from(text)),
            Entry::Call { call, tool, arguments, .. } => {
                let signatures = reasoning.iter().filter_map(ContentPart::as_thought_signature);
                let signatures: Vec<_> = signatures.map(str::to_owned).collect();
                said.push(ContentPart::ToolCall(ToolCall {
                    call_id: call.clone(),
                    fn_name: tool.clone(),
                    // Providers refuse a history with arguments that are no object.
                    fn_arguments: if arguments.is_object() { arguments.clone() } else { json!({}) },
                    thought_signatures: Some(signatures)
                        .filter(|it| is_first_call && !it.is_empty()),
                }));
                is_first_call = false;
            }
            Entry::Outcome { call, text, .. } => {
                results.push(ToolResponse::new(call, text));
                shown.extend(images.iter().filter(|(of, _)| of == call).map(|(_, it)| it.clone()));
            }
            _ => {}
        }
    }
    if !said.is_empty() {
        messages.push(ChatMessage::assistant([reasoning, said].concat()));
    }
    if !results.is_empty() {
        messages.push(results.into());
    }
    if !shown.is_empty() {
        shown.insert(0, "The images that those calls returned:".into());
        messages.push(ChatMessage::user(shown));
    }
}
