//! Reading the log. Whatever leaves here is redacted.

use std::ops::ControlFlow;

use belljar_protocol::{
    Error, Result,
    event::{Detail, Event},
};
use belljar_store::{Link, Selection, StoredEvent, Verification};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;

use super::{Log, redact};
use crate::Manager;

/// A page ends early once its events take this much.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct EventQuery {
    pub selection: Selection,
    /// Must occur in the event, in any case. Redacted values never match.
    pub text: Option<String>,
    pub limit: usize,
}

pub struct EventPage {
    pub events: Vec<Event>,
    /// Where the next page starts. After the last page, that is where new events will.
    pub next: u64,
    pub is_last: bool,
}

impl Manager {
    /// Blocks.
    pub fn events(&self, query: &EventQuery) -> Result<EventPage> {
        self.0.log.write_queued();
        self.0.log.page(query)
    }

    /// Changes when any process has added events.
    pub fn watch_log(&self) -> Result<watch::Receiver<()>> {
        let watching = self.0.log.head.watch();
        watching.map_err(|error| Error::unavailable(format_args!("cannot follow the log: {error}")))
    }

    /// Checks the whole log, and that it still leads through `anchors`. Blocks.
    pub fn verify_log(&self, anchors: &[Link]) -> Result<Verification> {
        let head = &self.0.log.head;
        let file = head.path.display().to_string();
        let noted = head.read().map_err(|error| Error::unavailable(format!("{file}: {error}")))?;
        let given = anchors.iter().map(|anchor| (*anchor, "the anchor"));
        let all: Vec<_> = given.chain(noted.map(|link| (link, file.as_str()))).collect();
        let mut found = self.store().verify(&all)?;
        for anchor in anchors.iter().filter(|anchor| anchor.seq < found.base) {
            found.faults.push(format!(
                "the anchor cannot be checked: retention has removed event {}",
                anchor.seq
            ));
        }
        Ok(found)
    }
}

impl Log {
    pub(super) fn page(&self, query: &EventQuery) -> Result<EventPage> {
        let text = query.text.as_deref().map(str::to_lowercase);
        let (mut events, mut bytes, mut is_last) = (Vec::new(), 0, true);
        let head = self.store.events(&query.selection, |stored| {
            let size = stored.payload.as_ref().map_or(0, String::len);
            let Some(event) = present(stored, text.as_deref()) else {
                return ControlFlow::Continue(());
            };
            if events.len() >= query.limit || bytes >= PAGE_BYTES {
                is_last = false;
                return ControlFlow::Break(());
            }
            bytes += size;
            events.push(event);
            ControlFlow::Continue(())
        })?;
        let next = events.last().filter(|_| !is_last).map_or(head, |last: &Event| last.seq);
        Ok(EventPage { events, next, is_last })
    }
}

/// `None` if it lacks `text`.
fn present(stored: StoredEvent, text: Option<&str>) -> Option<Event> {
    let StoredEvent { link, header, payload, .. } = stored;
    let detail = match payload {
        None if text.is_some() => return None,
        None => Detail::Dropped { was: header.kind, verdict: header.verdict },
        Some(payload) => {
            let mut value = serde_json::from_str(&payload).unwrap_or_default();
            // The first look only saves time.
            mentions(&mut value, text).then(|| redact::in_value(&mut value))?;
            mentions(&mut value, text).then_some(())?;
            serde_json::from_value(value).unwrap_or_else(|_| Detail::Notice {
                text: format!("this {} event is unreadable; verify the log", header.kind),
            })
        }
    };
    Some(Event {
        seq: link.seq,
        time: Timestamp::from_millisecond(header.time).unwrap_or_default(),
        sandbox: header.sandbox,
        workspace: header.workspace.map(Into::into),
        actor: header.actor,
        action: header.action,
        detail,
    })
}

fn mentions(value: &mut Value, wanted: Option<&str>) -> bool {
    let Some(wanted) = wanted else { return true };
    // Joined, so that a phrase is found across a program's arguments.
    let mut all = String::new();
    redact::each_text(value, &mut |text| all.extend([text, " "]));
    all.to_lowercase().contains(wanted)
}
