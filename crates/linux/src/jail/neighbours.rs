//! Keeps a sandbox that has no PID namespace from acting on the processes beside it. Its user
//! namespace already hides their memory, variables and open files.

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::atomic::{AtomicBool, Ordering},
};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Result, Step, seccomp::Filter, sys::checked};

/// Since Linux 6.12.
const LANDLOCK_SCOPE_SIGNAL: u64 = 1 << 1;

static SIGNALS_STAY_INSIDE: AtomicBool = AtomicBool::new(false);

/// Applies to this process and all that it starts. It must have one thread.
pub(super) fn spare() -> Result<()> {
    keep_signals_inside().step(|| "confine signals with Landlock, as Linux can since 6.12")?;
    SIGNALS_STAY_INSIDE.store(true, Ordering::Relaxed);
    Filter::sparing_neighbours().install().step(|| "install the seccomp filter")
}

/// Returns twice, as `fork` does. Neither the child nor what it starts can signal the parent.
pub fn fork_within() -> io::Result<Option<Pid>> {
    // SAFETY: the C library keeps its allocator usable in the child. The only other thread hides
    // paths, and shares nothing else with this one.
    let child = Pid::from_raw(checked(unsafe { libc::fork() })?);
    child.map_or_else(keep_signals_inside, |_| Ok(())).map(|()| child)
}

/// Kills all that this process has started, at one stroke. Elsewhere than in such a sandbox, it
/// does nothing.
pub fn kill_all_inside() {
    if SIGNALS_STAY_INSIDE.load(Ordering::Relaxed) {
        // To the kernel, "group 1" is every process but the caller.
        kill_process_group(Pid::INIT, Signal::KILL).ok();
    }
}

fn keep_signals_inside() -> io::Result<()> {
    // A `landlock_ruleset_attr`. With no rule for files, it leaves nested mounts allowed.
    let attributes = [0, 0, LANDLOCK_SCOPE_SIGNAL];
    // SAFETY: the kernel only reads the attributes, of the size that is passed.
    let ruleset = checked(unsafe {
        let size = size_of_val(&attributes);
        libc::syscall(libc::SYS_landlock_create_ruleset, attributes.as_ptr(), size, 0)
    })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let ruleset = unsafe { OwnedFd::from_raw_fd(ruleset.try_into().expect("descriptors fit")) };
    // SAFETY: it touches no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}
