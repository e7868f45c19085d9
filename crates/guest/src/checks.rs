//! Checks what a caller asks a process to start with, so that a failure names its field.

use std::path::Path;

use belljar_protocol::{Error, Result};
use rustix::fs::{Access, access};

/// The kernel's limit on one `NAME=value`, with its final NUL.
const MAX_VARIABLE: usize = 128 << 10;

pub fn variables<'a>(env: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<()> {
    for (name, value) in env {
        let problem = if name.is_empty() || name.contains(['=', '\0']) {
            "is not a valid name for a variable"
        } else if value.contains('\0') {
            "has a NUL character in its value"
        } else if name.len() + value.len() + 2 > MAX_VARIABLE {
            "is longer than 128 KiB"
        } else {
            continue;
        };
        return Err(Error::invalid("env", format_args!("{name:?} {problem}")));
    }
    Ok(())
}

/// A process can start in `path`.
pub fn folder(field: &str, path: &Path) -> Result<()> {
    // The final dot makes a file fail as "not a directory".
    access(path.join("."), Access::EXEC_OK).map_err(|error| unusable(field, path, &error))
}

/// The request is well formed, but the file that it names is not as it must be.
pub fn unusable(field: &str, path: &Path, cause: &dyn std::fmt::Display) -> Error {
    let message = format_args!("cannot use {}: {cause}", path.display());
    Error { field: Some(field.into()), ..Error::refused(message) }
}
