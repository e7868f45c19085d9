//! How long a process has run.

use std::{io, time::Duration};

use rustix::process::Pid;

use crate::sys::checked;

/// The processor time of all its threads, to the nanosecond. `/proc` has that only per thread.
pub fn cpu_time(pid: Pid) -> io::Result<Duration> {
    // The kernel's encoding of a process's scheduler clock, as `clock_getcpuclockid` builds it.
    let clock = (!pid.as_raw_nonzero().get() << 3) | 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec` through the pointer, and does not keep it.
    checked(unsafe { libc::clock_gettime(clock, &raw mut time) })?;
    Ok(Duration::from_secs(time.tv_sec.unsigned_abs())
        + Duration::from_nanos(time.tv_nsec.unsigned_abs()))
}
