//! Stops a process at `execve` until a listener lets it go on: seccomp user notification.
//!
//! The kernel reads a call's arguments again after the answer, so another thread can change them in
//! between. That makes this a guard rail, and no boundary.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::File,
    io, mem,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::fs::FileExt,
    },
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::Pid,
};

use crate::{
    seccomp::{Filter, SYS_FCHMODAT2, SYS_RENAMEAT},
    sys::checked,
};

/// Runs each side on the processor that the other is leaving. Since Linux 6.6.
const SYNC_WAKE_UP: libc::c_ulong = 1;
/// No architecture has smaller pages, so a block is either all readable or not at all.
const BLOCK: u64 = 4096;

/// Hears of the calls of one started program and all its descendants. Once it is dropped, they fail.
pub struct Listener(OwnedFd);

/// What a gate does in some sandboxes only.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extras {
    pub hears_renames: bool,
    /// Those with a setuid or setgid bit, in a jail whose root is an image.
    pub hears_modes: bool,
    pub hears_sockets: bool,
    /// `PR_SET_DUMPABLE` does nothing. A listener without capabilities could not read the
    /// arguments of an undumpable process, or of its forks.
    pub keeps_dumpable: bool,
}

/// Tries whether this kernel can gate. The caller has given up gaining privileges.
pub fn probe() -> io::Result<()> {
    // A filter stays with the thread that installs it.
    let install = || Filter::gate(0, Extras::default()).install_with_listener();
    let listener = std::thread::spawn(install).join().expect("it does not panic")?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    drop(unsafe { OwnedFd::from_raw_fd(listener) });
    Ok(())
}

/// A thread that is stopped in a system call.
#[derive(Debug, Clone, Copy)]
pub struct Stopped {
    id: u64,
    pub thread: Pid,
    pub call: Call,
}

/// Addresses are in the thread's [`Memory`].
#[derive(Debug, Clone, Copy)]
pub enum Call {
    /// A relative `path` starts at the descriptor `base`, or else at the working folder.
    Execute { base: Option<RawFd>, path: u64, argv: u64 },
    /// `openat2`, whose mode a filter cannot see.
    Open { how: u64 },
    /// `link`, with the file that gets another name. No watch on its folder hears of that.
    Link { base: Option<RawFd>, path: u64 },
    /// `rename`, with what gets a new name.
    Rename { base: Option<RawFd>, path: u64 },
    /// `chmod` with a setuid or setgid bit, on `base` itself without a `path`. It must never go on.
    SetMode { base: Option<RawFd>, path: Option<u64>, mode: u64 },
    /// `connect`, which is how a sandbox's network leads anywhere.
    Connect { socket: RawFd, address: u64, length: u64 },
    /// `socket`, for IPv4 or IPv6. `kind` has the flags in it.
    Socket { family: i32, kind: i32, protocol: i32 },
}

pub enum Heard {
    Call(Stopped),
    Nothing,
    /// No process is left.
    End,
}

impl Listener {
    pub(crate) fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: this request takes its argument by value. Older kernels refuse it.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(descriptor)
    }

    /// Never waits.
    pub fn receive(&self) -> io::Result<Heard> {
        loop {
            // The request below ignores O_NONBLOCK.
            let mut state = [PollFd::new(&self.0, PollFlags::IN)];
            match poll(&mut state, Some(&Timespec::default())).map(|_| state[0].revents()) {
                Ok(events) if events.contains(PollFlags::IN) => {}
                Ok(events) if events.contains(PollFlags::HUP) => return Ok(Heard::End),
                Ok(events) if events.is_empty() => return Ok(Heard::Nothing),
                // A signal came while the kernel waited for the listener's lock.
                Ok(_) | Err(Errno::INTR) => continue,
                Err(error) => return Err(error.into()),
            }
            // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel demands it.
            let mut heard: libc::seccomp_notif = unsafe { mem::zeroed() };
            let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
            // SAFETY: the request writes one `seccomp_notif`.
            match checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut heard) }) {
                Ok(_) => return Ok(Heard::Call(Stopped::from(&heard))),
                // The call was interrupted meanwhile, or we were.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether the thread is still in this call, and so its id was its own all along.
    pub fn holds(&self, stopped: &Stopped) -> bool {
        self.ask(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &stopped.id)
    }

    /// Lets the call go on, or fails it.
    pub fn answer(&self, stopped: &Stopped, answer: Result<(), Errno>) {
        let go_on = u32::try_from(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE).expect("a low bit");
        let (error, flags) =
            answer.map_or_else(|error| (-error.raw_os_error(), 0), |()| (0, go_on));
        let response = libc::seccomp_notif_resp { id: stopped.id, val: 0, error, flags };
        self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &response);
    }

    /// Ends the call with a copy of `descriptor` as its result.
    pub fn answer_with(&self, stopped: &Stopped, descriptor: BorrowedFd<'_>, close_on_exec: bool) {
        let addition = libc::seccomp_notif_addfd {
            id: stopped.id,
            flags: u32::try_from(libc::SECCOMP_ADDFD_FLAG_SEND).expect("a low bit"),
            srcfd: descriptor.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // A signal to the listener would leave the call answered with 0, and no descriptor added.
        let mask = crate::spawn::set_signal_mask(u64::MAX);
        let added = self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
        crate::spawn::set_signal_mask(mask);
        if !added {
            self.answer(stopped, Err(Errno::MFILE));
        }
    }

    /// Ends the call with `outcome`, without the kernel making it.
    pub fn answer_instead(&self, stopped: &Stopped, outcome: Result<(), Errno>) {
        let error = outcome.map_or_else(|error| -error.raw_os_error(), |()| 0);
        let response = libc::seccomp_notif_resp { id: stopped.id, val: 0, error, flags: 0 };
        self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &response);
    }

    /// False if the call that `argument` names is over.
    fn ask<T>(&self, request: libc::Ioctl, argument: &T) -> bool {
        loop {
            // SAFETY: the requests that come here only read one value, of the type passed with them.
            match checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw const *argument) })
            {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.is_ok(),
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<&libc::seccomp_notif> for Stopped {
    fn from(heard: &libc::seccomp_notif) -> Self {
        let [first, second, third, ..] = heard.data.args;
        #[expect(clippy::cast_possible_truncation, reason = "the kernel reads an int")]
        let base = Some(first as RawFd).filter(|base| *base != libc::AT_FDCWD);
        let call = match heard.data.nr.into() {
            libc::SYS_execve => Call::Execute { base: None, path: first, argv: second },
            libc::SYS_execveat => Call::Execute { base, path: second, argv: third },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => Call::Link { base: None, path: first },
            libc::SYS_linkat => Call::Link { base, path: second },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename => Call::Rename { base: None, path: first },
            SYS_RENAMEAT | libc::SYS_renameat2 => Call::Rename { base, path: second },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => Call::SetMode { base: None, path: Some(first), mode: second },
            libc::SYS_fchmod => Call::SetMode { base, path: None, mode: second },
            libc::SYS_fchmodat | SYS_FCHMODAT2 => {
                Call::SetMode { base, path: Some(second), mode: third }
            }
            #[expect(clippy::cast_possible_truncation, reason = "the kernel reads ints")]
            libc::SYS_connect => Call::Connect {
                socket: first as RawFd,
                address: second,
                length: (third as u32).into(),
            },
            #[expect(clippy::cast_possible_truncation, reason = "the kernel reads ints")]
            libc::SYS_socket => {
                Call::Socket { family: first as i32, kind: second as i32, protocol: third as i32 }
            }
            _ => Call::Open { how: third },
        };
        let thread = Pid::from_raw(heard.pid.cast_signed()).expect("descendants have an id here");
        Self { id: heard.id, thread, call }
    }
}

/// Another process's memory. Each block is fetched once, which for most calls means two or three.
pub struct Memory {
    thread: Pid,
    blocks: HashMap<u64, Vec<u8>>,
}

impl Memory {
    pub fn of(thread: Pid) -> Self {
        Self { thread, blocks: HashMap::new() }
    }

    pub fn word(&mut self, address: u64) -> Result<u64, Errno> {
        let mut bytes = [0; 8];
        let first = self.rest_of_block(address)?;
        let taken = first.len().min(bytes.len());
        bytes[..taken].copy_from_slice(&first[..taken]);
        if let rest @ [_, ..] = &mut bytes[taken..] {
            rest.copy_from_slice(&self.rest_of_block(address + taken as u64)?[..8 - taken]);
        }
        Ok(u64::from_ne_bytes(bytes))
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let rest = self.rest_of_block(address + bytes.len() as u64)?;
            bytes.extend(rest.iter().take(length - bytes.len()));
        }
        Ok(bytes)
    }

    /// The bytes up to a NUL, or `None` if there are more than `most`.
    pub fn string(&mut self, address: u64, most: usize) -> Result<Option<Vec<u8>>, Errno> {
        let mut string = Vec::new();
        while string.len() <= most {
            let bytes = self.rest_of_block(address + string.len() as u64)?;
            let end = bytes.iter().position(|byte| *byte == 0);
            string.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(Some(string).filter(|string| string.len() <= most))
    }

    #[expect(clippy::cast_possible_truncation, reason = "only 64-bit machines are supported")]
    fn rest_of_block(&mut self, address: u64) -> Result<&[u8], Errno> {
        let start = address - address % BLOCK;
        let block = match self.blocks.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let mut block = vec![0u8; BLOCK as usize];
                let ours =
                    libc::iovec { iov_base: block.as_mut_ptr().cast(), iov_len: block.len() };
                let theirs = libc::iovec { iov_base: start as *mut _, ..ours };
                let pid = self.thread.as_raw_pid();
                // SAFETY: writes only to `block`; the other address is the other process's.
                if unsafe { libc::process_vm_readv(pid, &ours, 1, &theirs, 1, 0) } == -1 {
                    match Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO) {
                        // Some containers' filters refuse the call, though the right is there.
                        Errno::PERM | Errno::NOSYS => File::open(format!("/proc/{pid}/mem"))
                            .map_err(|_| Errno::PERM)?
                            .read_exact_at(&mut block, start)
                            .map_err(|_| Errno::FAULT)?,
                        error => return Err(error),
                    }
                }
                place.insert(block)
            }
        };
        Ok(&block[(address - start) as usize..])
    }
}
