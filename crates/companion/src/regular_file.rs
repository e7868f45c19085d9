//! Opens the files that callers name, as the guest's file calls do.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::fd::AsRawFd,
    path::Path,
};

use belljar_linux::open::resolving;
use belljar_protocol::{Code, Error};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

/// Never opens a pipe or a device, and follows no process's link in `/proc`, where the policy
/// could not tell what is read.
pub fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let located = File::from(resolving(CWD, path, flags, Mode::empty(), ResolveFlags::empty())?);
    if !located.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(format!("/proc/self/fd/{}", located.as_raw_fd()))
}

pub fn failure(path: &Path, error: &io::Error) -> Error {
    Error::new(code(error), format_args!("{}: {error}", path.display()))
}

pub fn code(error: &io::Error) -> Code {
    match error.kind() {
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::PermissionDenied => Code::Forbidden,
        ErrorKind::FileTooLarge => Code::TooLarge,
        _ => Code::Refused,
    }
}
