//! Ties a conversation's turns and steps to its workspace's checkpoints.

use std::collections::HashMap;

use belljar_protocol::{
    Code, Error, Result,
    checkpoint::{Cause, Checkpoint, Selection, Undo, Undone},
    conversation::{BUILT_IN, Entry, Rewind, Status},
};
use belljar_sandbox::Workspace;
use belljar_store::ConversationRecord;

use super::{Conversations, blocking, history};

impl Conversations {
    /// Takes the conversation and its files back together, or neither.
    pub async fn rewind(&self, id: &str, Rewind { to, force }: Rewind) -> Result<Undone> {
        if let Some(far) = self.far(id)? {
            return far.rewind(Rewind { to, force }).await;
        }
        let (live, _gate) = self.enter(id).await?;
        let record = live.state().record.clone();
        let entries = self.entries(&record).await?;
        let cut = cut_at(&record, &entries, "to", to)?;
        let seq = entries[cut].0;
        live.interrupt().await;
        live.swap_driver(None);
        live.wake_sandbox().await?;

        let sandbox = &record.info.sandbox;
        let timeline = self.manager.timeline(&Workspace::Sandbox(sandbox.clone())).await?;
        let all = timeline.checkpoints(0, usize::MAX);
        let mut undone = Undone::default();
        if let Some(since) = checkpoint_at(&entries, cut, sandbox, &all)? {
            let changes = Selection {
                since: Some(since),
                sandbox: Some(sandbox.clone()),
                ..Default::default()
            };
            let undo = Undo { changes, force, ..Undo::default() };
            let trial = self.manager.call(sandbox, Undo { dry_run: true, ..undo.clone() }).await?;
            if !force && !trial.data.conflicts.is_empty() {
                let paths = trial.data.conflicts.join(", ");
                let message = format!("changed by someone else since, so it needs force: {paths}");
                return Err(Error::new(Code::Conflict, message));
            }
            undone = self.manager.call(sandbox, undo).await?.data;
        }

        self.manager.store().set_agent_state(id, &())?;
        let mut state = live.state();
        state.history = entries.into_iter().take(cut).map(|(_, entry)| entry).collect();
        live.write(&mut state, Some(self.manager.actor()), Entry::Rewound { to: seq })?;
        state.record.info.stop = None;
        live.set_status(&mut state, Status::Idle)?;
        Ok(undone)
    }

    /// The entries before the message or step that `seq` belongs to, and the checkpoint that holds
    /// the files as they were then, unless nothing came after.
    pub(super) async fn before(
        &self,
        record: &ConversationRecord,
        seq: u64,
    ) -> Result<(Vec<Entry>, Option<String>)> {
        let (entries, sandbox) = (self.entries(record).await?, &record.info.sandbox);
        let cut = cut_at(record, &entries, "before", seq)?;
        let timeline = self.manager.timeline(&Workspace::Sandbox(sandbox.clone())).await?;
        let checkpoint =
            checkpoint_at(&entries, cut, sandbox, &timeline.checkpoints(0, usize::MAX))?;
        let kept: history::History = entries.into_iter().take(cut).map(|(_, it)| it).collect();
        Ok((kept.entries, checkpoint))
    }

    /// The latest turn in `workspace` that has changes which are not undone.
    pub async fn last_changes(&self, workspace: &Workspace) -> Result<Option<Selection>> {
        let all = self.manager.timeline(workspace).await?.checkpoints(0, usize::MAX);
        let records = self.manager.store().conversations()?;
        let is_live = |it: &&Checkpoint| {
            !it.undone && matches!(it.cause, Cause::Step | Cause::Background | Cause::Merged)
        };
        let mut known = HashMap::new();
        for step in all.iter().rev().filter(is_live) {
            for record in records.iter().filter(|record| record.info.sandbox == step.sandbox) {
                if !known.contains_key(&record.info.id) {
                    known.insert(&record.info.id, turns(&self.entries(record).await?));
                }
                let id = number(&step.id);
                let holds = |(since, until): &&(String, Option<String>)| {
                    number(since) < id && until.as_deref().is_none_or(|until| id <= number(until))
                };
                if let Some(turn) = known[&record.info.id].iter().rfind(holds) {
                    return Ok(Some(selection(record, Some(turn.clone()))));
                }
            }
        }
        Ok(None)
    }

    /// What a conversation's latest turn changed. It has no `since` if there are no checkpoints.
    pub async fn last_turn(&self, id: &str) -> Result<Selection> {
        let record = self.record(id)?;
        let entries = self.entries(&record).await?;
        let start = entries.iter().rposition(|(_, it)| matches!(it, Entry::TurnStarted { .. }));
        Ok(selection(&record, turns(&entries[start.unwrap_or(0)..]).pop()))
    }

    async fn entries(&self, record: &ConversationRecord) -> Result<Vec<(u64, Entry)>> {
        let (manager, record) = (self.manager.clone(), record.clone());
        blocking(move || history::read(manager.store(), &record)).await
    }
}

fn cut_at(
    record: &ConversationRecord,
    entries: &[(u64, Entry)],
    field: &str,
    seq: u64,
) -> Result<usize> {
    // Another agent may have changed a file before its report of that step arrives.
    history::cut(entries, seq, record.info.agent == BUILT_IN)
        .filter(|_| entries.last().is_some_and(|(last, _)| seq <= *last))
        .ok_or_else(|| Error::invalid(field, "no message or step that can be taken back is there"))
}

fn selection(record: &ConversationRecord, turn: Option<(String, Option<String>)>) -> Selection {
    let ((since, until), sandbox) = (turn.unzip(), Some(record.info.sandbox.clone()));
    Selection { since, until: until.flatten(), sandbox, ..Selection::default() }
}

fn number(checkpoint: &str) -> u64 {
    checkpoint.parse().unwrap_or_default()
}

/// The checkpoints before and after each turn.
fn turns(entries: &[(u64, Entry)]) -> Vec<(String, Option<String>)> {
    let mut turns = Vec::new();
    for (_, entry) in entries {
        match (entry, turns.last_mut()) {
            (Entry::TurnStarted { checkpoint: Some(id) }, _) => turns.push((id.clone(), None)),
            (Entry::TurnEnded { checkpoint, .. }, Some((_, until @ None))) => {
                *until = checkpoint.clone();
            }
            _ => {}
        }
    }
    turns
}

/// The checkpoint that holds the files as they were before `entries[cut]`, unless nothing came after.
fn checkpoint_at(
    entries: &[(u64, Entry)],
    cut: usize,
    sandbox: &str,
    all: &[Checkpoint],
) -> Result<Option<String>> {
    let start = |(_, entry): &(u64, Entry)| match entry {
        Entry::TurnStarted { checkpoint } => Some(checkpoint.clone()),
        _ => None,
    };
    let (seq, entry) = &entries[cut];
    let is_message = matches!(entry, Entry::Message { .. });
    let turn = match is_message {
        true => entries[cut..].iter().find_map(start),
        false => entries[..cut].iter().rev().find_map(start),
    };
    let Some(turn) = turn else { return Ok(None) };
    let turn = turn.ok_or_else(|| Error::refused("that turn has no checkpoint to go back to"))?;
    if is_message {
        return Ok(Some(turn));
    }
    // A checkpoint can be taken after its action's result, so the action's place is what counts.
    let first = all.iter().position(|it| {
        it.sandbox == sandbox && number(&it.id) > number(&turn) && it.action > Some(*seq)
    });
    // If the one before is gone, the undo says so.
    Ok(first.map(|first| (number(&all[first].id) - 1).to_string()))
}
