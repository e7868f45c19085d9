//! Tells whether a terminal's foreground job is blocked on its input.
//!
//! The kernel has no event for this, so it looks at the system call that each thread is in.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use belljar_linux::capabilities::{self, Power};
use rustix::process::{Pid, getpgid};

use crate::process_tree;

/// The most descriptors examined in one call's set.
const MAX_SET: u64 = 1024;

/// Whether a thread of process group `group`, at or below `shell`, waits on `terminal` while none
/// is running. It reads other processes' memory, which can block.
pub fn waits_for_input(shell: Pid, group: Pid, terminal: &Path) -> bool {
    let probe = || {
        let below = process_tree::descendants(shell, &[]).into_iter().map(|process| process.pid);
        let threads = below
            .chain([shell])
            .filter(|pid| getpgid(Some(*pid)) == Ok(group))
            .filter_map(|pid| fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).ok())
            .flat_map(|threads| threads.flatten().map(|entry| Thread(entry.path())));
        let mut waiting = false;
        for thread in threads {
            let Ok(call) = fs::read_to_string(thread.0.join("syscall")) else { continue };
            if call.starts_with("running") {
                return false;
            }
            let awaited = if waiting { None } else { thread.awaited(&call) };
            waiting |= awaited.into_iter().flatten().any(|fd| thread.leads_to(fd, terminal));
        }
        waiting
    };
    capabilities::with(Power::InspectProcesses, probe).unwrap_or(false)
}

/// A thread's folder in `/proc`.
struct Thread(PathBuf);

impl Thread {
    /// The descriptors that `call` waits to read from.
    fn awaited(&self, call: &str) -> Option<Vec<u64>> {
        let mut words = call.split_whitespace();
        let number: libc::c_long = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (first, second) = (argument()?, argument()?);
        match number {
            libc::SYS_read | libc::SYS_readv | libc::SYS_splice => Some(vec![first]),
            libc::SYS_pselect6 => self.selected(first, second),
            libc::SYS_ppoll => self.polled(first, second),
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => self.registered(first),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select => self.selected(first, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll => self.polled(first, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait => self.registered(first),
            _ => None,
        }
    }

    fn selected(&self, count: u64, set: u64) -> Option<Vec<u64>> {
        let count = count.min(MAX_SET);
        let bytes = self.memory(set, count.div_ceil(8))?;
        let bits = bytes.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
        Some((0..count).zip(bits).filter_map(|(fd, set)| set.then_some(fd)).collect())
    }

    fn polled(&self, array: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.memory(array, count.min(MAX_SET) * 8)?;
        let read = |&[a, b, c, d, e, f, ..]: &[u8; 8]| {
            let wanted = i16::from_ne_bytes([e, f]) & libc::POLLIN != 0;
            wanted.then_some(u32::from_ne_bytes([a, b, c, d]).into())
        };
        Some(bytes.as_chunks().0.iter().filter_map(read).collect())
    }

    fn registered(&self, epoll: u64) -> Option<Vec<u64>> {
        let info = fs::read_to_string(self.0.join(format!("fdinfo/{epoll}"))).ok()?;
        let read = |line: &str| {
            let mut words = line.strip_prefix("tfd:")?.split_whitespace();
            let fd = words.next()?.parse().ok()?;
            let events = i64::from_str_radix(words.nth(1)?, 16).ok()?;
            (events & i64::from(libc::EPOLLIN) != 0).then_some(fd)
        };
        Some(info.lines().filter_map(read).collect())
    }

    fn memory(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(length).ok()?];
        File::open(self.0.join("mem")).ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    fn leads_to(&self, fd: u64, terminal: &Path) -> bool {
        fs::read_link(self.0.join(format!("fd/{fd}")))
            .is_ok_and(|target| target == terminal || target == Path::new("/dev/tty"))
    }
}
