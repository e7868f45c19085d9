//! API keys that reach one sandbox. Only their hashes are kept.

use belljar_protocol::Result;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};

use crate::{Store, time_column};

#[derive(Debug, Clone)]
pub struct Key {
    pub id: String,
    pub sandbox: String,
    pub hash: String,
    pub created_at: Timestamp,
    /// What is switched off for its holder.
    pub disable: Vec<String>,
}

impl Store {
    pub fn add_key(&self, key: &Key) -> Result<()> {
        let values = (
            &key.id,
            &key.sandbox,
            &key.hash,
            key.created_at.as_millisecond(),
            key.disable.join("\n"),
        );
        self.with(|db| db.execute("INSERT INTO keys VALUES (?, ?, ?, ?, ?)", values).map(drop))
    }

    pub fn key_by_hash(&self, hash: &str) -> Result<Option<Key>> {
        self.with(|db| {
            db.prepare_cached("SELECT * FROM keys WHERE hash = ?")?
                .query_one([hash], read)
                .optional()
        })
    }

    pub fn keys(&self, sandbox: &str) -> Result<Vec<Key>> {
        self.with(|db| {
            db.prepare("SELECT * FROM keys WHERE sandbox = ? ORDER BY id")?
                .query_map([sandbox], read)?
                .collect()
        })
    }

    /// Returns whether there was such a key.
    pub fn remove_key(&self, sandbox: &str, id: &str) -> Result<bool> {
        self.with(|db| {
            Ok(db.execute("DELETE FROM keys WHERE sandbox = ? AND id = ?", [sandbox, id])? > 0)
        })
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<Key> {
    Ok(Key {
        id: row.get("id")?,
        sandbox: row.get("sandbox")?,
        hash: row.get("hash")?,
        created_at: time_column(row, "created_at")?,
        disable: row.get::<_, String>("disable")?.lines().map(String::from).collect(),
    })
}
