//! The log: events whose headers form a hash chain, and their payloads, which are kept apart.

pub(crate) mod mirror;
mod read;
mod retention;
#[cfg(test)]
mod tests;
mod verify;

use std::{fmt, str::FromStr};

use belljar_protocol::Result;
use blake3::{Hash, Hasher};
use rusqlite::{Connection, OptionalExtension};

pub use self::{
    mirror::{News, Renumber},
    read::{Selection, StoredEvent},
    retention::Limits,
    verify::Verification,
};
use crate::Store;

/// What the chain covers of an event, besides its number and its payload's hash.
#[derive(Debug, Clone)]
pub struct Header {
    /// Milliseconds since 1970.
    pub time: i64,
    pub sandbox: String,
    pub workspace: Option<String>,
    pub actor: String,
    pub action: Option<u64>,
    pub kind: String,
    pub verdict: Option<String>,
}

#[derive(Debug, Clone)]
pub struct NewEvent {
    pub header: Header,
    pub payload: String,
}

/// An event's place in the chain. Its hash covers all events up to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Link {
    pub seq: u64,
    pub hash: Hash,
}

impl Link {
    const START: Self = Self { seq: 0, hash: Hash::from_bytes([0; 32]) };

    fn next(self, header: &Header, payload_hash: &Hash) -> Self {
        let seq = self.seq + 1;
        let mut hasher = Hasher::new();
        hasher.update(self.hash.as_bytes());
        header.feed(seq, payload_hash, &mut hasher);
        Self { seq, hash: hasher.finalize() }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash)
    }
}

impl FromStr for Link {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(seq, hash): (&str, &str)| {
            Some(Self { seq: seq.parse().ok()?, hash: hash.parse().ok()? })
        };
        text.trim()
            .split_once(':')
            .and_then(parse)
            .ok_or("expected SEQ:HASH, as --verify prints it")
    }
}

impl Header {
    fn feed(&self, seq: u64, payload_hash: &Hash, hasher: &mut Hasher) {
        let Self { time, sandbox, workspace, actor, action, kind, verdict } = self;
        let fields = (seq, time, sandbox, workspace, actor, action, kind, verdict);
        hasher.update(&serde_json::to_vec(&fields).expect("numbers and strings serialize"));
        hasher.update(payload_hash.as_bytes());
    }
}

impl Store {
    /// Adds all of `events` or none, and returns the last one's link. They outlast this process,
    /// but not yet a power cut.
    pub fn append(&self, events: &[NewEvent]) -> Result<Link> {
        self.with(|db| {
            // A `Transaction` would parse these for each event.
            let run = |statement| db.prepare_cached(statement)?.execute([]);
            run("BEGIN IMMEDIATE")?;
            let head = append(db, events).and_then(|head| run("COMMIT").map(|_| head));
            head.inspect_err(|_| drop(run("ROLLBACK")))
        })
    }

    /// Whether the chain still leads through `link`, as far as retention lets one tell.
    pub fn has_link(&self, link: Link) -> Result<bool> {
        self.with(|db| {
            let mut find = db.prepare_cached("SELECT hash FROM events WHERE seq = ?")?;
            match find.query_one([link.seq], |row| row.get::<_, [u8; 32]>(0)).optional()? {
                Some(hash) => Ok(link.hash == hash),
                None => Ok(link.seq <= retention::Horizon::read(db)?.base.seq),
            }
        })
    }

    /// How far a reader of the log has come. It starts at 0.
    pub fn cursor(&self, name: &str) -> Result<u64> {
        self.with(|db| cursor(db, name))
    }

    pub fn set_cursor(&self, name: &str, seq: u64) -> Result<()> {
        self.with(|db| set_cursor(db, name, seq))
    }

    pub fn last_seq(&self) -> Result<u64> {
        self.with(|db| Ok(head(db)?.seq))
    }
}

fn append(db: &Connection, events: &[NewEvent]) -> rusqlite::Result<Link> {
    let mut link = head(db)?;
    let mut add_header =
        db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let mut add_payload = db.prepare_cached("INSERT OR REPLACE INTO payloads VALUES (?, ?)")?;
    for NewEvent { header, payload } in events {
        let payload_hash = blake3::hash(payload.as_bytes());
        link = link.next(header, &payload_hash);
        add_header.execute((
            link.seq,
            header.time,
            &header.sandbox,
            &header.workspace,
            &header.actor,
            header.action,
            &header.kind,
            &header.verdict,
            payload_hash.as_bytes(),
            link.hash.as_bytes(),
        ))?;
        add_payload.execute((link.seq, payload))?;
    }
    Ok(link)
}

fn head(db: &Connection) -> rusqlite::Result<Link> {
    let last = db
        .prepare_cached("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1")?
        .query_one([], |row| Ok(Link { seq: row.get(0)?, hash: Hash::from_bytes(row.get(1)?) }));
    Ok(last.optional()?.unwrap_or(Link::START))
}

fn cursor(db: &Connection, name: &str) -> rusqlite::Result<u64> {
    let mut find = db.prepare_cached("SELECT seq FROM cursors WHERE name = ?")?;
    Ok(find.query_one([name], |row| row.get(0)).optional()?.unwrap_or(0))
}

fn set_cursor(db: &Connection, name: &str, seq: u64) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO cursors VALUES (?, ?)")?
        .execute((name, seq))
        .map(drop)
}
