//! Makes the namespaces and maps their ids.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    mount::{MountPropagationFlags, mount_change},
    process::{self, Pid, WaitOptions},
};

use super::Jail;
use crate::{Result, Step, cgroup, sys::checked};

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Clones the sandbox's first process. Returns its id in the launcher, and `None` in it.
pub fn clone(jail: &Jail) -> Result<Option<Pid>> {
    // Both ways into a cgroup avoid `cgroup.procs`, whose lock can take tens of milliseconds.
    let mut unified_group = None;
    for folder in jail.cgroup.folders() {
        if jail.cgroup.unified {
            unified_group = Some(File::open(folder).step(|| "open the cgroup")?);
        } else {
            cgroup::set(folder, "tasks", 0)?;
        }
    }
    if jail.host_id.is_some() {
        rustix::thread::set_thread_groups(&[]).step(|| "leave root's groups")?;
    }
    let (mut mapped, mut announce) = io::pipe().step(|| "make a pipe")?;
    let processes = if jail.shares_processes { 0 } else { libc::CLONE_NEWPID };
    let first = fork(NAMESPACES | processes | libc::CLONE_PARENT, unified_group.as_ref())
        .step(|| "create namespaces")?;

    if let Some(first) = first {
        let user = jail.host_id.unwrap_or(process::geteuid().as_raw());
        let group = jail.host_id.unwrap_or(process::getegid().as_raw());
        map_ids(first, (jail.user_id, user), (jail.user_id, group))?;
        announce.write_all(&[0]).step(|| "wake the sandbox")?;
    } else {
        drop(announce);
        let private =
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC);
        if mapped.read_exact(&mut [0]).is_err() {
            // The launcher failed, and reports why.
            std::process::exit(1);
        }
        private.step(|| "use mounts in a user namespace")?;
    }
    Ok(first)
}

/// A user namespace that, put on a mount, shows the files of `owner` as those of `shown_as`.
pub fn id_mapping(owner: (u32, u32), shown_as: u32) -> Result<OwnedFd> {
    let Some(holder) = fork(libc::CLONE_NEWUSER, None).step(|| "create namespaces")? else {
        // SAFETY: ends the child at once. Its namespace stays reachable until it is reaped.
        unsafe { libc::_exit(0) }
    };
    let namespace = map_ids(holder, (owner.0, shown_as), (owner.1, shown_as)).and_then(|()| {
        File::open(format!("/proc/{}/ns/user", holder.as_raw_pid()))
            .step(|| "open a user namespace")
    });
    process::waitpid(Some(holder), WaitOptions::empty()).step(|| "reap a helper process")?;
    Ok(namespace?.into())
}

fn map_ids(pid: Pid, user: (u32, u32), group: (u32, u32)) -> Result<()> {
    let line = |(inside, outside)| format!("{inside} {outside} 1");
    [("setgroups", "deny".into()), ("uid_map", line(user)), ("gid_map", line(group))]
        .iter()
        .try_for_each(|(file, text)| fs::write(format!("/proc/{}/{file}", pid.as_raw_pid()), text))
        .step(|| "map ids in a user namespace")
}

fn fork(flags: i32, cgroup: Option<&File>) -> io::Result<Option<Pid>> {
    let pid = match cgroup {
        // `clone3` is used only here, as container runtimes often filter it out.
        Some(cgroup) => {
            // The fields of `clone_args`; flags come first and the cgroup last.
            let mut arguments = [0u64; 11];
            arguments[0] = u64::from(flags.cast_unsigned()) | CLONE_INTO_CGROUP;
            arguments[10] = cgroup.as_raw_fd().cast_unsigned().into();
            // SAFETY: with no new stack and no shared memory this is a fork, and `Jail::enter`
            // requires a single thread, so the child inherits no held lock.
            unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) }
        }
        // SAFETY: as above.
        None => unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) },
    };
    Ok(Pid::from_raw(i32::try_from(checked(pid)?).expect("process ids fit")))
}
