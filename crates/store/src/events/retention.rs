//! Bounds the log. Old events lose their payload first and their header later, unless a pin
//! spares them. Each step is itself an event, which says what is gone, so a removal that no such
//! event explains fails verification.

use std::time::Duration;

use belljar_protocol::{
    Result,
    event::{Detail, Retention},
};
use blake3::{Hash, Hasher};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::{Header, Link, NewEvent, StoredEvent, append, cursor, head, read::COLUMNS, set_cursor};
use crate::{Store, to_json};

/// The start of the holders' names that [`Store::pin_effect`] makes.
const EFFECT: &str = "effect ";
const MAX_EFFECTS: u64 = 1000;
const CURSOR: &str = "retention";
/// One step holds the write lock for a few milliseconds.
const STEP_EVENTS: usize = 2000;
const STEP_BYTES: u64 = 4 << 20;
/// The latest events stay even if spared ones fill the log.
const RECENT: u64 = 20;
/// Headers without payloads get a quarter of the room, at about this many bytes each.
const HEADER_BYTES: u64 = 200;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub bytes: Option<u64>,
    pub age: Option<Duration>,
}

/// What the latest retention event says.
#[derive(Clone, Copy)]
pub(super) struct Horizon {
    /// The `seq` of that event.
    event: u64,
    pub contents_through: u64,
    pub base: Link,
    pub spared: Hash,
}

impl Horizon {
    /// If that event is missing or unreadable, nothing counts as dropped.
    pub fn read(db: &Connection) -> rusqlite::Result<Self> {
        let event = cursor(db, CURSOR)?;
        let mut find = db.prepare_cached("SELECT json FROM payloads WHERE seq = ?")?;
        let payload: Option<String> = find.query_one([event], |row| row.get(0)).optional()?;
        let stated = payload.and_then(|payload| {
            let Retention { contents_through, base, spared } =
                serde_json::from_str(&payload).ok()?;
            Some(Self {
                event,
                contents_through,
                base: base.parse().ok()?,
                spared: spared.parse().ok()?,
            })
        });
        let spared = Hasher::new().finalize();
        Ok(stated.unwrap_or(Self { event, contents_through: 0, base: Link::START, spared }))
    }
}

impl Store {
    /// Spares a sandbox's events from `first` to `last`, or without end, until `holder` is
    /// released. Pinning again under the same name moves the pin.
    pub fn pin(&self, holder: &str, sandbox: &str, first: u64, last: Option<u64>) -> Result<()> {
        let values = (holder, sandbox, first, last);
        self.with(|db| db.execute("INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?)", values))
            .map(drop)
    }

    pub fn unpin(&self, holder: &str) -> Result<()> {
        self.with(|db| db.execute("DELETE FROM pins WHERE holder = ?", [holder])).map(drop)
    }

    /// Spares the latest event with each `effect` of a sandbox's, up to a bound on their number.
    pub fn pin_effect(&self, sandbox: &str, effect: &str, seq: u64) -> Result<()> {
        let values = (format!("{EFFECT}{sandbox} {effect}"), sandbox, seq, MAX_EFFECTS);
        self.with(|db| {
            db.prepare_cached(
                "INSERT OR REPLACE INTO pins SELECT ?1, ?2, ?3, ?3
                 WHERE EXISTS (SELECT 1 FROM pins WHERE holder = ?1)
                    OR (SELECT count(*) FROM pins WHERE sandbox = ?2) < ?4",
            )?
            .execute(values)
            .map(drop)
        })
    }

    /// The deleted sandboxes whose effects are still spared.
    pub fn gone_with_effects(&self) -> Result<Vec<String>> {
        self.with(|db| {
            db.prepare(
                "SELECT DISTINCT sandbox FROM pins
                 WHERE holder GLOB ? || '*' AND sandbox NOT IN (SELECT id FROM sandboxes)",
            )?
            .query_map([EFFECT], |row| row.get(0))?
            .collect()
        })
    }

    pub fn unpin_effects(&self, sandbox: &str) -> Result<()> {
        let remove = "DELETE FROM pins WHERE sandbox = ? AND holder GLOB ? || '*'";
        self.with(|db| db.execute(remove, [sandbox, EFFECT])).map(drop)
    }

    /// Cheap. Age has a tenth of slack, so that not every call finds one more event to drop.
    pub fn exceeds(&self, limits: Limits) -> Result<bool> {
        self.with(|db| {
            let oldest: Option<i64> = db
                .prepare_cached("SELECT time FROM events WHERE seq > ? AND kind != 'retention' ORDER BY seq LIMIT 1")?
                .query_one([Horizon::read(db)?.contents_through], |row| row.get(0))
                .optional()?;
            let old = oldest.is_some_and(|time| time < cutoff(limits.age.map(|age| age * 11 / 10)));
            Ok(old || used(db)? > limits.bytes.unwrap_or(u64::MAX))
        })
    }

    /// About how many bytes of payloads are past the limits.
    pub fn excess(&self, limits: Limits) -> Result<u64> {
        self.aside(|db| Ok(reach(db, Horizon::read(db)?, limits, usize::MAX, u64::MAX)?.1))
    }

    /// Takes one step towards the limits. Returns whether it found anything to drop.
    pub fn trim(&self, limits: Limits) -> Result<bool> {
        self.aside(|db| {
            let snapshot = db.transaction()?;
            let before = Horizon::read(&snapshot)?;
            let Some((after, doomed)) = plan(&snapshot, before, limits)? else { return Ok(false) };
            drop(snapshot);

            let step = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if cursor(&step, CURSOR)? != before.event {
                // Another process took the step.
                return Ok(true);
            }
            step.execute(
                "DELETE FROM payloads WHERE seq IN (SELECT value FROM json_each(?))",
                [to_json(&doomed)?],
            )?;
            set_cursor(&step, CURSOR, append(&step, &[announcement(after)?])?.seq)?;
            step.execute(
                "DELETE FROM events WHERE seq <= ? AND seq NOT IN (SELECT seq FROM payloads)",
                [after.base.seq],
            )?;
            step.commit()?;
            Ok(true)
        })
    }

    /// Gives the room that dropped events took back to the file system, and returns how much.
    pub fn shrink(&self) -> Result<u64> {
        let size = || self.path.metadata().map_or(0, |file| file.len()) + self.journal_size();
        let before = size();
        self.aside(|db| {
            // In parts, so that writers get their turns.
            while db.prepare("PRAGMA incremental_vacuum(1000)")?.query_map([], |_| Ok(()))?.count()
                == 1000
            {}
            Ok(())
        })?;
        self.checkpoint()?;
        Ok(before.saturating_sub(size()))
    }
}

fn cutoff(age: Option<Duration>) -> i64 {
    let cutoff = age.and_then(|age| Timestamp::now().checked_sub(age).ok());
    cutoff.map_or(i64::MIN, Timestamp::as_millisecond)
}

fn used(db: &Connection) -> rusqlite::Result<u64> {
    let count = |name| db.pragma_query_value(None, name, |row| row.get::<_, u64>(0));
    Ok((count("page_count")? - count("freelist_count")?) * count("page_size")?)
}

/// Up to which `seq` payloads are to go, and their size. It aims a tenth below the size limit.
fn reach(
    db: &Connection,
    horizon: Horizon,
    limits: Limits,
    most_events: usize,
    most_bytes: u64,
) -> rusqlite::Result<(u64, u64)> {
    let (used, limit) = (used(db)?, limits.bytes.unwrap_or(u64::MAX));
    // Close to the aim is enough, or each step would only make room for its own announcement.
    let excess = if used > limit / 20 * 19 { used - limit / 10 * 9 } else { 0 };
    let (cutoff, recent) = (cutoff(limits.age), head(db)?.seq.saturating_sub(RECENT));
    let mut statement = db.prepare(
        "SELECT seq, time, coalesce(octet_length(json), 0) FROM events LEFT JOIN payloads USING (seq)
         WHERE seq > ? AND kind != 'retention' ORDER BY seq",
    )?;
    let rows = statement.query_map([horizon.contents_through], |row| row.try_into())?;
    let (mut through, mut bytes) = (horizon.contents_through, 0);
    for row in rows.take(most_events) {
        let (seq, time, size): (u64, i64, u64) = row?;
        if bytes >= most_bytes || !(time < cutoff || (bytes < excess && seq <= recent)) {
            break;
        }
        // For each payload that goes, an older header may go too.
        (through, bytes) = (seq, bytes + size + HEADER_BYTES);
    }
    Ok((through, bytes))
}

/// The horizon after the next step, and the payloads that go in it.
fn plan(
    db: &Connection,
    before: Horizon,
    limits: Limits,
) -> rusqlite::Result<Option<(Horizon, Vec<u64>)>> {
    let (contents_through, _) = reach(db, before, limits, STEP_EVENTS, STEP_BYTES)?;
    let mut statement = db.prepare(&format!(
        "SELECT {}, EXISTS (SELECT 1 FROM pins WHERE pins.sandbox = events.sandbox
                            AND seq >= first AND seq <= coalesce(last, seq))
         FROM payloads CROSS JOIN events USING (seq) WHERE seq <= ? ORDER BY seq",
        COLUMNS.replace("json", "NULL")
    ))?;
    let mut rows = statement.query([contents_through])?;
    let (mut were_spared, mut spared, mut doomed) = (Hasher::new(), Hasher::new(), Vec::new());
    while let Some(row) = rows.next()? {
        let StoredEvent { link, header, payload_hash, .. } = StoredEvent::read(row)?;
        if link.seq <= before.contents_through {
            header.feed(link.seq, &payload_hash, &mut were_spared);
        }
        if row.get(11)? {
            header.feed(link.seq, &payload_hash, &mut spared);
        } else {
            doomed.push(link.seq);
        }
    }

    let bare_headers = limits.bytes.map_or(u64::MAX, |bytes| bytes / 4 / HEADER_BYTES);
    let wanted = contents_through.saturating_sub(bare_headers);
    let seq = wanted.min(before.base.seq + 2 * STEP_EVENTS as u64);
    let base = db
        .query_one("SELECT hash FROM events WHERE seq = ?", [seq], |row| row.get(0))
        .optional()?
        .filter(|_| seq > before.base.seq)
        .map_or(before.base, |hash| Link { seq, hash: Hash::from_bytes(hash) });
    // Vouching anew for spared events that were tampered with would hide that.
    let intact = were_spared.finalize() == before.spared;
    let spared = if intact { spared.finalize() } else { Hash::from_bytes([0; 32]) };
    let moves =
        contents_through > before.contents_through || base != before.base || !doomed.is_empty();
    Ok(moves.then_some((Horizon { contents_through, base, spared, ..before }, doomed)))
}

fn announcement(horizon: Horizon) -> rusqlite::Result<NewEvent> {
    let detail = Detail::Retention(Retention {
        contents_through: horizon.contents_through,
        base: horizon.base.to_string(),
        spared: horizon.spared.to_string(),
    });
    let header = Header {
        time: Timestamp::now().as_millisecond(),
        sandbox: String::new(),
        workspace: None,
        actor: "belljar".into(),
        action: None,
        kind: detail.kind().into(),
        verdict: None,
    };
    Ok(NewEvent { header, payload: to_json(&detail)? })
}
