//! Requests for approval, for as long as their sandbox exists. The log has them for longer.

use belljar_protocol::{Result, approval::Approval};
use rusqlite::{OptionalExtension, Row};

use crate::{Store, json_column, to_json};

impl Store {
    pub fn put_approval(&self, approval: &Approval) -> Result<()> {
        self.with(|db| {
            let Approval { id, sandbox, requested_at, .. } = approval;
            let values = (id, sandbox, requested_at.as_millisecond(), to_json(approval)?);
            db.prepare_cached("INSERT OR REPLACE INTO approvals VALUES (?, ?, ?, ?)")?
                .execute(values)
                .map(drop)
        })
    }

    pub fn approval(&self, id: &str) -> Result<Option<Approval>> {
        self.with(|db| db.query_one("SELECT * FROM approvals WHERE id = ?", [id], read).optional())
    }

    /// Oldest first.
    pub fn approvals(&self, sandbox: Option<&str>) -> Result<Vec<Approval>> {
        let select = "SELECT * FROM approvals WHERE sandbox = coalesce(?, sandbox) ORDER BY requested_at, id";
        self.with(|db| db.prepare_cached(select)?.query_map([sandbox], read)?.collect())
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<Approval> {
    json_column(row, "approval")
}
