//! What the workload's processes have been doing: whether they ran, wrote, or map files.

use std::{
    collections::{HashMap, HashSet},
    fs,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    slice::from_ref,
    time::Duration,
};

use belljar_linux::{
    capabilities::{self, Power},
    cpu_time::cpu_time,
    mappings,
};
use belljar_protocol::tracker::Moment;
use jiff::Timestamp;
use rustix::{
    fs::{Mode, OFlags, RawDir, SeekFrom},
    process::Pid,
};

use super::{
    kin::{Kin, Member, Starts},
    scan::Found,
};
use crate::process_tree;

/// Pages stay dirty for about half of this, and are charged only to whoever dirtied them first.
const WRITTEN_BACK: i64 = 60_000_000_000;

pub struct Census {
    folder: OwnedFd,
    load: OwnedFd,
    processes: HashMap<Pid, Seen>,
}

struct Seen {
    member: Member,
    /// It is the companion, or below it.
    of_companion: bool,
    cpu: Option<Duration>,
    /// The inodes that it can write to through memory, which raises no event.
    mapped: Vec<u64>,
}

/// Who has run since the last census.
#[derive(Default, Clone, Copy)]
pub struct Ran {
    /// A shell that the guest started.
    pub session: bool,
    /// The browser, its desktop or their driver. They are seldom still, and write only downloads.
    pub browser: bool,
    /// Any other process.
    pub other: bool,
    /// One that starts commands.
    pub driver: bool,
}

impl Census {
    pub fn new() -> std::io::Result<Self> {
        let open = |path| rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty());
        Ok(Self { folder: open("/proc")?, load: open("/proc/loadavg")?, processes: HashMap::new() })
    }

    pub fn moment(&self) -> Moment {
        let mut line = [0; 128];
        let length = rustix::io::pread(&self.load, &mut line, 0).unwrap_or(0);
        let last =
            str::from_utf8(&line[..length]).ok().and_then(|line| line.split_whitespace().last());
        Moment { nanoseconds: now(), pid: last.and_then(|pid| pid.parse().ok()).unwrap_or(0) }
    }

    /// Adds to `written` the inodes that may have been written through memory. `leaving` is about to
    /// drop its mappings, which are copies of its parent's.
    pub fn take(&mut self, kin: &mut Kin, leaving: Option<Pid>, written: &mut HashSet<u64>) -> Ran {
        let (mut ran, mut before) = (Ran::default(), std::mem::take(&mut self.processes));
        let mut note = |seen: &Seen| {
            written.extend(&seen.mapped);
            ran.session |= seen.is_session();
            ran.browser |= seen.is_browser();
            ran.other |= !seen.is_session() && !seen.is_browser();
            ran.driver |= seen.member.starts != Starts::Nothing;
        };
        let mut has_companion = false;
        for pid in self.pids() {
            let (member, cpu) = (kin.get(pid), cpu_time(pid).ok());
            has_companion |= member.companion;
            let seen = match before.remove(&pid) {
                Some(old) if old.cpu == cpu => old,
                old => {
                    let of_companion = match &old {
                        Some(old) => old.of_companion,
                        None if member.root => member.companion,
                        None => has_companion && self.is_below_companion(pid),
                    };
                    let mut seen = Seen { member, of_companion, cpu, mapped: Vec::new() };
                    if !(member.shell || seen.is_browser() || Some(pid) == leaving) {
                        seen.mapped = mapped(pid);
                    }
                    old.iter().chain([&seen]).for_each(&mut note);
                    seen
                }
            };
            self.processes.insert(pid, seen);
        }
        before.values().for_each(note);
        kin.retain(|pid| self.processes.contains_key(pid));
        ran
    }

    /// Parents are listed first, unless ids have wrapped around. One that has ended already may have
    /// been, and whoever started it has run too.
    fn is_below_companion(&self, pid: Pid) -> bool {
        let is_of = |parent| self.processes.get(&parent).is_some_and(|seen| seen.of_companion);
        process_tree::parent(pid).is_none_or(is_of)
    }

    fn pids(&self) -> Vec<Pid> {
        if !process_tree::guest().is_init() {
            return process_tree::workload();
        }
        let (mut pids, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 8 << 10]);
        rustix::fs::seek(&self.folder, SeekFrom::Start(0)).ok();
        let mut entries = RawDir::new(&self.folder, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
            let number = entry.file_name().to_str().ok().and_then(|name| name.parse().ok());
            pids.extend(number.and_then(Pid::from_raw).filter(|pid| !pid.is_init()));
        }
        pids
    }

    pub fn mapped(&self) -> HashSet<u64> {
        self.processes.values().flat_map(|seen| seen.mapped.iter().copied()).collect()
    }

    /// All but the guest's own shells.
    pub fn workers(&self) -> impl Iterator<Item = (Pid, Member)> {
        self.processes
            .iter()
            .filter(|(_, seen)| !seen.is_session())
            .map(|(pid, seen)| (*pid, seen.member))
    }

    /// Those whose children can be steps.
    pub fn starters(&self) -> impl Iterator<Item = Pid> {
        let starts = |(_, seen): &(&Pid, &Seen)| seen.member.starts != Starts::Nothing;
        self.processes.iter().filter(starts).map(|(pid, _)| *pid)
    }

    pub fn writes(&self) -> Option<Writes> {
        let time = now();
        let writers = self.processes.iter().filter(|(_, seen)| !seen.is_browser());
        let each = || writers.map(|(pid, _)| Some((*pid, io_counts(*pid)?))).collect();
        let counts = capabilities::with(Power::InspectProcesses, each).ok().flatten()?;
        Some(Writes { time, counts })
    }
}

impl Seen {
    fn is_browser(&self) -> bool {
        self.of_companion && !self.member.recorder
    }

    fn is_session(&self) -> bool {
        self.member.root && self.member.shell
    }
}

/// For each process with its ended children: bytes written to anything, and bytes of pages dirtied.
pub struct Writes {
    time: i64,
    counts: HashMap<Pid, [u64; 2]>,
}

impl Writes {
    /// If `found` holds more new content than the workload has written between `self` and `now`, takes
    /// out what counts as someone else's. What the workload may have destroyed meanwhile stays.
    pub fn take_unexplained(
        &self,
        now: &Self,
        found: &mut Vec<Found>,
        pages_count: bool,
    ) -> Vec<Found> {
        if self.counts.keys().any(|pid| !now.counts.contains_key(pid)) {
            return Vec::new();
        }
        let [bytes, pages] = [0, 1].map(|which| {
            let sum =
                |writes: &Self| writes.counts.values().map(|counts| counts[which]).sum::<u64>();
            sum(now).saturating_sub(sum(self))
        });
        let is_unexplained = |found: &[Found]| {
            let each = found.iter().filter_map(|found| self.least_written(now, found));
            let (least, dirtied) = each.fold((0, false), |all, one| (all.0 + one.0, all.1 | one.1));
            least > bytes + pages || pages_count && dirtied && pages == 0
        };
        if !is_unexplained(found) {
            return Vec::new();
        }
        // Git's files only make sense together.
        let in_git = |found: &Found| found.path.split(|byte| *byte == b'/').any(|n| n == b".git");
        let used_git = found.iter().any(|found| in_git(found) && is_unexplained(from_ref(found)));
        let may_be_loss = |found: &Found| match (found.old, found.new) {
            (_, None) => true,
            (None, _) => false,
            // A new folder is committed before what is in it.
            (Some(old), Some(new)) if new.kind().is_dir() => old.kind().is_dir(),
            _ => !(used_git && in_git(found) || is_unexplained(from_ref(found))),
        };
        // A file's names are committed together.
        let linked = |found: &Found| found.new.and_then(|new| Some((new.linked_on?, new.inode)));
        let kept: HashSet<_> =
            found.iter().filter(|found| may_be_loss(found)).filter_map(linked).collect();
        let stays = |found: &Found| {
            may_be_loss(found) || linked(found).is_some_and(|file| kept.contains(&file))
        };
        found.extract_if(.., |found| !stays(found)).collect()
    }

    /// The fewest bytes that make `found` by `now`, and whether they must dirty a page.
    fn least_written(&self, now: &Self, found: &Found) -> Option<(u64, bool)> {
        let new = found
            .new
            .filter(|new| found.bytes > 0 && (self.time..=now.time).contains(&new.mtime))?;
        match found.in_place() {
            // It may only have been touched.
            Some((old, _)) if old.size == new.size => None,
            Some((old, _)) => Some((
                new.size.saturating_sub(old.size).clamp(1, found.bytes),
                self.time - old.ctime > WRITTEN_BACK,
            )),
            None => Some((found.bytes, true)),
        }
    }
}

/// Those of `inodes` that one of `processes` has as its output, or appends to.
pub fn logs(processes: &[Pid], inodes: &HashSet<u64>) -> HashSet<u64> {
    let of = |pid: &Pid| {
        let folder = format!("/proc/{}", pid.as_raw_pid());
        let descriptors = fs::read_dir(format!("{folder}/fd")).into_iter().flatten().flatten();
        descriptors.filter_map(move |entry| {
            let file = fs::metadata(entry.path())
                .ok()
                .filter(|file| file.is_file() && inodes.contains(&file.ino()))?;
            let number = entry.file_name().into_string().ok()?;
            let info = fs::read_to_string(format!("{folder}/fdinfo/{number}")).ok()?;
            let flags = i32::from_str_radix(field(&info, "flags:")?, 8).ok()?;
            (matches!(&*number, "1" | "2") || flags & libc::O_APPEND != 0).then_some(file.ino())
        })
    };
    capabilities::with(Power::InspectProcesses, || processes.iter().flat_map(of).collect())
        .unwrap_or_default()
}

fn io_counts(pid: Pid) -> Option<[u64; 2]> {
    let text = fs::read_to_string(format!("/proc/{}/io", pid.as_raw_pid())).ok()?;
    Some([field(&text, "wchar:")?.parse().ok()?, field(&text, "write_bytes:")?.parse().ok()?])
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// By inode alone: a path can be another name, and on some filesystems the device is not `stat`'s.
fn mapped(pid: Pid) -> Vec<u64> {
    let mut inodes = Vec::new();
    let note = |inode, path: &[u8]| {
        let starts = |start: &&str| path.starts_with(start.as_bytes());
        let is_memory = ["/dev/", "/memfd:", "/SYSV"].iter().any(starts);
        inodes.extend((!(is_memory && path.ends_with(b" (deleted)"))).then_some(inode));
    };
    let open = || fs::File::open(format!("/proc/{}/maps", pid.as_raw_pid()));
    capabilities::with(Power::InspectProcesses, || mappings::shared_writable(open()?, note)).ok();
    inodes
}

pub fn now() -> i64 {
    Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX)
}
