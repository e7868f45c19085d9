//! The guest's ends of PTYs and pipes. They never block, and hold no buffer while idle.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use belljar_protocol::frame::TerminalSize;
use rustix::{
    buffer::spare_capacity,
    fs::{Mode, open},
    io::{Errno, ioctl_fionbio, ioctl_fionread},
    pipe::{PipeFlags, pipe_with},
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt},
    termios::{Winsize, tcsetwinsize},
};
use tokio::io::{Interest, unix::AsyncFd};

const READ_SIZE: usize = 64 << 10;
/// More than the kernel buffers for a PTY.
const PTY_CAPACITY: usize = 256 << 10;

/// Our end of a PTY or pipe. Each constructor also returns the end for the process.
pub struct Channel {
    fd: AsyncFd<OwnedFd>,
    is_terminal: bool,
}

impl Channel {
    pub fn terminal(size: TerminalSize) -> io::Result<(Self, OwnedFd)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let theirs = match ioctl_tiocgptpeer(&master, flags) {
            // gVisor knows it only by name.
            Err(Errno::NOTTY) => open(ptsname(&master, [])?, flags.into(), Mode::empty()),
            opened => opened,
        }?;
        let ours = Self::new(master, Interest::READABLE | Interest::WRITABLE, true)?;
        ours.resize(size)?;
        Ok((ours, theirs))
    }

    /// A pipe that we read.
    pub fn from_process() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        Ok((Self::new(ours, Interest::READABLE, false)?, theirs))
    }

    /// A pipe that we write.
    pub fn to_process() -> io::Result<(Self, OwnedFd)> {
        let (theirs, ours) = pipe_with(PipeFlags::CLOEXEC)?;
        Ok((Self::new(ours, Interest::WRITABLE, false)?, theirs))
    }

    fn new(fd: OwnedFd, interest: Interest, is_terminal: bool) -> io::Result<Self> {
        ioctl_fionbio(&fd, true)?;
        Ok(Self { fd: register(fd, interest)?, is_terminal })
    }

    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        let size = Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(self, size)?)
    }

    /// The next bytes, or `None` once every other end is closed. Cancelling loses nothing.
    pub async fn read(&self) -> Option<Vec<u8>> {
        // Endless output must not keep other tasks from running.
        tokio::task::yield_now().await;
        let bytes = self.fd.async_io(Interest::READABLE, |_| self.read_now()).await;
        // A PTY reports its end as an error.
        bytes.ok().filter(|bytes| !bytes.is_empty())
    }

    /// What has been written so far, without waiting. It ends even if a writer goes on.
    pub fn drain(&self) -> impl Iterator<Item = Vec<u8>> {
        // A PTY's count leaves out bytes that are still on their way through the kernel.
        let mut left = match self.is_terminal {
            true => PTY_CAPACITY,
            false => ioctl_fionread(self).map_or(0, |count| count.try_into().unwrap_or(0)),
        };
        std::iter::from_fn(move || {
            let bytes = (left > 0).then(|| self.read_now().ok())??;
            left = left.saturating_sub(bytes.len());
            (!bytes.is_empty()).then_some(bytes)
        })
    }

    fn read_now(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(READ_SIZE);
        rustix::io::read(self, spare_capacity(&mut bytes))?;
        bytes.shrink_to_fit();
        Ok(bytes)
    }

    /// Waits for room, and returns how many bytes were taken. Cancelling writes nothing.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            let mut ready = self.fd.writable().await?;
            match rustix::io::write(self, bytes) {
                // A full PTY that nobody holds stays "ready" for ever.
                Err(Errno::AGAIN) if ready.ready().is_write_closed() => Err(Errno::PIPE)?,
                Err(Errno::AGAIN) => ready.clear_ready(),
                written => return Ok(written?),
            }
        }
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes).await?..];
        }
        Ok(())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.get_ref().as_fd()
    }
}

/// Lets tasks wait for `fd`.
#[expect(deprecated, reason = "unsound only for a type that can change its descriptor")]
pub fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    AsyncFd::with_interest(fd, interest)
}
