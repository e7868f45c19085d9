//! Root for one process and its descendants, where only one id is mapped.
//!
//! The process enters a user namespace of its own, in which the sandbox's user goes by another id.
//! It gains nothing outside that namespace: the mounts, the network and the guest belong to the one
//! above, and the seccomp filters stay.

use std::{fs, io};

use rustix::process::{getegid, geteuid};

use crate::{seccomp::Filter, sys::checked};

/// Where a sandbox from an image has the guest's executable. Links to it act by their names.
pub const PROGRAM: &str = "/.belljar/sudo";
/// They expect root, which they are in an image's own containers.
pub const PACKAGE_MANAGERS: &[&str] =
    &["apk", "apt", "apt-get", "dnf", "dpkg", "microdnf", "pacman", "yum", "zypper"];

/// From then on, calls that would change an owner or id succeed and do nothing. The process must
/// have one thread.
pub fn assume(user: u32, group: u32) -> io::Result<()> {
    let (own_user, own_group) = (geteuid().as_raw(), getegid().as_raw());
    if (user, group) == (own_user, own_group) {
        return Ok(());
    }
    // SAFETY: this flag touches neither memory nor descriptors.
    checked(unsafe { libc::unshare(libc::CLONE_NEWUSER) })?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {own_user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {own_group} 1"))?;
    Filter::single_id().install()
}
