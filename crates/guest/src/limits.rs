//! Tells which of the sandbox's limits a command ran into. The kernel itself only kills a process
//! or fails its call.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::OnceLock,
};

use belljar_protocol::{
    ByteSize,
    control::{GuestConfig, StopWriting},
    tracker::Moment,
    wire::MAX_JSON,
};
use rustix::{
    fs::{statfs, statvfs},
    process::{Pid, getpid},
};

use crate::process_tree;

/// How shells, Python, Node, Go, Java and the C library say that `fork` or `clone` failed.
const NO_PROCESS: [&str; 5] =
    ["esource temporarily unavailable", "Cannot fork", "can't fork", "EAGAIN", "new thread"];
const NO_MEMORY: [&str; 6] = [
    "MemoryError",
    "annot allocate",
    "ut of memory",
    "bad_alloc",
    "memory allocation of",
    "memory exhausted",
];
const NO_SPACE: [&str; 2] = ["o space left on device", "ENOSPC"];
const IN_MEMORY: [&str; 3] = ["/tmp", "/dev/shm", "/run"];
/// A call is held as text, then parsed, and perhaps decoded.
const COPIES_OF_A_CALL: u64 = 5;

static GROUP: OnceLock<MemoryGroup> = OnceLock::new();

struct MemoryGroup {
    limit: u64,
    events: File,
}

/// Opens the memory cgroup in `folder`, which need not stay in view.
pub fn adopt_group(folder: &Path) {
    let open = |(limit, events)| {
        let limit = fs::read_to_string(folder.join(limit)).ok()?.trim().parse().ok()?;
        Some(MemoryGroup { limit, events: File::open(folder.join(events)).ok()? })
    };
    let versions =
        [("memory.max", "memory.events"), ("memory.limit_in_bytes", "memory.oom_control")];
    // Version 1 writes "no limit" as a vast number.
    if let Some(group) = versions.into_iter().find_map(open).filter(|group| group.limit < 1 << 60) {
        GROUP.get_or_init(|| group);
    }
}

/// The most bytes of parameters that the guest can take without being killed for them.
pub fn largest_call() -> usize {
    let share = GROUP.get().and_then(|group| (group.limit / COPIES_OF_A_CALL).try_into().ok());
    share.map_or(MAX_JSON, |share| MAX_JSON.min(share))
}

pub struct Limits {
    processes: Option<u64>,
    process_memory: Option<u64>,
    load: Option<File>,
    disk_stops: Cell<u64>,
    disk_reason: RefCell<String>,
}

/// The counters at a command's start.
#[derive(Clone, Copy)]
pub struct Mark {
    kills: u64,
    last_pid: u64,
    disk_stops: u64,
}

impl Limits {
    pub fn new(config: &GuestConfig) -> Self {
        if GROUP.get().is_none() && getpid().is_init() {
            // Where a container is shown its own.
            for folder in ["/sys/fs/cgroup", "/sys/fs/cgroup/memory"] {
                adopt_group(folder.as_ref());
            }
        }
        Self {
            processes: config.max_processes,
            process_memory: config.max_process_memory,
            load: File::open("/proc/loadavg").ok(),
            disk_stops: Cell::new(0),
            disk_reason: RefCell::default(),
        }
    }

    pub fn mark(&self) -> Mark {
        let kills = |group: &MemoryGroup| number_after(&group.events, "\noom_kill ");
        Mark {
            kills: GROUP.get().and_then(kills).unwrap_or(0),
            last_pid: self.load.as_ref().and_then(|load| number_after(load, " ")).unwrap_or(0),
            disk_stops: self.disk_stops.get(),
        }
    }

    /// What to tell of a command that began at `start` and has just ended.
    pub fn reached(&self, start: Mark, failed: bool, output: &str) -> Option<String> {
        let now = self.mark();
        let says = |signs: &[&str]| {
            signs.iter().any(|it| memchr::memmem::find(output.as_bytes(), it.as_bytes()).is_some())
        };
        if now.disk_stops > start.disk_stops {
            return Some(self.disk_reason.borrow().clone());
        }
        if let Some(group) = GROUP.get().filter(|_| now.kills > start.kills) {
            return Some(format!(
                "The sandbox reached its memory limit of {} (limits.memory), so its largest \
                 process was killed.",
                ByteSize(group.limit).rounded()
            ));
        }
        if let Some(limit) = self.process_memory.filter(|_| failed && says(&NO_MEMORY)) {
            return Some(format!(
                "Each process of the sandbox has a memory limit of {} (limits.memory).",
                ByteSize(limit).rounded()
            ));
        }
        // The kernel counts no refused forks, and those that succeeded may have ended by now.
        let started = now.last_pid.saturating_sub(start.last_pid);
        let is_reached = |limit: &u64| match says(&NO_PROCESS) {
            true => started + tasks() >= *limit,
            false => (failed || started >= limit / 2) && started > 1 && tasks() >= *limit,
        };
        if let Some(limit) = self.processes.filter(is_reached) {
            return Some(format!(
                "The sandbox reached its limit of {limit} processes and threads (limits.processes)."
            ));
        }
        (failed || says(&NO_SPACE)).then(|| IN_MEMORY.into_iter().find_map(full))?
    }

    /// Kills those who have the bulk of what was written open, or if nobody has, every process.
    pub async fn stop_writing(&self, StopWriting { reason, written }: StopWriting) {
        self.disk_stops.update(|count| count + 1);
        self.disk_reason.replace(reason);
        let writers = Vec::from_iter(pids().filter(|pid| writes_file_of(*pid, written / 8)));
        let is_spared = |pid| !writers.is_empty() && !writers.contains(&pid);
        process_tree::end_since(Moment::default(), is_spared).await;
    }
}

/// The number after the last `prefix` in a small file of the kernel's.
fn number_after(file: &File, prefix: &str) -> Option<u64> {
    let mut bytes = [0; 256];
    let length = file.read_at(&mut bytes, 0).ok()?;
    str::from_utf8(&bytes[..length]).ok()?.rsplit_once(prefix)?.1.lines().next()?.parse().ok()
}

fn pids() -> impl Iterator<Item = Pid> {
    process_tree::workload().into_iter().chain([process_tree::guest()])
}

/// Processes and threads. The guest's own threads come and go, so a few are added for them.
fn tasks() -> u64 {
    let links = |pid: Pid| fs::metadata(format!("/proc/{}/task", pid.as_raw_pid())).ok();
    pids().filter_map(links).map(|folder| folder.nlink().saturating_sub(2)).sum::<u64>() + 2
}

fn full(folder: &str) -> Option<String> {
    // gVisor counts no files.
    let found = statvfs(folder).ok();
    let found = found.filter(|it| it.f_bavail == 0 || it.f_ffree == 0 && it.f_files > 0)?;
    statfs(folder).ok().filter(|kind| kind.f_type == libc::TMPFS_MAGIC)?;
    let size = ByteSize(found.f_blocks * found.f_frsize).rounded();
    Some(format!(
        "{folder} is full: its limit is {size} and {} files (limits.scratch).",
        found.f_files
    ))
}

fn writes_file_of(pid: Pid, size: u64) -> bool {
    let links = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).into_iter().flatten();
    links.flatten().any(|link| {
        // A link's mode is that in which its file was opened.
        link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && fs::metadata(link.path()).is_ok_and(|it| it.nlink() > 0 && it.blocks() * 512 > size)
    })
}
