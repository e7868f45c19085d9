//! Refuses to start a sandbox before the machine would suffer.

use std::{
    fs,
    sync::Mutex,
    time::{Duration, Instant},
};

use belljar_protocol::{ByteSize, Error, Result, lock};
use tokio::sync::Notify;

use crate::{Home, disk, settings};

/// Measuring the state walks all of it, so a figure is used for this long.
const DISK_FIGURE_LIFETIME: Duration = Duration::from_secs(2);

pub struct Budget {
    limits: settings::Budget,
    disk_used: Mutex<Option<(Instant, u64)>>,
    /// A sandbox has stopped, so this process needs less memory.
    pub freed: Notify,
}

impl Budget {
    pub fn new(limits: settings::Budget) -> Self {
        Self { limits, disk_used: Mutex::default(), freed: Notify::new() }
    }

    /// `in_use` adds up the memory of the running sandboxes.
    pub fn check_memory(&self, in_use: impl FnOnce() -> u64) -> Result<()> {
        const REMEDY: &str = "stop a sandbox";
        if let Some(available) = memory_figure("MemAvailable:") {
            keep_free("memory", available, self.limits.keep_free_memory, REMEDY)?;
        }
        self.limits.memory.map_or(Ok(()), |budget| within("memory", in_use(), budget, REMEDY))
    }

    pub fn check_disk(&self, home: &Home) -> Result<()> {
        const REMEDY: &str = "delete sandboxes or run `belljar gc`";
        if let Ok(filesystem) = rustix::fs::statvfs(home.state()) {
            let free = filesystem.f_bavail.saturating_mul(filesystem.f_frsize);
            keep_free("disk", free, self.limits.keep_free_disk, REMEDY)?;
        }
        let Some(budget) = self.limits.disk else { return Ok(()) };
        let mut figure = lock(&self.disk_used);
        // A figure that refuses is never reused, so that making room takes effect at once.
        figure.take_if(|(taken, used)| taken.elapsed() > DISK_FIGURE_LIFETIME || *used >= budget.0);
        let (_, used) = *figure.get_or_insert_with(|| (Instant::now(), disk::size(home.state())));
        within("disk", used, budget, REMEDY)
    }
}

fn keep_free(what: &str, free: u64, reserve: ByteSize, remedy: &str) -> Result<()> {
    if free >= reserve.0 {
        return Ok(());
    }
    let free = ByteSize(free).rounded();
    Err(Error::unavailable(format_args!(
        "the machine has {free} of {what} free, and budget.keep_free_{what} is {reserve}; {remedy}"
    )))
}

fn within(what: &str, used: u64, budget: ByteSize, remedy: &str) -> Result<()> {
    if used < budget.0 {
        return Ok(());
    }
    let used = ByteSize(used).rounded();
    Err(Error::unavailable(format_args!(
        "sandboxes use {used} of {what}, and budget.{what} is {budget}; {remedy}"
    )))
}

/// A row of `/proc/meminfo`, in bytes.
pub fn memory_figure(name: &str) -> Option<u64> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let row = table.lines().find_map(|line| line.strip_prefix(name))?;
    Some(row.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
