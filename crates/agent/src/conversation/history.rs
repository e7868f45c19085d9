//! A conversation's entries in the log, and where they leave it.

use std::ops::ControlFlow;

use belljar_protocol::{
    Result,
    conversation::{Entry, Usage},
    event::Detail,
};
use belljar_store::{ConversationRecord, Selection, Store};

#[derive(Default)]
pub struct History {
    /// What an agent needs in order to go on. A message stands where it was heard.
    pub entries: Vec<Entry>,
    pub unheard: Vec<String>,
    /// Those that have no outcome yet.
    pub open_calls: Vec<String>,
    /// What the turn has spent, if one has begun and not ended.
    pub turn: Option<Usage>,
}

impl History {
    pub fn add(&mut self, entry: Entry) {
        match &entry {
            Entry::Message { text } => return self.unheard.push(text.clone()),
            Entry::Heard => {
                let heard = self.unheard.drain(..).map(|text| Entry::Message { text });
                return self.entries.extend(heard);
            }
            Entry::TurnStarted { .. } => return self.turn = Some(Usage::default()),
            Entry::TurnEnded { .. } => return self.turn = None,
            Entry::Usage(usage) => return self.turn.iter_mut().for_each(|spent| *spent += *usage),
            Entry::Rewound { .. } | Entry::Forked { .. } => {
                self.unheard.clear();
                return self.turn = None;
            }
            Entry::Notice { .. } | Entry::Plan { .. } => return,
            Entry::Condensed { kept, .. } => {
                self.entries.drain(..self.entries.len().saturating_sub(*kept));
                return self.entries.insert(0, entry);
            }
            Entry::Call { call, .. } => self.open_calls.push(call.clone()),
            Entry::Outcome { call, .. } => self.open_calls.retain(|open| open != call),
            Entry::Step { .. }
            | Entry::Thought { .. }
            | Entry::Reply { .. }
            | Entry::Nudge { .. } => {}
        }
        self.entries.push(entry);
    }
}

impl FromIterator<Entry> for History {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut history = Self::default();
        entries.into_iter().for_each(|entry| history.add(entry));
        history
    }
}

/// The entries that were not rewound, each with its `seq`. Unlike the log's views, they are not
/// redacted: a model must get back the file that it read. Blocks.
pub fn read(store: &Store, record: &ConversationRecord) -> Result<Vec<(u64, Entry)>> {
    let selection = Selection {
        after: Some(record.after),
        sandbox: Some(record.info.sandbox.clone()),
        kinds: vec!["conversation".into()],
        ..Selection::default()
    };
    let mut entries: Vec<(u64, Entry)> = Vec::new();
    store.events(&selection, |stored| {
        let detail = stored.payload.and_then(|payload| serde_json::from_str(&payload).ok());
        if let Some(Detail::Conversation { conversation, entry }) = detail
            && conversation == record.info.id
        {
            if let Entry::Rewound { to } = entry {
                entries.retain(|(seq, _)| *seq < to);
            }
            entries.push((stored.link.seq, entry));
        }
        ControlFlow::Continue(())
    })?;
    Ok(entries)
}

/// The latest place at or before `seq` where the conversation can be cut: before a message that came
/// between turns, or with `at_steps` before a step. Entries that a fork copied are out of reach.
pub fn cut(entries: &[(u64, Entry)], seq: u64, at_steps: bool) -> Option<usize> {
    let (mut found, mut in_turn) = (None, false);
    for (index, (at, entry)) in entries.iter().enumerate() {
        match entry {
            Entry::Forked { .. } => (found, in_turn) = (None, false),
            _ if *at > seq => {}
            Entry::TurnStarted { .. } => in_turn = true,
            Entry::TurnEnded { .. } | Entry::Rewound { .. } => in_turn = false,
            Entry::Message { .. } if in_turn => {}
            Entry::Message { .. } => found = Some(index),
            Entry::Step { .. } if at_steps => found = Some(index),
            _ => {}
        }
    }
    found
}
