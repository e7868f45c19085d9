//! The log: events whose headers form a hash chain, and their payloads, which are kept apart.

use belljar_protocol::Result;
use blake3::{Hash, Hasher};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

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
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let head = append(&transaction, events)?;
            transaction.commit()?;
            Ok(head)
        })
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
