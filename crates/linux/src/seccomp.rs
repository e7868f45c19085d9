//! The system calls that a sandbox may not make.
//!
//! Namespaces and mounts stay allowed, so that Chromium and bubblewrap can nest their own sandboxes.

use std::{io, os::fd::RawFd};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, EAFNOSUPPORT, ENOSYS,
    EOPNOTSUPP, EPERM, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, c_long,
    c_ulong, sock_filter,
};

use crate::{gate::Extras, sys::checked};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;
/// Calls from here up belong to x32, whose numbers would pass every rule.
const FIRST_X32_CALL: u32 = 0x4000_0000;

/// The `libc` crate lacks it on some targets.
pub(crate) const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
pub(crate) const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;

/// Programs take ENOSYS as an older kernel and carry on without these.
const ABSENT: &[c_long] = &[
    // Key rings are shared by all of a host user's processes.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // A ring makes calls that seccomp does not see.
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
];

/// Parts of the kernel that are not in a namespace, or are the usual way to attack it.
const FORBIDDEN: &[c_long] = &[
    libc::SYS_acct,
    libc::SYS_bpf,
    libc::SYS_delete_module,
    libc::SYS_finit_module,
    libc::SYS_init_module,
    libc::SYS_kexec_load,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_quotactl,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// Calls that set a file's mode, and which argument holds it.
const SET_MODE: &[(c_long, u32)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
];

/// Calls that make a file, and which argument holds its mode.
const MAKE: &[(c_long, u32)] = &[
    (libc::SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
];

/// Calls that may create a file, and which argument holds the flags; the mode follows them.
const OPEN: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

const SET_ATTRIBUTE: &[c_long] =
    &[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SYS_SETXATTRAT];

/// Calls that fail for any id but the one that is mapped.
const CHANGE_ID: &[c_long] = &[
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setgid,
    libc::SYS_setgroups,
    libc::SYS_setregid,
    libc::SYS_setresgid,
    libc::SYS_setresuid,
    libc::SYS_setreuid,
    libc::SYS_setuid,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

const SET_ID_BITS: u32 = libc::S_ISUID | libc::S_ISGID;
const ALLOW: sock_filter = instruction(BPF_RET, SECCOMP_RET_ALLOW, 0, 0);
const NOTIFY: sock_filter = instruction(BPF_RET, SECCOMP_RET_USER_NOTIF, 0, 0);

pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// For a guest and all below it.
    ///
    /// Where the workload's files belong to the host's root, a file capability set from a nested
    /// user namespace would count on the host, so `files_belong_to_root` turns attributes off.
    pub fn sandbox(files_belong_to_root: bool) -> Self {
        Self::confining(files_belong_to_root, fail(EPERM))
    }

    /// As [`Self::sandbox`], but a gate that [hears modes](Extras::hears_modes) gets to answer a `chmod`
    /// with a setuid or setgid bit. An error here would outrank it. With no listener, the call fails.
    pub(crate) fn image_sandbox(files_belong_to_root: bool) -> Self {
        Self::confining(files_belong_to_root, NOTIFY)
    }

    /// Reports success for every change of an owner or id, and makes none.
    pub(crate) fn single_id() -> Self {
        let mut filter = Self::native_calls_only();
        CHANGE_ID.iter().for_each(|&call| filter.on(call, &[fail(0)]));
        filter.0.push(ALLOW);
        filter
    }

    /// For a sandbox that sees other processes of its user. A low limit could make one dump its
    /// memory, and `renice -u` would slow them all for good.
    pub(crate) fn sparing_neighbours() -> Self {
        let mut filter = Self::native_calls_only();
        let is_own_or_read = [
            argument(0),
            jump(BPF_JEQ, 0, 5, 0),
            argument(2),
            jump(BPF_JEQ, 0, 0, 2),
            load(argument(2).k + 4),
            jump(BPF_JEQ, 0, 1, 0),
            fail(EPERM),
            ALLOW,
        ];
        filter.on(libc::SYS_prlimit64, &is_own_or_read);
        // `PRIO_USER` and `IOPRIO_WHO_USER`.
        for (call, user) in [(libc::SYS_setpriority, 2), (libc::SYS_ioprio_set, 3)] {
            filter.on(call, &[argument(0), jump(BPF_JEQ, user, 0, 1), fail(EPERM), ALLOW]);
        }
        filter.0.push(ALLOW);
        filter
    }

    fn confining(files_belong_to_root: bool, set_id_mode: sock_filter) -> Self {
        let mut filter = Self::native_calls_only();
        for &(call, flags) in OPEN {
            let creates = (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY).cast_unsigned();
            let [mode, test, refuse, allow] = on_set_id(flags + 1, fail(EPERM));
            filter.on(
                call,
                &[argument(flags), jump(BPF_JSET, creates, 0, 3), mode, test, refuse, allow],
            );
        }
        for &(call, mode) in SET_MODE {
            filter.on(call, &on_set_id(mode, set_id_mode));
        }
        for &(call, mode) in MAKE {
            filter.on(call, &on_set_id(mode, fail(EPERM)));
        }
        // Both push keystrokes into a terminal.
        let [stuff, paste] =
            [libc::TIOCSTI, libc::TIOCLINUX].map(|request| u32::try_from(request).expect("small"));
        filter.on(
            libc::SYS_ioctl,
            &[
                argument(1),
                jump(BPF_JEQ, stuff, 1, 0),
                jump(BPF_JEQ, paste, 0, 1),
                fail(EPERM),
                ALLOW,
            ],
        );
        // Other families, such as vsock, can lead out of a network namespace.
        let is = |family: i32, skip| jump(BPF_JEQ, family.cast_unsigned(), skip, 0);
        let families = [
            argument(0),
            is(libc::AF_UNIX, 4),
            is(libc::AF_INET, 3),
            is(libc::AF_INET6, 2),
            is(libc::AF_NETLINK, 1),
            fail(EAFNOSUPPORT),
            ALLOW,
        ];
        filter.on(libc::SYS_socket, &families);
        filter.on(libc::SYS_socketpair, &families);
        let attributes = if files_belong_to_root { SET_ATTRIBUTE } else { &[] };
        for (calls, errno) in [(ABSENT, ENOSYS), (FORBIDDEN, EPERM), (attributes, EOPNOTSUPP)] {
            calls.iter().for_each(|&call| filter.on(call, &[fail(errno)]));
        }
        filter.0.push(ALLOW);
        filter
    }

    /// Stops the calls that a [`Listener`](crate::gate::Listener) hears of, but for an `execve`
    /// with `pass` as its fourth argument, which the kernel ignores.
    pub(crate) fn gate(pass: u64, extras: Extras) -> Self {
        let [low, high] =
            [pass & 0xffff_ffff, pass >> 32].map(|half| half.try_into().expect("half"));
        let mut filter = Self::native_calls_only();
        let check_pass = [
            argument(3),
            jump(BPF_JEQ, low, 0, 3),
            load(argument(3).k + 4),
            jump(BPF_JEQ, high, 0, 1),
            ALLOW,
            NOTIFY,
        ];
        filter.on(libc::SYS_execve, &check_pass);
        filter.on(libc::SYS_execveat, &[NOTIFY]);
        filter.on(libc::SYS_openat2, &[NOTIFY]);
        filter.on(libc::SYS_linkat, &[NOTIFY]);
        #[cfg(target_arch = "x86_64")]
        filter.on(libc::SYS_link, &[NOTIFY]);
        if extras.hears_modes {
            for &(call, mode) in SET_MODE {
                filter.on(call, &on_set_id(mode, NOTIFY));
            }
        }
        if extras.hears_modes || extras.hears_sockets {
            // The kernel allows a second listener once ours is closed. It could let those calls go on.
            let listens = u32::try_from(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER).expect("a low bit");
            let second = [argument(1), jump(BPF_JSET, listens, 0, 1), fail(libc::EBUSY), ALLOW];
            filter.on(libc::SYS_seccomp, &second);
        }
        if extras.hears_renames {
            filter.on(libc::SYS_renameat2, &[NOTIFY]);
            filter.on(SYS_RENAMEAT, &[NOTIFY]);
            #[cfg(target_arch = "x86_64")]
            filter.on(libc::SYS_rename, &[NOTIFY]);
        }
        if extras.hears_sockets {
            let is = |family: i32, skip| jump(BPF_JEQ, family.cast_unsigned(), skip, 0);
            let families =
                [argument(0), is(libc::AF_INET, 2), is(libc::AF_INET6, 1), ALLOW, NOTIFY];
            filter.on(libc::SYS_socket, &families);
        }
        if extras.keeps_dumpable {
            let option = libc::PR_SET_DUMPABLE.cast_unsigned();
            filter.on(libc::SYS_prctl, &[argument(0), jump(BPF_JEQ, option, 0, 1), fail(0), ALLOW]);
        }
        // Spares the usual call for a Unix socket. One that passes unheard finds no way out.
        let unix = u32::try_from(size_of::<libc::sockaddr_un>()).expect("small");
        filter.on(libc::SYS_connect, &[argument(2), jump(BPF_JEQ, unix, 0, 1), ALLOW, NOTIFY]);
        filter.0.push(ALLOW);
        filter
    }

    fn native_calls_only() -> Self {
        Self(vec![
            load(4),
            jump(BPF_JEQ, ARCHITECTURE, 1, 0),
            fail(ENOSYS),
            load(0),
            jump(BPF_JGE, FIRST_X32_CALL, 0, 1),
            fail(ENOSYS),
        ])
    }

    /// Applies to this thread and all that it starts.
    pub fn install(&self) -> io::Result<()> {
        // Without SPEC_ALLOW, kernels before 5.16 slow every filtered process with SSBD. gVisor
        // does not know it.
        match self.install_with(libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => self.install_with(0),
            result => result,
        }
        .map(drop)
    }

    /// Returns the listener's descriptor. Does not allocate.
    pub(crate) fn install_with_listener(&self) -> io::Result<RawFd> {
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // Since Linux 5.19 a call that has been heard need not fail for a signal with a handler.
        let listener = match self
            .install_with(listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => self.install_with(listen),
            result => result,
        };
        Ok(listener?.try_into().expect("descriptors fit"))
    }

    fn install_with(&self, flags: c_ulong) -> io::Result<c_long> {
        let length = u16::try_from(self.0.len()).expect("filters are short");
        let program = libc::sock_fprog { len: length, filter: self.0.as_ptr().cast_mut() };
        // SAFETY: the kernel only reads `program` and the `length` instructions behind it.
        checked(unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        })
    }

    /// Every path through `rule` must return.
    fn on(&mut self, call: c_long, rule: &[sock_filter]) {
        let call = u32::try_from(call).expect("call numbers are small");
        self.0.push(jump(BPF_JEQ, call, 0, u8::try_from(rule.len()).expect("rules are short")));
        self.0.extend_from_slice(rule);
    }
}

fn on_set_id(mode: u32, action: sock_filter) -> [sock_filter; 4] {
    [argument(mode), jump(BPF_JSET, SET_ID_BITS, 0, 1), action, ALLOW]
}

#[expect(clippy::cast_possible_truncation, reason = "libc types these 16-bit codes as u32")]
const fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// Loads the word at `offset` of `seccomp_data`.
fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

/// The low half, which is all that the kernel reads of the arguments judged here.
fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    instruction(BPF_JMP | test, value, skip_if_true, skip_if_false)
}

fn fail(errno: i32) -> sock_filter {
    instruction(BPF_RET, SECCOMP_RET_ERRNO | errno.cast_unsigned(), 0, 0)
}
