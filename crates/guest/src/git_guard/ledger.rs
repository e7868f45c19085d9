//! Checks the host folders, and decides who made the changes that turn up.

use std::{
    io,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use belljar_protocol::AbsolutePath;

use super::{
    activity::Activity,
    folder::{Author, Check, Folder, Moment, now},
};

const SEARCH_INTERVAL: Duration = Duration::from_secs(1);

/// Counts the calls that can change files.
#[derive(Default)]
pub struct Calls {
    pub begun: AtomicUsize,
    pub ended: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Before or after a call.
    Call,
    Timer,
    /// A relayed process, or the sandbox, has ended.
    End,
}

pub struct Ledger {
    folders: Vec<Folder>,
    /// As of the start of the last check.
    activity: Activity,
    calls_ended: usize,
    checked: Moment,
    /// The last check met a running command, and left changes unjudged.
    provisional: bool,
    /// From when the sandbox may have made repositories that only a deep search finds.
    unsearched_since: Option<Moment>,
    searched: Instant,
}

impl Ledger {
    /// Takes all that is there for the user's.
    pub fn open(paths: &[AbsolutePath]) -> io::Result<Self> {
        let checked = now();
        let mut folders =
            paths.iter().map(|path| Folder::open(path)).collect::<io::Result<Vec<_>>>()?;
        for folder in &mut folders {
            folder.check(Check { author: Author::User, deep: true, trusted_before: Moment::MAX });
        }
        Ok(Self {
            folders,
            activity: Activity::default(),
            calls_ended: 0,
            checked,
            provisional: false,
            unsearched_since: None,
            searched: Instant::now(),
        })
    }

    /// Whether something can happen, or is left to do, without a further call.
    pub fn needs_timer(&self) -> bool {
        self.activity.has_processes() || self.provisional || self.unsearched_since.is_some()
    }

    /// Returns what the person should be told.
    pub fn check(&mut self, calls: &Calls, occasion: Occasion) -> Vec<String> {
        let (began, ended, activity) = (now(), calls.ended.load(Ordering::SeqCst), Activity::now());
        let is_idle = |activity: &Activity| {
            *activity == self.activity && calls.begun.load(Ordering::SeqCst) == self.calls_ended
        };
        let author = match is_idle(&activity) {
            true if !self.provisional => Author::User,
            false if occasion == Occasion::Timer => Author::RunningSandbox,
            _ => Author::Sandbox,
        };
        if author != Author::User {
            self.unsearched_since.get_or_insert(self.checked);
        }
        let deep = self.unsearched_since.is_some()
            && match occasion {
                Occasion::Call => false,
                Occasion::Timer => self.searched.elapsed() >= SEARCH_INTERVAL,
                Occasion::End => true,
            };
        let check = Check { author, deep, trusted_before: self.unsearched_since.unwrap_or(began) };

        let mut notices = Vec::new();
        // A running command is disturbed no more often than the search runs.
        let is_due =
            |folder: &Folder| deep || (author != Author::RunningSandbox && !folder.is_unchanged());
        for folder in self.folders.iter_mut().filter(|folder| is_due(folder)) {
            let earlier = (author == Author::User).then(|| folder.clone());
            notices.extend(folder.check(check));
            // Something woke meanwhile, so what was just accepted may be its work.
            if let Some(earlier) = earlier.filter(|_| !is_idle(&Activity::now())) {
                *folder = earlier;
                notices.extend(folder.check(Check { author: Author::Sandbox, ..check }));
            }
        }
        if deep {
            (self.unsearched_since, self.searched) = (None, Instant::now());
        }
        self.provisional = author == Author::RunningSandbox;
        (self.activity, self.calls_ended, self.checked) = (activity, ended, began);
        notices
    }
}
