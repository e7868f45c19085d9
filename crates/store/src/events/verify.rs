//! Recomputes the chain.

use belljar_protocol::Result;
use blake3::Hasher;

use super::{Link, StoredEvent, read::COLUMNS, retention::Horizon};
use crate::Store;

const MAX_FAULTS: usize = 20;

#[derive(Debug)]
pub struct Verification {
    pub head: Link,
    pub events: u64,
    /// How many of `events` retention has left without content.
    pub without_content: u64,
    /// Retention has removed the chain before this `seq`.
    pub base: u64,
    /// The first few things that are wrong.
    pub faults: Vec<String>,
}

impl Verification {
    fn fault(&mut self, fault: String) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(fault);
        }
    }
}

impl Store {
    /// `anchors` are heads that were noted earlier, each with where from. The chain must still
    /// lead through those that are not older than its base.
    pub fn verify(&self, anchors: &[(Link, &str)]) -> Result<Verification> {
        self.aside(|db| {
            let snapshot = db.transaction()?;
            let Horizon { contents_through, base, spared, .. } = Horizon::read(&snapshot)?;
            let mut found = Verification {
                head: base,
                events: 0,
                without_content: 0,
                base: base.seq,
                faults: Vec::new(),
            };
            let mut left = Hasher::new();
            let mut statement = snapshot.prepare(&format!(
                "SELECT {COLUMNS} FROM events LEFT JOIN payloads USING (seq) ORDER BY seq"
            ))?;
            let mut rows = statement.query([])?;
            check_anchors(&mut found, anchors);
            while let Some(row) = rows.next()? {
                let Ok(event) = StoredEvent::read(row) else {
                    found.fault(format!("event {} is malformed", row.get::<_, i64>(0)?));
                    continue;
                };
                let seq = event.link.seq;
                found.events += 1;
                match &event.payload {
                    Some(payload) if blake3::hash(payload.as_bytes()) != event.payload_hash => {
                        found.fault(format!("the content of event {seq} was changed"));
                    }
                    Some(_) => {}
                    None if seq <= contents_through => found.without_content += 1,
                    None => found.fault(format!("the content of event {seq} was removed")),
                }
                if seq <= base.seq || (seq <= contents_through && event.payload.is_some()) {
                    event.header.feed(seq, &event.payload_hash, &mut left);
                }
                if seq > base.seq {
                    follow(&mut found, &event);
                    check_anchors(&mut found, anchors);
                } else if event.payload.is_none() {
                    found.fault(format!("the content of event {seq} was removed"));
                }
            }
            if left.finalize() != spared {
                found.fault("events that retention spared were changed or removed".into());
            }
            for (anchor, source) in anchors {
                if anchor.seq > found.head.seq {
                    found.fault(format!(
                        "the log was cut: it ends at event {}, but {source} names event {}",
                        found.head.seq, anchor.seq
                    ));
                }
            }
            Ok(found)
        })
    }
}

/// Goes on from the stored hash even after a fault, so that each is reported once.
fn follow(found: &mut Verification, event: &StoredEvent) {
    let expected = found.head.next(&event.header, &event.payload_hash);
    let seq = event.link.seq;
    if seq == expected.seq + 1 {
        found.fault(format!("event {} was removed", expected.seq));
    } else if seq != expected.seq {
        found.fault(format!("events {} to {} were removed", expected.seq, seq - 1));
    } else if event.link != expected {
        found.fault(format!("event {seq} was changed or moved"));
    }
    found.head = event.link;
}

fn check_anchors(found: &mut Verification, anchors: &[(Link, &str)]) {
    for (anchor, source) in anchors {
        if anchor.seq == found.head.seq && *anchor != found.head {
            found.fault(format!(
                "the log was cut or rewritten: event {} is not the one that {source} names",
                anchor.seq
            ));
        }
    }
}
