//! Shares out inotify, whose quotas all of a user's programs have in common.
//!
//! Belljar takes at most a quarter of the instances and half of the watches. Both are cut into
//! slots, which are lock files, so that every process of Belljar's draws on the same ones.

use std::{
    fs::{self, File},
    path::Path,
};

use crate::disk;

const MAX_SLOTS: usize = 64;

#[derive(Default)]
pub struct Loan {
    pub watches: usize,
    _slots: Vec<File>,
}

impl Loan {
    /// All that is wanted, or nothing. Small workspaces get only half of the slots, as they can scan.
    pub fn take(folder: &Path, wanted: usize) -> Self {
        let quota = |name| {
            fs::read_to_string(format!("/proc/sys/fs/inotify/max_user_{name}"))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        let (instances, watches): (usize, usize) =
            quota("instances").zip(quota("watches")).unwrap_or_default();
        let count = (instances / 4).min(MAX_SLOTS).min(watches / 2 / 3000);
        let Some(each) = (watches / 2).checked_div(count).filter(|_| wanted > 0) else {
            return Self::default();
        };
        let needed = wanted.div_ceil(each);
        let offered = if needed == 1 { count / 2..count } else { 0..count };
        let free = offered
            .filter_map(|slot| disk::try_lock(&folder.join(slot.to_string())).ok().flatten());
        let slots: Vec<_> = free.take(needed).collect();
        if slots.len() == needed {
            Self { watches: needed * each, _slots: slots }
        } else {
            Self::default()
        }
    }
}
