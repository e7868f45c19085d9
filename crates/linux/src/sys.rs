//! Helpers around raw system calls.

use std::io;

/// Turns libc's "-1 and errno" into a result.
pub(crate) fn checked<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
