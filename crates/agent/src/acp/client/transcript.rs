//! Turns an agent's updates into a conversation's entries, and those back into text for a session.

use std::{collections::HashMap, time::Instant};

use belljar_protocol::{
    Error, Result,
    conversation::{Delta, Entry, PlanItem, Usage},
    wire,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Turn,
    acp::schema::{
        ContentBlock, ContentChunk, SessionUpdate, ToolCall, ToolCallContent, ToolCallStatus,
        ToolCallUpdate,
    },
    milliseconds,
};

/// Longer text is recorded in several entries.
const MAX_TEXT: usize = 256 << 10;
const MAX_OUTPUT: usize = 64 << 10;
const MAX_OPEN_CALLS: usize = 256;
/// What a turn's entries and open calls may take together, as all are held in memory.
const MAX_REPORTED: usize = 64 << 20;
/// What even the shortest entry takes.
const OVERHEAD: usize = 256;
const MAX_RETOLD: usize = 100 << 10;
const MAX_RETOLD_OUTPUT: usize = 2 << 10;

struct Open {
    call: ToolCall,
    /// When it was recorded.
    began: Option<Instant>,
    /// What Codex streams, outside the protocol's own fields.
    printed: String,
    /// Of `call`.
    size: usize,
}

pub struct Transcript<'a> {
    turn: &'a Turn,
    text: String,
    is_thought: bool,
    /// Whether what comes next is still part of the model's latest answer.
    in_step: bool,
    calls: HashMap<String, Open>,
    /// In bytes, without the open calls.
    reported: usize,
}

impl<'a> Transcript<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        let (text, calls) = Default::default();
        Self { turn, text, is_thought: false, in_step: false, calls, reported: 0 }
    }

    pub fn emit(&mut self, entry: Entry) -> Result<()> {
        self.count(&entry)?;
        self.turn.emit(entry)
    }

    /// Fails if the turn has no room to keep `more`.
    pub fn count(&mut self, more: &impl Serialize) -> Result<()> {
        self.reported += wire::to_json(more).len() + OVERHEAD;
        self.check_room()
    }

    fn check_room(&self) -> Result<()> {
        let open: usize = self.calls.values().map(|open| open.size).sum();
        match self.reported + open {
            ..=MAX_REPORTED => Ok(()),
            _ => Err(Error::failed("the agent has reported more than 64 MiB in one turn")),
        }
    }

    pub fn is_open(&self, call: &str) -> bool {
        self.calls.contains_key(call)
    }

    pub fn has_open_call(&self) -> bool {
        self.calls.values().any(|open| open.began.is_some())
    }

    /// Returns the id of the call that this ends, if it ends one.
    pub fn take(&mut self, update: SessionUpdate) -> Result<Option<String>> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.write(chunk, false)?,
            SessionUpdate::AgentThoughtChunk(chunk) => self.write(chunk, true)?,
            SessionUpdate::ToolCall(call) => return self.change(call.into(), true),
            SessionUpdate::ToolCallUpdate(update) => return self.change(update, false),
            SessionUpdate::Plan(plan) => {
                let items = plan.entries.into_iter();
                let items =
                    items.map(|item| PlanItem { status: word(item.status), text: item.content });
                self.flush()?;
                self.emit(Entry::Plan { items: items.collect() })?;
            }
            _ => {}
        }
        Ok(None)
    }

    /// Records the call, and returns all that is known of it.
    pub fn before_permission(&mut self, update: ToolCallUpdate) -> Result<&ToolCall> {
        let id = self.merge(update)?;
        self.record(&id)?;
        Ok(&self.calls[&id].call)
    }

    /// Without a `reason`, the outcome is what the agent reported.
    pub fn end_call(&mut self, id: &str, reason: Option<String>, failed: bool) -> Result<()> {
        let Some(Open { call, began, printed, .. }) = self.calls.remove(id) else { return Ok(()) };
        let mut text = reason.unwrap_or_else(|| output(&call, printed));
        keep_end(&mut text, MAX_OUTPUT);
        let duration_ms = began.map_or(0, |began| milliseconds(began.elapsed()));
        self.flush()?;
        self.in_step &= self.has_open_call();
        self.emit(Entry::Outcome { call: id.into(), text, failed, duration_ms })
    }

    /// Records the text that has come in pieces.
    pub fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.text) {
            text if text.is_empty() => Ok(()),
            text if self.is_thought => self.emit(Entry::Thought { text }),
            text => self.emit(Entry::Reply { text }),
        }
    }

    fn write(&mut self, chunk: ContentChunk, is_thought: bool) -> Result<()> {
        let ContentBlock::Text(content) = chunk.content else { return Ok(()) };
        if is_thought != self.is_thought || self.text.len() > MAX_TEXT {
            self.flush()?;
        }
        self.begin_step()?;
        let text = content.text;
        self.is_thought = is_thought;
        self.text += &text;
        self.turn.delta(if is_thought { Delta::Thought { text } } else { Delta::Reply { text } });
        Ok(())
    }

    fn begin_step(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.in_step, true) {
            self.emit(Entry::Step { signed: Vec::new() })?;
            self.emit(Entry::Usage(Usage { steps: 1, ..Usage::default() }))?;
        }
        Ok(())
    }

    fn change(&mut self, update: ToolCallUpdate, is_new: bool) -> Result<Option<String>> {
        if !is_new && !self.is_open(&update.tool_call_id.0) {
            return Ok(None);
        }
        let id = self.merge(update)?;
        let ToolCall { status, raw_input, .. } = &self.calls[&id].call;
        let status = *status;
        // Claude announces a call while its model is still writing the input.
        if status != ToolCallStatus::Pending || *raw_input != Some(json!({})) {
            self.record(&id)?;
        }
        if !matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed) {
            return Ok(None);
        }
        self.end_call(&id, None, status == ToolCallStatus::Failed)?;
        Ok(Some(id))
    }

    fn merge(&mut self, update: ToolCallUpdate) -> Result<String> {
        let id = update.tool_call_id.to_string();
        if self.calls.len() >= MAX_OPEN_CALLS && !self.calls.contains_key(&id) {
            return Err(Error::failed(format_args!(
                "the agent has {MAX_OPEN_CALLS} calls open at once"
            )));
        }
        let open = self.calls.entry(id.clone()).or_insert_with(|| Open {
            call: ToolCall::new(update.tool_call_id, ""),
            began: None,
            printed: String::new(),
            size: 0,
        });
        open.call.update(update.fields);
        let printed = update.meta.as_ref().and_then(|meta| meta.get("terminal_output_delta"));
        open.printed += printed.and_then(|printed| printed["data"].as_str()).unwrap_or_default();
        keep_end(&mut open.printed, MAX_OUTPUT);
        open.size = wire::to_json(&open.call).len();
        self.check_room().map(|()| id)
    }

    fn record(&mut self, id: &str) -> Result<()> {
        let Some(open) = self.calls.get_mut(id).filter(|open| open.began.is_none()) else {
            return Ok(());
        };
        open.began = Some(Instant::now());
        let (tool, title) = (word(open.call.kind), open.call.title.clone());
        let entry = Entry::Call { call: id.into(), tool, title, arguments: arguments(&open.call) };
        self.flush()?;
        self.begin_step()?;
        self.emit(entry)
    }
}

/// The words for entries that a session may lack, unless none of them matters.
pub fn retell(entries: &[Entry]) -> Option<String> {
    // Calls that an agent left open at the end of a turn are closed after it.
    let entries = entries.iter().skip_while(|entry| matches!(entry, Entry::Outcome { .. }));
    let lines = entries.filter_map(|entry| match entry {
        Entry::Message { text } => Some(format!("User: {text}\n")),
        Entry::Reply { text } => Some(format!("You: {text}\n")),
        Entry::Call { title, .. } => Some(format!("Your tool call: {title}\n")),
        Entry::Outcome { text, .. } => Some(format!("Its result: {text:.MAX_RETOLD_OUTPUT$}\n")),
        _ => None,
    });
    let mut past: String = lines.collect();
    keep_end(&mut past, MAX_RETOLD);
    let frame = |past| {
        format!("Your session may lack this part of the conversation:\n<past>\n{past}</past>")
    };
    (!past.is_empty()).then(|| frame(past))
}

fn arguments(call: &ToolCall) -> Value {
    let edit = call.content.iter().find_map(|content| match content {
        ToolCallContent::Diff(diff) => {
            Some(json!({ "path": diff.path, "old_str": diff.old_text, "new_str": diff.new_text }))
        }
        _ => None,
    });
    edit.or_else(|| call.raw_input.clone()).unwrap_or_else(|| json!({}))
}

fn output(call: &ToolCall, printed: String) -> String {
    let texts = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Content(content) => match &content.content {
            ContentBlock::Text(text) => Some(text.text.as_str()),
            _ => None,
        },
        _ => None,
    });
    match &call.raw_output {
        _ if !printed.is_empty() => printed,
        Some(Value::String(text)) => text.clone(),
        _ => texts.collect::<Vec<_>>().join("\n"),
    }
}

fn keep_end(text: &mut String, most: usize) {
    if text.len() > most {
        text.replace_range(..text.ceil_char_boundary(text.len() - most), "…");
    }
}

/// The protocol's name for a variant.
fn word(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}
