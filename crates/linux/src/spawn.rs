//! Starts a program without copying the caller's address space, with more control than
//! `posix_spawn` gives.

use std::{
    convert::Infallible,
    ffi::{CString, OsStr, c_char, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    ptr,
};

use rustix::{
    process::{self, Pid, Resource, Rlimit, WaitOptions},
    rand::{GetRandomFlags, getrandom},
};

use crate::{
    gate::{Extras, Listener},
    seccomp::Filter,
    sys::checked,
};

/// A program to start in a new session, with default signal handling.
pub struct Spawn<'a> {
    /// Not looked up on `PATH`.
    pub program: &'a Path,
    pub argv: &'a [&'a OsStr],
    /// `NAME=value` entries.
    pub env: &'a [CString],
    pub folder: &'a Path,
    /// Each descriptor and its number in the child. All others must be close-on-exec.
    pub descriptors: &'a [(BorrowedFd<'a>, RawFd)],
    /// Becomes the controlling terminal.
    pub terminal: Option<BorrowedFd<'a>>,
    /// Orphans among its descendants become its children, in place of init's.
    pub subreaper: bool,
    /// Soft and hard limits.
    pub limits: &'a [(Resource, u64)],
}

/// All that the child reads. It shares our memory and so must not allocate.
struct Prepared<'a> {
    spawn: &'a Spawn<'a>,
    program: CString,
    folder: CString,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    parked: Vec<RawFd>,
    gate: Option<&'a mut Gate>,
    error: Option<io::Error>,
}

struct Gate {
    filter: Filter,
    /// Takes the child's own `execve` through, as the parent is suspended and cannot answer.
    pass: u64,
    listener: Option<OwnedFd>,
}

impl Spawn<'_> {
    /// Returns once the program runs. The caller must reap it.
    pub fn start(&self) -> io::Result<Pid> {
        self.launch(None)
    }

    /// Like [`Self::start`], but all that the program goes on to execute waits for the listener.
    pub fn start_behind_gate(&self, extras: Extras) -> io::Result<(Pid, Listener)> {
        let mut pass = [0; 8];
        getrandom(&mut pass, GetRandomFlags::empty())?;
        let pass = u64::from_ne_bytes(pass);
        let mut gate = Gate { filter: Filter::gate(pass, extras), pass, listener: None };
        let pid = self.launch(Some(&mut gate)).map_err(|error| match error.raw_os_error() {
            Some(libc::EBUSY) => io::Error::other(
                "the exec gate cannot be set up below another seccomp listener, such as that of \
                 another Belljar sandbox",
            ),
            _ => error,
        })?;
        let listener = gate.listener.ok_or_else(|| io::Error::other("it was killed at once"))?;
        Ok((pid, Listener::new(listener)))
    }

    fn launch(&self, gate: Option<&mut Gate>) -> io::Result<Pid> {
        // The child makes the listener in our table, and only then takes a table of its own.
        let shared = if gate.is_some() { libc::CLONE_FILES } else { 0 };
        let c_string = |text: &OsStr| CString::new(text.as_bytes());
        let pointers = |strings: &[CString]| {
            strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
        };
        let argv = self.argv.iter().map(|word| c_string(word)).collect::<Result<Vec<_>, _>>()?;
        let mut prepared = Prepared {
            spawn: self,
            program: c_string(self.program.as_os_str())?,
            folder: c_string(self.folder.as_os_str())?,
            argv: pointers(&argv),
            env: pointers(self.env),
            parked: vec![-1; self.descriptors.len()],
            gate,
            error: None,
        };

        // SAFETY: `child` takes a `Prepared`, and allocates nothing.
        let pid = unsafe { vfork(child, shared, (&raw mut prepared).cast()) }?;
        match prepared.error {
            None => Ok(pid),
            Some(error) => {
                process::waitpid(Some(pid), WaitOptions::empty())?;
                Err(error)
            }
        }
    }
}

/// Runs `child` in a new process, on our memory, and returns once that has executed or exited.
///
/// # Safety
///
/// `child` must be sound for `argument`, and must neither allocate nor take a lock.
pub(crate) unsafe fn vfork(
    child: extern "C" fn(*mut c_void) -> c_int,
    flags: c_int,
    argument: *mut c_void,
) -> io::Result<Pid> {
    #[repr(align(16))]
    struct Stack(MaybeUninit<[u8; 32 << 10]>);
    let mut stack = Stack(MaybeUninit::uninit());
    // No handler of ours may run in the child.
    let mask = set_signal_mask(u64::MAX);
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this thread, so the child alone uses `stack` and `argument`, and
    // both outlive that use.
    let pid =
        checked(unsafe { libc::clone(child, stack.0.as_mut_ptr().add(1).cast(), flags, argument) });
    set_signal_mask(mask);
    Ok(Pid::from_raw(pid?).expect("clone returns a positive id"))
}

impl Gate {
    fn install(&mut self) -> io::Result<u64> {
        let listener = self.filter.install_with_listener()?;
        // SAFETY: the descriptor is new, and in the table that is still shared with the parent.
        self.listener = Some(unsafe { OwnedFd::from_raw_fd(listener) });
        let unshare = libc::CLOSE_RANGE_UNSHARE;
        // SAFETY: copies the table and closes nothing. Containers filter `unshare` itself out.
        checked(unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, unshare) })?;
        Ok(self.pass)
    }
}

extern "C" fn child(prepared: *mut c_void) -> c_int {
    // SAFETY: `start` passes its `Prepared` and is suspended while we run.
    let prepared = unsafe { &mut *prepared.cast::<Prepared<'_>>() };
    let Err(error) = prepared.execute();
    prepared.error = Some(error);
    127
}

impl Prepared<'_> {
    fn execute(&mut self) -> io::Result<Infallible> {
        let spawn = self.spawn;
        let pass = self.gate.as_deref_mut().map_or(Ok(0), Gate::install)?;
        // rustix asserts that it returns an id, and gVisor returns 0.
        // SAFETY: it touches no memory.
        checked(unsafe { libc::setsid() })?;
        if let Some(terminal) = spawn.terminal {
            process::ioctl_tiocsctty(terminal)?;
        }
        if spawn.subreaper {
            match process::set_child_subreaper(Some(Pid::INIT)) {
                // An older gVisor gives every orphan to the first process.
                Err(rustix::io::Errno::INVAL) => {}
                set => set?,
            }
        }
        // A source may sit on another's target, so all move out of the way first.
        let above = spawn.descriptors.iter().map(|(_, target)| target + 1).max().unwrap_or(0);
        for (parked, (source, _)) in self.parked.iter_mut().zip(spawn.descriptors) {
            // SAFETY: duplicates a borrowed descriptor, in the child's own table.
            *parked =
                checked(unsafe { libc::fcntl(source.as_raw_fd(), libc::F_DUPFD_CLOEXEC, above) })?;
        }
        for (parked, (_, target)) in self.parked.iter().zip(spawn.descriptors) {
            // SAFETY: replaces a descriptor in the child's own table, where nothing owns it.
            checked(unsafe { libc::dup2(*parked, *target) })?;
        }
        for &(resource, limit) in spawn.limits {
            let limit = Some(limit.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
            process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
        process::chdir(self.folder.as_c_str())?;
        for signal in 1..=libc::SIGRTMAX() {
            // SAFETY: the default action runs no code of ours. Signals that cannot be set fail harmlessly.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        set_signal_mask(0);
        let (argv, env) = (self.argv.as_ptr(), self.env.as_ptr());
        // SAFETY: both arrays end in null, and their strings outlive the call.
        unsafe { libc::syscall(libc::SYS_execve, self.program.as_ptr(), argv, env, pass) };
        Err(io::Error::last_os_error())
    }
}

/// Returns the mask from before.
pub(crate) fn set_signal_mask(mask: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: both pointers lead to signal sets of the size that is passed.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &raw const mask,
            &raw mut before,
            8,
        )
    };
    before
}
