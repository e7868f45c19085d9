//! Requests for approval, while their sandbox exists. The log has them for longer.

use belljar_protocol::{Result, approval::Approval};
use rusqlite::{OptionalExtension, Row};

use crate::{Store, json_column, to_json};

/// Of a sandbox's requests, so many of the latest stay. So do those that wait or still grant.
const KEPT: u32 = 200;

impl Store {
    pub fn put_approval(&self, approval: &Approval) -> Result<()> {
        self.with(|db| {
            let Approval { id, sandbox, requested_at, .. } = approval;
            let values = (id, sandbox, requested_at.as_millisecond(), to_json(approval)?);
            db.prepare_cached("INSERT OR REPLACE INTO approvals VALUES (?, ?, ?, ?)")?
                .execute(values)?;
            db.prepare_cached(
                "DELETE FROM approvals
                 WHERE id IN (SELECT id FROM approvals WHERE sandbox = ?
                              ORDER BY requested_at DESC LIMIT -1 OFFSET ?)
                 AND approval ->> 'state' != 'pending'
                 AND approval ->> '$.answer.choice' IS NOT 'sandbox'",
            )?
            .execute((sandbox, KEPT))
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
