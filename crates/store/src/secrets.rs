//! Secrets, whose values arrive here encrypted.

use belljar_protocol::Result;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};

use crate::{Store, json_column, time_column, to_json};

#[derive(Debug, Clone)]
pub struct SealedSecret {
    pub name: String,
    pub hosts: Vec<String>,
    pub sealed: Vec<u8>,
    pub updated_at: Timestamp,
}

impl Store {
    pub fn put_secret(&self, secret: &SealedSecret) -> Result<()> {
        let SealedSecret { name, hosts, sealed, updated_at } = secret;
        self.with(|db| {
            let values = (name, to_json(hosts)?, sealed, updated_at.as_millisecond());
            db.execute("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?)", values).map(drop)
        })
    }

    pub fn secret(&self, name: &str) -> Result<Option<SealedSecret>> {
        self.with(|db| {
            db.prepare_cached("SELECT * FROM secrets WHERE name = ?")?
                .query_one([name], read)
                .optional()
        })
    }

    pub fn secrets(&self) -> Result<Vec<SealedSecret>> {
        self.with(|db| {
            db.prepare("SELECT * FROM secrets ORDER BY name")?.query_map([], read)?.collect()
        })
    }

    /// Returns whether there was such a secret.
    pub fn remove_secret(&self, name: &str) -> Result<bool> {
        self.with(|db| Ok(db.execute("DELETE FROM secrets WHERE name = ?", [name])? > 0))
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<SealedSecret> {
    Ok(SealedSecret {
        name: row.get("name")?,
        hosts: json_column(row, "hosts")?,
        sealed: row.get("sealed")?,
        updated_at: time_column(row, "updated_at")?,
    })
}
