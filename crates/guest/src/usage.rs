//! Measures the sandbox's processes and disks, which its owner cannot see from outside.

use std::{cmp::Reverse, fs};

use belljar_protocol::{
    USER,
    observe::{DiskUsage, ProcessUsage, Usage, percent},
    places,
};
use rustix::{
    fs::statvfs,
    param::{clock_ticks_per_second, page_size},
    time::{ClockId, clock_gettime},
};

use crate::process_tree;

pub fn measure(rows: usize) -> Usage {
    let all = [process_tree::guest()].into_iter().chain(process_tree::workload());
    let pids = all.map(|pid| pid.as_raw_pid());
    let (mut processes, times): (Vec<_>, Vec<_>) = pids.filter_map(process).unzip();
    let rss_bytes = processes.iter().map(|process| process.rss_bytes).sum();
    processes.sort_by_key(|process| Reverse(process.rss_bytes));
    processes.truncate(rows);
    for process in &mut processes {
        process.fds = fs::read_dir(format!("/proc/{}/fd", process.pid)).map(Iterator::count).ok();
    }
    let disks =
        [places::workspace(), places::home(), "/tmp"].into_iter().filter_map(disk).collect();
    Usage { cpu_usage_usec: times.iter().sum(), rss_bytes, processes, disks }
}

/// With the microseconds of processor time that it and its ended children have taken.
fn process(pid: i32) -> Option<(ProcessUsage, u64)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_ascii_whitespace().collect();
    // As proc(5) numbers them.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let microseconds = |number| Some(field(number)? * 1_000_000 / clock_ticks_per_second());
    let rss_bytes = field(24)? * page_size() as u64;
    let now = clock_gettime(ClockId::Boottime);
    let now = now.tv_sec as f64 + now.tv_nsec as f64 / 1e9;
    let usage = ProcessUsage {
        pid,
        ppid: field(4)?.try_into().ok()?,
        user: USER.into(),
        comm: name.into(),
        state: (*fields.first()?).into(),
        rss_bytes,
        rss_mib: (rss_bytes as f64 / f64::from(1 << 20) * 10.0).round() / 10.0,
        cpu_usage_usec: microseconds(14)? + microseconds(15)?,
        cpu_pct: None,
        threads: field(20)?,
        fds: None,
        uptime_sec: ((now - microseconds(22)? as f64 / 1e6) * 100.0).round() / 100.0,
    };
    let with_children = usage.cpu_usage_usec + microseconds(16)? + microseconds(17)?;
    Some((usage, with_children))
}

fn disk(path: &str) -> Option<DiskUsage> {
    let found = statvfs(path).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
    let (used_bytes, free_bytes) =
        (bytes(found.f_blocks.saturating_sub(found.f_bfree)), bytes(found.f_bavail));
    let inode_used = found.f_files.saturating_sub(found.f_ffree);
    Some(DiskUsage {
        path: path.into(),
        used_bytes,
        total_bytes: bytes(found.f_blocks),
        free_bytes,
        // As `df` has it: what is reserved for root is not ours to fill.
        usage_pct: percent(used_bytes, used_bytes.saturating_add(free_bytes)),
        inode_used,
        inode_total: found.f_files,
        inode_usage_pct: percent(inode_used, found.f_files),
    })
}
