//! A program on the disk that those who run it cannot change.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::{Access, CWD, access},
    mount::open_tree,
    process::{self, WaitOptions},
};

use super::sources::{CLONE_TREE, READ_ONLY, set_attributes};
use crate::spawn::vfork;

/// The file at `path`, on a read-only mount of its own that is attached nowhere.
pub fn read_only_program(path: &Path) -> io::Result<OwnedFd> {
    // The new mount would keep a `noexec`.
    access(path, Access::EXEC_OK)?;
    let path = CString::new(path.as_os_str().as_bytes())?;
    mount(&path).or_else(|_| mount_in_namespaces(&path))
}

fn mount(path: &CStr) -> io::Result<OwnedFd> {
    let tree = open_tree(CWD, path, CLONE_TREE)?;
    set_attributes(&tree, READ_ONLY, None).map(|()| tree)
}

/// An ordinary user can mount only there. The child leaves the descriptor in our table.
fn mount_in_namespaces(path: &CStr) -> io::Result<OwnedFd> {
    type Job<'a> = (&'a CStr, io::Result<OwnedFd>);
    extern "C" fn child(job: *mut c_void) -> c_int {
        // SAFETY: it is the `Job` below, whose owner is suspended while we run.
        let (path, outcome) = unsafe { &mut *job.cast::<Job<'_>>() };
        *outcome = mount(path);
        0
    }
    let mut job: Job<'_> = (path, Err(io::ErrorKind::Interrupted.into()));
    let flags = libc::CLONE_FILES | libc::CLONE_NEWUSER | libc::CLONE_NEWNS;
    // SAFETY: `child` takes a `Job`, and allocates nothing.
    let pid = unsafe { vfork(child, flags, (&raw mut job).cast()) }?;
    rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()))?;
    job.1
}
