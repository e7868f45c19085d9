//! Takes in another machine's events and state. One transaction appends the events and moves that
//! machine's cursor, so each arrives once and in order, however many processes fetch them.
//!
//! Nothing here touches a sandbox, conversation or request that is not that machine's.

use std::{collections::HashSet, path::PathBuf};

use belljar_protocol::{
    Result,
    approval::Approval,
    conversation::Conversation,
    event::Event,
    sandbox::{SandboxInfo, SandboxSpec},
};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use serde::{Deserialize, Serialize};

use super::{Link, NewEvent, append, cursor, head, set_cursor};
use crate::{ConversationRecord, MachineRecord, Role, Store, to_json};

/// What a machine tells its peer: some events, and then how things stood.
#[derive(Serialize, Deserialize)]
pub struct News {
    pub events: Vec<Event>,
    /// Where in its log these end.
    pub next: u64,
    pub is_last: bool,
    /// When the rest was read, in microseconds by its own clock.
    pub taken: u64,
    pub sandboxes: Vec<SandboxInfo>,
    pub conversations: Vec<Conversation>,
    /// `None` if none has changed.
    pub approvals: Option<Vec<Approval>>,
}

/// Gives the `seq` here of an event, for its `seq` there.
pub type Renumber<'a> = &'a dyn Fn(u64) -> Option<u64>;

impl Store {
    /// Returns the last link, if any event was new.
    pub fn mirror(
        &self,
        machine: &MachineRecord,
        news: News,
        convert: impl Fn(Event, Renumber<'_>) -> NewEvent,
    ) -> Result<Option<Link>> {
        self.with(|db| {
            let step = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let (mut reached, mut last) = (cursor(&step, &machine.cursor())?, None);
            // Another process has taken in later news.
            let clock = machine.cursor() + " clock";
            if (news.next, news.taken) < (reached, cursor(&step, &clock)?) {
                return Ok(None);
            }
            set_cursor(&step, &clock, news.taken)?;
            replace_state(&step, machine, &news.sandboxes, &news.conversations)?;
            let renumber = |far| local_seq(&step, &machine.name, far).ok().flatten();
            for event in news.events {
                if event.seq <= reached {
                    continue;
                }
                reached = event.seq;
                let Some(workspace) = claim(&step, &machine.name, &event.sandbox)? else {
                    continue;
                };
                let link = append(&step, &[convert(Event { workspace, ..event }, &renumber)])?;
                step.prepare_cached("INSERT OR REPLACE INTO far_events VALUES (?, ?, ?)")?
                    .execute((link.seq, &machine.name, reached))?;
                last = Some(link);
            }
            if let Some(approvals) = news.approvals {
                replace_approvals(&step, &machine.name, approvals, &renumber)?;
            }
            set_cursor(&step, &machine.cursor(), reached.max(news.next))?;
            step.commit().map(|()| last)
        })
    }

    pub fn local_seq(&self, machine: &str, far: u64) -> Result<Option<u64>> {
        self.with(|db| local_seq(db, machine, far))
    }

    /// The `seq` there of its latest event at or before `local`, or 0.
    pub fn far_seq(&self, machine: &str, local: u64) -> Result<u64> {
        let find =
            "SELECT coalesce(max(far_seq), 0) FROM far_events WHERE machine = ? AND seq <= ?";
        let local = i64::try_from(local).unwrap_or(i64::MAX);
        self.with(|db| db.query_one(find, (machine, local), |row| row.get(0)))
    }
}

fn local_seq(db: &Connection, machine: &str, far: u64) -> rusqlite::Result<Option<u64>> {
    db.prepare_cached("SELECT seq FROM far_events WHERE machine = ? AND far_seq = ?")?
        .query_one((machine, far), |row| row.get(0))
        .optional()
}

/// Ids end up in paths and host names.
fn is_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// Makes `id` the machine's unless it is in other use. If it is then the machine's, returns the
/// folder that was uploaded to it, if any.
fn claim(db: &Connection, machine: &str, id: &str) -> rusqlite::Result<Option<Option<PathBuf>>> {
    if is_id(id) {
        db.prepare_cached(
            "INSERT OR IGNORE INTO far_sandboxes SELECT ?1, ?2, NULL, 'null'
             WHERE NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = ?1)",
        )?
        .execute([id, machine])?;
    }
    db.prepare_cached("SELECT upload FROM far_sandboxes WHERE id = ? AND machine = ?")?
        .query_one([id, machine], |row| Ok(row.get::<_, Option<String>>(0)?.map(PathBuf::from)))
        .optional()
}

const ITS_SANDBOXES: &str = "(SELECT id FROM far_sandboxes WHERE machine = ?1)";

pub(crate) fn replace_state(
    db: &Connection,
    MachineRecord { name: machine, .. }: &MachineRecord,
    sandboxes: &[SandboxInfo],
    conversations: &[Conversation],
) -> rusqlite::Result<()> {
    for info in sandboxes {
        let Some(upload) = claim(db, machine, &info.id)? else { continue };
        let info = SandboxInfo { upload: upload.clone(), ..info.clone() };
        db.prepare_cached("UPDATE far_sandboxes SET info = ?2 WHERE id = ?1 AND info IS NOT ?2")?
            .execute((&info.id, to_json(&info)?))?;
        // A record of the usual kind, for lists, keys and requests to hang on.
        let SandboxInfo { id, runtime, labels, disable, created_at, .. } = info;
        let runtime = Some(runtime);
        let spec = SandboxSpec { runtime, upload, labels, disable, ..SandboxSpec::default() };
        db.prepare_cached("INSERT OR IGNORE INTO sandboxes VALUES (?, ?, ?, ?, NULL)")?.execute(
            (id, to_json(&Role::Lasting)?, to_json(&spec)?, created_at.as_millisecond()),
        )?;
    }
    let kept = to_json(&sandboxes.iter().map(|it| &it.id).collect::<HashSet<_>>())?;
    let gone = "machine = ?1 AND info != 'null' AND id NOT IN (SELECT value FROM json_each(?2))";
    for statement in [
        format!("DELETE FROM sandboxes WHERE id IN (SELECT id FROM far_sandboxes WHERE {gone})"),
        format!("UPDATE far_sandboxes SET info = 'null' WHERE {gone}"),
    ] {
        db.prepare_cached(&statement)?.execute([machine, &kept])?;
    }

    let (after, is_its) =
        (head(db)?.seq, format!("record ->> '$.info.sandbox' IN {ITS_SANDBOXES}"));
    for info in conversations.iter().filter(|it| is_id(&it.id)) {
        if claim(db, machine, &info.sandbox)?.is_some() {
            let record = ConversationRecord { info: info.clone(), after, run: None };
            db.prepare_cached(&format!(
                "INSERT INTO conversations (id, record) VALUES (?2, ?3) ON CONFLICT DO UPDATE
                 SET record = json_set(record, '$.info', ?3 -> 'info')
                 WHERE {is_its} AND record -> 'info' != ?3 -> 'info'"
            ))?
            .execute([machine, &info.id, &to_json(&record)?])?;
        }
    }
    let kept = to_json(&conversations.iter().map(|it| &it.id).collect::<Vec<_>>())?;
    db.prepare_cached(&format!(
        "DELETE FROM conversations WHERE id NOT IN (SELECT value FROM json_each(?2)) AND {is_its}"
    ))?
    .execute([machine, &kept])
    .map(drop)
}

fn replace_approvals(
    db: &Connection,
    machine: &str,
    approvals: Vec<Approval>,
    renumber: Renumber<'_>,
) -> rusqlite::Result<()> {
    db.execute(&format!("DELETE FROM approvals WHERE sandbox IN {ITS_SANDBOXES}"), [machine])?;
    let mut add = db.prepare_cached(
        "INSERT OR IGNORE INTO approvals SELECT ?2, id, ?4, ?5 FROM far_sandboxes
         WHERE machine = ?1 AND id = ?3 AND info != 'null'",
    )?;
    for approval in approvals {
        let approval = Approval { action: approval.action.and_then(renumber), ..approval };
        let Approval { id, sandbox, requested_at, .. } = &approval;
        if id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            add.execute((
                machine,
                id,
                sandbox,
                requested_at.as_millisecond(),
                to_json(&approval)?,
            ))?;
        }
    }
    Ok(())
}
