//! Reading events by what their headers say.

use std::ops::ControlFlow;

use belljar_protocol::Result;
use blake3::Hash;
use rusqlite::{Row, named_params};

use super::{Header, Link, head};
use crate::{Store, to_json};

pub(super) const COLUMNS: &str =
    "seq, time, sandbox, workspace, actor, action, kind, verdict, payload_hash, hash, json";

/// Every condition that is given must hold. An empty list is no condition.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub newest_first: bool,
    /// Start beyond this `seq`, in the direction of reading.
    pub after: Option<u64>,
    pub sandbox: Option<String>,
    /// The start of a sandbox's id.
    pub sandbox_prefix: Option<String>,
    /// Of the sandboxes that this peer has made.
    pub peer: Option<String>,
    /// A folder that is the workspace, or lies in it.
    pub folder: Option<String>,
    pub kinds: Vec<String>,
    /// Kinds to leave out, unless their verdict is `ask` or `deny`.
    pub quiet_kinds: Vec<String>,
    pub verdicts: Vec<String>,
    /// These actions' own events, and those that belong to them.
    pub actions: Vec<u64>,
    /// Milliseconds since 1970.
    pub since: Option<i64>,
    pub until: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct StoredEvent {
    pub link: Link,
    pub header: Header,
    pub payload_hash: Hash,
    /// `None` once retention has dropped it.
    pub payload: Option<String>,
}

impl Store {
    /// Visits the selected events in order. Returns the `seq` of the log's last event at the time.
    pub fn events(
        &self,
        selection: &Selection,
        mut visit: impl FnMut(StoredEvent) -> ControlFlow<()>,
    ) -> Result<u64> {
        let (beyond, order, start) =
            if selection.newest_first { ("<", "DESC", u64::MAX) } else { (">", "ASC", 0) };
        let query = format!(
            "SELECT {COLUMNS} FROM events LEFT JOIN payloads USING (seq)
             WHERE seq {beyond} :after
               AND (:sandbox IS NULL OR sandbox = :sandbox)
               AND (:prefix IS NULL OR instr(sandbox, :prefix) = 1)
               AND (:peer IS NULL OR EXISTS (SELECT 1 FROM tenancies
                    WHERE tenancies.sandbox = events.sandbox AND peer = :peer))
               AND (:folder IS NULL OR instr(:folder || '/', workspace || '/') = 1)
               AND (:kinds = '[]' OR kind IN (SELECT value FROM json_each(:kinds)))
               AND (kind NOT IN (SELECT value FROM json_each(:quiet)) OR verdict IN ('ask', 'deny'))
               AND (:verdicts = '[]' OR verdict IN (SELECT value FROM json_each(:verdicts)))
               AND (:actions = '[]' OR seq IN (SELECT value FROM json_each(:actions))
                    OR action IN (SELECT value FROM json_each(:actions)))
               AND (:since IS NULL OR time >= :since)
               AND (:until IS NULL OR time <= :until)
             ORDER BY seq {order}"
        );
        self.aside(|db| {
            let snapshot = db.transaction()?;
            let last = head(&snapshot)?.seq;
            let mut statement = snapshot.prepare_cached(&query)?;
            let mut rows = statement.query(named_params! {
                ":after": i64::try_from(selection.after.unwrap_or(start)).unwrap_or(i64::MAX),
                ":sandbox": selection.sandbox,
                ":prefix": selection.sandbox_prefix,
                ":peer": selection.peer,
                ":folder": selection.folder,
                ":kinds": to_json(&selection.kinds)?,
                ":quiet": to_json(&selection.quiet_kinds)?,
                ":verdicts": to_json(&selection.verdicts)?,
                ":actions": to_json(&selection.actions)?,
                ":since": selection.since,
                ":until": selection.until,
            })?;
            while let Some(row) = rows.next()?
                && visit(StoredEvent::read(row)?).is_continue()
            {}
            Ok(last)
        })
    }
}

impl StoredEvent {
    /// `row` has [`COLUMNS`].
    pub(super) fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            link: Link { seq: row.get(0)?, hash: Hash::from_bytes(row.get(9)?) },
            header: Header {
                time: row.get(1)?,
                sandbox: row.get(2)?,
                workspace: row.get(3)?,
                actor: row.get(4)?,
                action: row.get(5)?,
                kind: row.get(6)?,
                verdict: row.get(7)?,
            },
            payload_hash: Hash::from_bytes(row.get(8)?),
            payload: row.get(10)?,
        })
    }
}
