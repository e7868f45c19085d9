//! Keeps a sandbox that has no PID namespace from acting on the processes beside it. Its user
//! namespace already hides their memory, variables and open files.

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use crate::{Result, Step, seccomp::Filter, sys::checked};

/// Since Linux 6.12.
const LANDLOCK_SCOPE_SIGNAL: u64 = 1 << 1;

/// Applies to this process and all that it starts. It must have one thread.
pub fn spare() -> Result<()> {
    keep_signals_inside().step(|| "confine signals with Landlock, as Linux can since 6.12")?;
    Filter::own_limits_only().install().step(|| "install the seccomp filter")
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
