//! What a workspace's journal says, and which of its records a caller means.

use std::collections::HashSet;

use belljar_protocol::{
    Error, Result,
    checkpoint::{Cause, Checkpoint, Counts, Selection},
    tracker::{ByteBuf, Moment},
};
use belljar_store::content::{self, Tree};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::renames::Rename;
use crate::audit::redacted;

const SHOWN_TITLE: usize = 200;

pub type History = content::History<Entry>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Record(Box<Record>),
    /// This folder got its cache tag while it was covered.
    TaggedLate(ByteBuf),
    /// What the latest sandbox was asked to leave out.
    Excluded(Vec<String>),
    /// The store's size after it was last collected.
    Collected(u64),
    /// In a draft's history.
    Applied(super::draft::Application),
}

/// A checkpoint. Its changes are those from `before` to `tree`: where sandboxes share a folder, the
/// record before it can be another's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: u64,
    pub time: Timestamp,
    pub before: Tree,
    pub tree: Tree,
    /// The latest tree before it in which the git guard took everything for the user's.
    pub vetted: Tree,
    pub counts: Counts,
    pub sandbox: String,
    pub origin: Origin,
}

/// What the records of one step have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub cause: Cause,
    /// The id of the first of them.
    pub step: Option<u64>,
    pub title: String,
    pub began: Moment,
    pub action: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The records that it took back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undid: Vec<u64>,
    /// Those that it took back only for some paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undid_in_part: Vec<u64>,
    /// What is left out under its old name or its new one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renamed: Vec<Rename>,
}

impl Origin {
    pub fn new(cause: Cause, title: &str) -> Self {
        let nanoseconds = Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX);
        let began = Moment { nanoseconds, pid: 0 };
        Self {
            cause,
            step: None,
            title: title.into(),
            began,
            action: None,
            name: None,
            undid: Vec::new(),
            undid_in_part: Vec::new(),
            renamed: Vec::new(),
        }
    }
}

impl Record {
    pub fn step(&self) -> u64 {
        self.origin.step.unwrap_or(self.id)
    }

    /// Whether a sandbox, or an undo, made its changes.
    pub fn is_ours(&self) -> bool {
        matches!(self.origin.cause, Cause::Step | Cause::Background | Cause::Undo | Cause::Merged)
    }
}

pub fn records(history: &History) -> impl DoubleEndedIterator<Item = &Record> {
    history
        .entries()
        .iter()
        .filter_map(|entry| if let Entry::Record(record) = entry { Some(&**record) } else { None })
}

pub fn excluded(history: &History) -> &[String] {
    let mut entries = history.entries().iter().rev();
    let last =
        entries.find_map(
            |entry| if let Entry::Excluded(patterns) = entry { Some(patterns) } else { None },
        );
    last.map_or(&[], Vec::as_slice)
}

/// The records as of one time.
pub struct Journal<'a> {
    pub records: Vec<&'a Record>,
    pub undone: HashSet<u64>,
}

impl<'a> Journal<'a> {
    pub fn of(history: &'a History) -> Self {
        let (records, mut undone): (Vec<_>, HashSet<u64>) =
            (records(history).collect(), HashSet::new());
        for record in records.iter().rev() {
            if !undone.contains(&record.id) {
                undone.extend(&record.origin.undid);
            }
        }
        Self { records, undone }
    }

    pub fn describe(&self, record: &Record) -> Checkpoint {
        let Origin { cause, title, action, name, .. } = &record.origin;
        Checkpoint {
            id: record.id.to_string(),
            name: name.clone(),
            time: record.time,
            cause: *cause,
            title: redacted(title).chars().take(SHOWN_TITLE).collect(),
            sandbox: record.sandbox.clone(),
            action: *action,
            step: record.step().to_string(),
            counts: record.counts,
            undone: self.undone.contains(&record.id),
        }
    }

    /// By id or name. `field` is for the error.
    pub fn find(&self, field: &str, wanted: &str) -> Result<&'a Record> {
        let id = wanted.parse().ok();
        let is_meant = |record: &&&Record| {
            Some(record.id) == id || record.origin.name.as_deref() == Some(wanted)
        };
        self.records.iter().rfind(is_meant).copied().ok_or_else(|| {
            let thinned =
                id.zip(self.records.last()).is_some_and(|(id, last)| (1..last.id).contains(&id));
            let error = match thinned {
                true => Error::not_found(format_args!("checkpoint {wanted} has been thinned out")),
                false => Error::not_found(format_args!("there is no checkpoint {wanted:?}")),
            };
            Error { field: Some(field.into()), ..error }
        })
    }

    /// The first record of each step of this `cause` that is not undone, the one that began last first.
    pub fn latest(&self, cause: Cause) -> Vec<&'a Record> {
        let mut seen = HashSet::new();
        let live = self
            .records
            .iter()
            .filter(|record| record.origin.cause == cause && !self.undone.contains(&record.id));
        let mut steps: Vec<_> = live.filter(|record| seen.insert(record.step())).copied().collect();
        steps.sort_by_key(|record| std::cmp::Reverse((record.origin.began.nanoseconds, record.id)));
        steps
    }

    /// The rest of the step that `first` is of.
    pub fn step_from(&self, first: &Record) -> Vec<&'a Record> {
        self.those(|record| record.step() == first.step() && record.id >= first.id)
    }

    /// Oldest first. `exact` counts edits on the host too.
    pub fn select(&self, selection: &Selection, exact: bool) -> Result<Vec<&'a Record>> {
        let last = || self.latest(Cause::Step).first().copied();
        match selection {
            Selection { since: None, sandbox: Some(_), .. } => {
                Err(Error::invalid("sandbox", "it needs `since`"))
            }
            Selection { step: Some(step), since: None, until: None, run: false, .. } => {
                let step = self.find("step", step)?.step();
                Ok(self.those(|record| record.step() == step))
            }
            Selection { step: None, since: Some(since), until, run: false, .. } => {
                let [since, until] = self.range(since, until.as_deref())?.map(|record| record.id);
                let mut records = match &selection.sandbox {
                    Some(sandbox) => self.run_of(sandbox),
                    None => self.those(|record| exact || record.is_ours()),
                };
                records.retain(|record| (since + 1..=until).contains(&record.id));
                Ok(records)
            }
            Selection { step: None, since: None, until: None, run: true, .. } => {
                Ok(last().map(|last| self.run_of(&last.sandbox)).unwrap_or_default())
            }
            Selection { step: None, since: None, until: None, run: false, .. } => {
                Ok(last().map(|first| self.step_from(first)).unwrap_or_default())
            }
            Selection { since: None, until: Some(_), .. } => {
                Err(Error::invalid("until", "it needs `since`"))
            }
            _ => Err(Error::invalid("step", "give only one of `step`, `since` and `run`")),
        }
    }

    /// What a sandbox has changed and is not undone.
    pub fn run_of(&self, sandbox: &str) -> Vec<&'a Record> {
        let is_live = |record: &Record| {
            record.origin.cause != Cause::Undo && !self.undone.contains(&record.id)
        };
        self.those(|record| record.sandbox == sandbox && record.is_ours() && is_live(record))
    }

    pub fn range(&self, since: &str, until: Option<&str>) -> Result<[&'a Record; 2]> {
        let first = self.find("since", since)?;
        let last = until.map(|until| self.find("until", until)).transpose()?;
        let last = last.or(self.records.last().copied()).unwrap_or(first);
        match first.id <= last.id {
            true => Ok([first, last]),
            false => Err(Error::invalid(
                "until",
                format_args!("checkpoint {} comes before {}", last.id, first.id),
            )),
        }
    }

    pub fn those(&self, is_meant: impl Fn(&Record) -> bool) -> Vec<&'a Record> {
        self.records.iter().copied().filter(|record| is_meant(record)).collect()
    }
}
