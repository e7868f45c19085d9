//! Carries out the model's calls, and keeps its shell across restarts.

use std::time::Duration;

use belljar_protocol::{
    Result, Seconds,
    approval::{About, Approval, ApprovalState},
    conversation::{Entry, Mode},
    shell::{
        ShellCreateSession, ShellKill, ShellRestore, ShellSave, ShellState, ShellStatus, ShellWait,
        ShellWrite,
    },
};
use belljar_tools::{Content, Outcome, Toolbox};
use genai::chat::Tool;
use serde_json::{Value, json};

use super::{json_mode, prompt};
use crate::Turn;

pub const EXECUTE: &str = "sandbox_execute_bash";
pub const WRITE: &str = "sandbox_shell_write";
pub const READ: &str = "sandbox_shell_read";
/// What the guard says, before the id, of a call that waits for a person.
const WAITING: &str = "belljar: waiting for a person's approval (request ";
const NEW_SHELL: &str = "Your shell is a new one, in the workspace and without your variables.";
/// In seconds, as for a command that needs no approval.
const PATIENCE: u64 = 50;
/// For a command to end after Ctrl-C, before its shell is killed.
const GRACE: Duration = Duration::from_secs(2);
const LONGEST_TITLE: usize = 500;

pub struct Actions {
    toolbox: Toolbox,
    shell: String,
    saved: Option<ShellState>,
    /// Whether its latest command was still running when the model last heard of it.
    pub shell_is_busy: bool,
}

impl Actions {
    pub async fn new(turn: &Turn) -> Result<Self> {
        let (manager, sandbox) = (&turn.manager, &turn.conversation.sandbox);
        let id = format!("agent-{}", turn.conversation.id);
        let toolbox = Toolbox::new(manager.clone(), sandbox).with_shell(&id);
        let mut actions =
            Self { toolbox, shell: id.clone(), saved: turn.state()?, shell_is_busy: false };
        if let Some(state) = actions.saved.clone() {
            manager.call(sandbox, ShellRestore { id, state }).await?;
            return Ok(actions);
        }
        let is_command =
            |entry: &Entry| matches!(entry, Entry::Call { tool, .. } if tool == EXECUTE);
        if turn.history(|entries| entries.iter().any(is_command)) {
            turn.emit(Entry::Nudge { text: NEW_SHELL.into() })?;
        }
        // After a rewind, it is still as the steps that were taken back left it.
        if manager.call(sandbox, ShellSave { id: id.clone() }).await?.data.is_some() {
            manager.call(sandbox, ShellKill { id: id.clone() }).await?;
        }
        manager.call(sandbox, ShellCreateSession { id: Some(id), ..Default::default() }).await?;
        actions.save_shell(turn).await?;
        Ok(actions)
    }

    pub async fn tools(&self, turn: &Turn) -> Result<Vec<Tool>> {
        let tools = self.toolbox.list().await?.into_iter().map(|tool| {
            let schema = Value::Object((*tool.schema).clone());
            Tool::new(tool.name).with_description(tool.description).with_schema(schema)
        });
        Ok(tools.chain(prompt::notes_tool(turn)).collect())
    }

    pub async fn run(&mut self, turn: &Turn, tool: &str, arguments: &Value) -> Result<Outcome> {
        if !arguments.is_object() {
            return Ok(Outcome::error("Nothing ran: the arguments were not a whole JSON object."));
        } else if tool == prompt::REMEMBER {
            return Ok(prompt::remember(turn, arguments));
        }
        let mut outcome = self.toolbox.call(tool, arguments.clone()).await;
        if turn.conversation.mode == Mode::Json
            && tool == WRITE
            && running_shell(&outcome).is_some()
        {
            outcome = self.toolbox.call(READ, json!({"wait": json_mode::PATIENCE})).await;
        }
        // The model is not asked again until the person has answered.
        let mut answered = Vec::new();
        while let Some(request) = awaited(turn, &outcome).filter(|it| !answered.contains(&it.id)) {
            let request = settled(turn, &request.id).await?;
            let is_approved = request.state == ApprovalState::Approved;
            outcome = match running_shell(&outcome) {
                Some(id) => self.toolbox.call(READ, json!({"id": id, "wait": PATIENCE})).await,
                // A file call does not wait: it has not run, and this runs it.
                None if request.about == About::File && outcome.is_error && is_approved => {
                    self.toolbox.call(tool, arguments.clone()).await
                }
                None if request.about == About::File => Outcome::error(settlement(&request)),
                None => outcome.and_text(settlement(&request)),
            };
            answered.push(request.id);
        }
        if outcome.structured.as_ref().is_some_and(|report| report["id"] == self.shell) {
            self.shell_is_busy = running_shell(&outcome).is_some();
            self.save_shell(turn).await?;
        }
        Ok(outcome)
    }

    /// Ends the command that runs in the agent's own shell, if one does.
    pub async fn stop_command(&self, turn: &Turn) {
        let (manager, sandbox, id) = (&turn.manager, &turn.conversation.sandbox, &self.shell);
        let runs_after = async |wait| {
            let wait =
                ShellWait { id: id.clone(), seconds: Some(Seconds(wait)), max_wait_seconds: None };
            manager.call(sandbox, wait).await.is_ok_and(|it| it.data.status == ShellStatus::Running)
        };
        if runs_after(Duration::ZERO).await {
            let interrupt = ShellWrite { id: id.clone(), input: "\x03".into(), press_enter: false };
            manager.call(sandbox, interrupt).await.ok();
            if runs_after(GRACE).await {
                manager.call(sandbox, ShellKill { id: id.clone() }).await.ok();
            }
        }
    }

    async fn save_shell(&mut self, turn: &Turn) -> Result<()> {
        let save = ShellSave { id: self.shell.clone() };
        let state = turn.manager.call(&turn.conversation.sandbox, save).await?.data;
        if state.is_some() && state != self.saved {
            turn.save_state(&state)?;
            self.saved = state;
        }
        Ok(())
    }
}

/// The id of the shell that `outcome` is about, if its command has not ended.
pub fn running_shell(outcome: &Outcome) -> Option<&str> {
    outcome.structured.as_ref().filter(|report| report["status"] == "running")?["id"].as_str()
}

/// The request that `outcome` says it waits for.
fn awaited(turn: &Turn, outcome: &Outcome) -> Option<Approval> {
    let id = outcome.content.iter().rev().find_map(|content| match content {
        Content::Text(text) => text.rsplit_once(WAITING)?.1.split(',').next(),
        _ => None,
    })?;
    let request = turn.manager.approval(id).ok()?;
    // A program's output can quote an old notice.
    let is_current = outcome.is_error
        || running_shell(outcome).is_some()
        || request.state == ApprovalState::Pending;
    (is_current && request.sandbox == turn.conversation.sandbox).then_some(request)
}

async fn settled(turn: &Turn, id: &str) -> Result<Approval> {
    let mut log = turn.manager.watch_log()?;
    loop {
        let request = turn.manager.approval(id)?;
        if request.state != ApprovalState::Pending || log.changed().await.is_err() {
            return Ok(request);
        }
    }
}

fn settlement(request: &Approval) -> String {
    let what = match request.state {
        ApprovalState::Approved => return "belljar: a person has approved it since.".into(),
        ApprovalState::Denied => "a person denied it",
        _ => "nobody approved it",
    };
    let note = request.answer.as_ref().and_then(|answer| answer.note.as_ref());
    let note = note.map(|note| format!(" and wrote: \"{note}\"")).unwrap_or_default();
    format!("belljar: not run, as {what}{note}. {}", request.judgement.reason)
}

/// An outcome in words. A command's output stays as it was printed, which costs fewer tokens than JSON.
pub fn text_of(outcome: &Outcome) -> String {
    let mut parts: Vec<_> = (outcome.content.iter())
        .map(|content| match content {
            Content::Text(text) => text.clone(),
            Content::Image { media_type, .. } => format!("[{media_type}]"),
            Content::Other(block) => format!("[{}]", block["type"].as_str().unwrap_or("other")),
        })
        .collect();
    if let (Some(report), Some(first)) = (&outcome.structured, parts.first_mut())
        && let [Some(output), Some(status), Some(id)] =
            ["output", "status", "id"].map(|field| report[field].as_str())
    {
        let mut state = match report["exit_code"].as_i64() {
            Some(code) => format!("exit code {code}"),
            None => format!("{status} in shell {id}"),
        };
        state.extend(report["next_offset"].as_u64().map(|next| format!(", next_offset {next}")));
        let hint = report["hint"].as_str().map(|hint| format!(" {hint}")).unwrap_or_default();
        let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
        *first = format!("{output}{gap}[{state}]{hint}");
    }
    Some(parts.join("\n")).filter(|text| !text.is_empty()).unwrap_or_else(|| "[no output]".into())
}

/// A call in one line, for people.
pub fn title_of(tool: &str, arguments: &Value) -> String {
    let text = |field: &str| arguments[field].as_str();
    let name = tool.trim_start_matches("sandbox_").replace('_', " ");
    let title = match (text("cmd"), text("command").or(text("action")), text("path")) {
        (Some(command), ..) | (_, Some(command), _) if tool == EXECUTE => format!("$ {command}"),
        (_, Some(verb), Some(path)) => {
            let pattern = text("pattern").map(|it| format!(" {it}")).unwrap_or_default();
            format!("{}{pattern} {path}", verb.replace("str_replace", "edit"))
        }
        _ => {
            let values = arguments.as_object().into_iter().flat_map(|all| all.values());
            values.filter_map(Value::as_str).fold(name, |title, value| title + " " + value)
        }
    };
    title.chars().take(LONGEST_TITLE).collect()
}
