//! The machines that run sandboxes for this one, and what was last heard of those sandboxes.

use belljar_protocol::{Result, sandbox::SandboxInfo};
use rusqlite::{OptionalExtension, Row};
use serde::Serialize;

use crate::{Store, json_column};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct MachineRecord {
    pub name: String,
    /// `HOST:PORT`.
    pub address: String,
    /// Of its certificate.
    pub fingerprint: String,
}

impl MachineRecord {
    /// Names the place in its log up to which events are here. That outlasts a pairing.
    pub fn cursor(&self) -> String {
        format!("machine {}", self.fingerprint)
    }
}

impl Store {
    pub fn put_machine(
        &self,
        MachineRecord { name, address, fingerprint }: &MachineRecord,
    ) -> Result<()> {
        let put = "INSERT INTO machines VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET address = ?2";
        self.with(|db| db.execute(put, [name, address, fingerprint])).map(drop)
    }

    /// Ordered by name. With `in_use`, only those that have a sandbox, or were asked for one.
    pub fn machines(&self, in_use: bool) -> Result<Vec<MachineRecord>> {
        self.with(|db| {
            db.prepare_cached(
                "SELECT * FROM machines WHERE NOT ?
                 OR name IN (SELECT machine FROM far_sandboxes WHERE info IS NOT 'null') ORDER BY name",
            )?
            .query_map([in_use], read)?
            .collect()
        })
    }

    /// Forgets its sandboxes and conversations too. Its events stay.
    pub fn remove_machine(&self, machine: &MachineRecord) -> Result<()> {
        self.with(|db| {
            let step = db.transaction()?;
            crate::events::mirror::replace_state(&step, machine, &[], &[])?;
            step.execute("DELETE FROM machines WHERE name = ?", [&machine.name])?;
            step.commit()
        })
    }

    /// Notes a sandbox that is about to be asked for. A default one gets its id again.
    pub fn expect_far_sandbox(&self, id: &str, machine: &str, upload: Option<&str>) -> Result<()> {
        let add = "INSERT INTO far_sandboxes VALUES (?, ?, ?, NULL)
                   ON CONFLICT DO UPDATE SET info = nullif(info, 'null')";
        self.with(|db| db.execute(add, (id, machine, upload))).map(drop)
    }

    /// It was not made after all, unless its machine has said otherwise.
    pub fn stop_expecting(&self, id: &str) -> Result<()> {
        let give_up = "UPDATE far_sandboxes SET info = 'null' WHERE id = ? AND info IS NULL";
        self.with(|db| db.execute(give_up, [id])).map(drop)
    }

    /// The one that has the sandbox, or had it.
    pub fn machine_that_made(&self, id: &str) -> Result<Option<MachineRecord>> {
        self.with(|db| {
            db.prepare_cached(
                "SELECT * FROM far_sandboxes JOIN machines ON machine = name WHERE id = ?",
            )?
            .query_one([id], read)
            .optional()
        })
    }

    /// `None` unless the sandbox exists on another machine.
    pub fn far_sandbox(&self, id: &str) -> Result<Option<(MachineRecord, SandboxInfo)>> {
        self.with(|db| {
            db.prepare_cached(
                "SELECT * FROM far_sandboxes JOIN machines ON machine = name
                 WHERE id = ? AND info != 'null'",
            )?
            .query_one([id], |row| Ok((read(row)?, json_column(row, "info")?)))
            .optional()
        })
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<MachineRecord> {
    Ok(MachineRecord {
        name: row.get("name")?,
        address: row.get("address")?,
        fingerprint: row.get("fingerprint")?,
    })
}
