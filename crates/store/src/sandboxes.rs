//! The sandboxes that exist. Whether one is running is not stored: its owner's lock tells.

use std::path::Path;

use belljar_protocol::{Result, sandbox::SandboxSpec};
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};
use serde::{Deserialize, Serialize};

use crate::{Store, json_column, time_column, to_json};

#[derive(Debug, Clone)]
pub struct SandboxRecord {
    pub id: String,
    pub role: Role,
    pub spec: SandboxSpec,
    pub created_at: Timestamp,
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Stays, running or stopped, until it is deleted.
    Lasting,
    /// Lives as long as its owner, and leaves its home and packages to its project.
    Run,
    /// Reads and writes a project for its drafts, and runs no command.
    Keeper,
}

impl SandboxRecord {
    /// The project whose home and packages it uses in place of its own.
    pub fn shared_home(&self) -> Option<&Path> {
        let shares = self.role == Role::Run && self.spec.template.is_none();
        self.spec.workspace.as_deref().filter(|_| shares)
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.spec.lifetime.map(|lifetime| self.created_at + lifetime.0)
    }

    pub fn expired(&self) -> bool {
        self.expires_at().is_some_and(|end| end <= Timestamp::now())
    }
}

impl Store {
    /// Returns false, and adds nothing, if there is an [earlier one](Self::earlier_sandbox).
    pub fn add_sandbox(&self, record: &SandboxRecord) -> Result<bool> {
        let SandboxRecord { id, role, spec, created_at, idempotency_key } = record;
        self.with(|db| {
            let values =
                (id, to_json(role)?, to_json(spec)?, created_at.as_millisecond(), idempotency_key);
            Ok(db
                .prepare_cached("INSERT OR IGNORE INTO sandboxes VALUES (?, ?, ?, ?, ?)")?
                .execute(values)?
                > 0)
        })
    }

    /// The sandbox that has the id or the idempotency key of `record`.
    pub fn earlier_sandbox(&self, record: &SandboxRecord) -> Result<Option<SandboxRecord>> {
        self.with(|db| {
            db.prepare_cached("SELECT * FROM sandboxes WHERE id = ? OR idempotency_key = ?")?
                .query_one((&record.id, &record.idempotency_key), read)
                .optional()
        })
    }

    pub fn sandbox(&self, id: &str) -> Result<Option<SandboxRecord>> {
        self.with(|db| {
            db.prepare_cached("SELECT * FROM sandboxes WHERE id = ?")?
                .query_one([id], read)
                .optional()
        })
    }

    /// Ordered by id.
    pub fn sandboxes(&self, role: Option<Role>) -> Result<Vec<SandboxRecord>> {
        self.with(|db| {
            db.prepare_cached("SELECT * FROM sandboxes WHERE role = coalesce(?, role) ORDER BY id")?
                .query_map([role.as_ref().map(to_json).transpose()?], read)?
                .collect()
        })
    }

    pub fn remove_sandbox(&self, id: &str) -> Result<()> {
        self.with(|db| {
            db.prepare_cached("DELETE FROM sandboxes WHERE id = ?")?.execute([id]).map(drop)
        })
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<SandboxRecord> {
    Ok(SandboxRecord {
        id: row.get("id")?,
        role: json_column(row, "role")?,
        spec: json_column(row, "spec")?,
        created_at: time_column(row, "created_at")?,
        idempotency_key: row.get("idempotency_key")?,
    })
}
