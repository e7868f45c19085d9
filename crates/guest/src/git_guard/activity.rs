//! Tells whether any process of the workload has run.

use std::time::Duration;

use belljar_linux::cpu_time::cpu_time;
use rustix::process::Pid;

use crate::process_tree;

/// Each process, and how long it has run. If two are equal, none ran in between: even one that
/// came and went unseen was started by another, or by a call.
#[derive(Clone, Default, PartialEq)]
pub struct Activity(Vec<(Pid, Option<Duration>)>);

impl Activity {
    pub fn now() -> Self {
        Self(process_tree::workload().into_iter().map(|pid| (pid, cpu_time(pid).ok())).collect())
    }

    pub fn has_processes(&self) -> bool {
        !self.0.is_empty()
    }
}
