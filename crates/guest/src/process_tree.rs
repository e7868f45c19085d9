//! Finds and signals all that a process started.
//!
//! Orphans stay in the tree only if its root is a subreaper.

use std::{
    collections::{HashMap, HashSet},
    fs,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use belljar_linux::jail::neighbours;
use belljar_protocol::tracker::Moment;
use rustix::{
    param::clock_ticks_per_second,
    process::{
        Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, pidfd_open, pidfd_send_signal,
        wait,
    },
    time::{ClockId, clock_gettime},
};
use tokio::io::Interest;

use crate::pty::register;

/// Within this many clock ticks of a moment, ids tell which processes came after it.
const NEAR: i64 = 100;
/// A process that waits for a disk that is gone never ends.
const DYING: Duration = Duration::from_secs(10);

/// A process, told apart from a later one with the same id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: Pid,
    started: u64,
}

impl Process {
    /// Whether it has not ended yet.
    pub fn is_alive(self) -> bool {
        inspect(self.pid).is_some_and(|(now, _)| now == self)
    }

    pub async fn ended(self) {
        let Ok(handle) = pidfd_open(self.pid, PidfdFlags::empty()) else {
            // gVisor has no event for it.
            while self.is_alive() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            return;
        };
        // Checked after the handle was taken, so that the handle is not a successor's.
        if let (true, Ok(handle)) = (self.is_alive(), register(handle, Interest::READABLE)) {
            let _ = handle.readable().await;
        }
    }
}

/// Every process of the workload is below it, whether or not it is the first of its namespace.
pub fn guest() -> Pid {
    static GUEST: LazyLock<Pid> = LazyLock::new(getpid);
    *GUEST
}

/// The workload's processes, parents first as a rule.
pub fn workload() -> Vec<Pid> {
    if guest().is_init() {
        return numbered("/proc").filter(|pid| !pid.is_init()).collect();
    }
    // The machine may have thousands of others, so their parents are not read.
    let (mut found, mut next) = (vec![guest()], 0);
    while let Some(pid) = found.get(next).map(|pid| pid.as_raw_pid()) {
        for thread in numbered(&format!("/proc/{pid}/task")) {
            let list = format!("/proc/{pid}/task/{}/children", thread.as_raw_pid());
            let children = fs::read_to_string(list).unwrap_or_default();
            let ids = children.split_whitespace();
            found.extend(ids.filter_map(|id| Pid::from_raw(id.parse().ok()?)));
        }
        next += 1;
    }
    found.split_off(1)
}

fn numbered(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// Kills and reaps all that is below this process, a subreaper, and nothing else.
pub fn end_descendants() {
    neighbours::kill_all_inside();
    let began = Instant::now();
    while began.elapsed() < DYING {
        for process in descendants(guest(), &[]) {
            // With the handle taken first, the signal cannot reach a stranger who got the id.
            if let Ok(handle) = pidfd_open(process.pid, PidfdFlags::empty())
                && process.is_alive()
            {
                _ = pidfd_send_signal(handle, Signal::KILL);
            }
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
        // Waiting would hang on a child that was forked after the look.
        thread::sleep(Duration::from_millis(1));
    }
}

/// The living processes below `root`, parents first. Those in `spared` are left out, with theirs.
pub fn descendants(root: Pid, spared: &[Process]) -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for (process, parent) in numbered("/proc").filter_map(inspect) {
        if !spared.contains(&process) {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// The [`descendants`] of a shell or an interpreter.
pub fn jobs(root: Pid) -> Vec<Process> {
    // Usually there is none, which one read can tell.
    let pid = root.as_raw_nonzero();
    match fs::read(format!("/proc/{pid}/task/{pid}/children")) {
        Ok(children) if children.is_empty() => Vec::new(),
        _ => descendants(root, &[]),
    }
}

/// Sends `signal` to `root` and all its descendants, and returns the descendants.
pub fn signal_tree(root: Pid, signal: Signal) -> Vec<Process> {
    while_stopped(root, &[], signal, Some(signal))
}

/// Sends `signal` to the [`descendants`] of `root`, but not to `root`, and returns them.
pub fn signal_descendants(root: Pid, spared: &[Process], signal: Signal) -> Vec<Process> {
    while_stopped(root, spared, signal, None)
}

/// A process with a stop pending cannot finish a fork, so the tree is whole once a pass over it
/// finds nothing new.
fn while_stopped(
    root: Pid,
    spared: &[Process],
    signal: Signal,
    root_signal: Option<Signal>,
) -> Vec<Process> {
    // A process can end at any moment, so failures mean nothing.
    let send = |pid, signal| _ = kill_process(pid, signal);
    send(root, Signal::STOP);
    let mut stopped = Vec::new();
    let mut seen = HashSet::new();
    // The bound is for processes that keep waking each other.
    for _ in 0..32 {
        let before = stopped.len();
        for process in descendants(root, spared) {
            if seen.insert(process) {
                send(process.pid, Signal::STOP);
                stopped.push(process);
            }
        }
        if stopped.len() == before {
            break;
        }
    }
    stopped.iter().for_each(|process| send(process.pid, signal));
    root_signal.into_iter().for_each(|signal| send(root, signal));
    // Children first, so that no shell sees its job stopped.
    stopped.iter().rev().for_each(|process| send(process.pid, Signal::CONT));
    send(root, Signal::CONT);
    stopped
}

pub fn find(pid: Pid) -> Option<Process> {
    inspect(pid).map(|(process, _)| process)
}

/// Kills the processes that started after `since`, and returns their names once they have ended.
pub async fn end_since(since: Moment, is_spared: impl Fn(Pid) -> bool) -> Vec<String> {
    let [real, boot] = [ClockId::Realtime, ClockId::Boottime]
        .map(clock_gettime)
        .map(|time| time.tv_sec * 1_000_000_000 + time.tv_nsec);
    let ticks = (since.nanoseconds - real + boot)
        / (1_000_000_000 / clock_ticks_per_second().cast_signed());
    let is_later = |process: &Process| match process.started.cast_signed() - ticks {
        // A command is forked a little before its step begins.
        near if near.abs() <= NEAR && since.pid > 0 => process.pid.as_raw_pid() > since.pid,
        later => later > 0,
    };
    let mut doomed = Vec::new();
    for _ in 0..32 {
        let before = doomed.len();
        for process in descendants(guest(), &[]) {
            if is_later(&process) && !is_spared(process.pid) && !doomed.contains(&process) {
                _ = kill_process(process.pid, Signal::STOP);
                doomed.push(process);
            }
        }
        if doomed.len() == before {
            break;
        }
    }
    let name = |process: &Process| {
        fs::read_to_string(format!("/proc/{}/comm", process.pid.as_raw_pid())).ok()
    };
    let names = doomed.iter().filter_map(name).map(|name| name.trim_end().into()).collect();
    doomed.iter().for_each(|process| _ = kill_process(process.pid, Signal::KILL));
    for process in doomed {
        process.ended().await;
    }
    names
}

pub fn parent(pid: Pid) -> Option<Pid> {
    inspect(pid).map(|(_, parent)| parent)
}

pub fn lacks_terminal(pid: Pid) -> bool {
    stat(pid).is_some_and(|fields| fields.split_ascii_whitespace().nth(4) == Some("0"))
}

/// The fields of `/proc/PID/stat`, from the state on.
fn stat(pid: Pid) -> Option<String> {
    let mut stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    // The name before the fields can hold any byte.
    String::from_utf8(stat.split_off(memchr::memrchr(b')', &stat)? + 1)).ok()
}

/// A living process and its parent.
fn inspect(pid: Pid) -> Option<(Process, Pid)> {
    let fields = stat(pid)?;
    let fields: Vec<&str> = fields.split_ascii_whitespace().take(20).collect();
    let [state, parent, .., threads, _, started] = fields[..] else { return None };
    // A process whose first thread alone has ended also shows as a zombie.
    if state == "Z" && threads == "1" {
        return None;
    }
    Some((Process { pid, started: started.parse().ok()? }, Pid::from_raw(parent.parse().ok()?)?))
}
