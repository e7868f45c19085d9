//! Descriptors that a process inherits.

use std::io;

use crate::sys::checked;

/// Closes whatever the parent leaked above the standard streams.
///
/// Call it first in `main`, before anything owns a descriptor.
pub fn close_inherited() -> io::Result<()> {
    // gVisor refuses a higher bound.
    // SAFETY: at the start of `main`, no value in this process owns a descriptor above 2.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, i32::MAX, 0) }).map(drop)
}
