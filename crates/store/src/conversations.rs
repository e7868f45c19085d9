//! The conversations that exist.

use belljar_protocol::{Result, conversation::Conversation, sandbox::SandboxSpec};
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Store, json_column, to_json};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConversationRecord {
    pub info: Conversation,
    /// None of its events has this `seq` or a lower one.
    pub after: u64,
    /// If its sandbox ends with each process, as a run's does: what to make the next from.
    pub run: Option<SandboxSpec>,
}

impl Store {
    pub fn put_conversation(&self, record: &ConversationRecord) -> Result<()> {
        self.with(|db| {
            db.prepare_cached(
                "INSERT INTO conversations (id, record) VALUES (?1, ?2)
                 ON CONFLICT DO UPDATE SET record = ?2",
            )?
            .execute((&record.info.id, to_json(record)?))
            .map(drop)
        })
    }

    pub fn conversation(&self, id: &str) -> Result<Option<ConversationRecord>> {
        self.with(|db| {
            db.prepare_cached("SELECT record FROM conversations WHERE id = ?")?
                .query_one([id], |row| json_column(row, "record"))
                .optional()
        })
    }

    /// Newest first.
    pub fn conversations(&self) -> Result<Vec<ConversationRecord>> {
        self.with(|db| {
            db.prepare_cached("SELECT record FROM conversations ORDER BY rowid DESC")?
                .query_map([], |row| json_column(row, "record"))?
                .collect()
        })
    }

    pub fn remove_conversation(&self, id: &str) -> Result<()> {
        self.with(|db| db.execute("DELETE FROM conversations WHERE id = ?", [id])).map(drop)
    }

    /// Null until one is set.
    pub fn agent_state(&self, conversation: &str) -> Result<Value> {
        self.with(|db| {
            db.prepare_cached(
                "SELECT coalesce(state, 'null') AS state FROM conversations WHERE id = ?",
            )?
            .query_one([conversation], |row| json_column(row, "state"))
        })
    }

    pub fn set_agent_state(&self, conversation: &str, state: &impl Serialize) -> Result<()> {
        self.with(|db| {
            db.prepare_cached("UPDATE conversations SET state = ? WHERE id = ?")?
                .execute((to_json(state)?, conversation))
                .map(drop)
        })
    }
}
