//! The guest's executable, as a sealed file in memory that all of a process's sandboxes share.
//!
//! A file on the disk would start faster, but a workload that reached it through `/proc` could
//! replace what the user runs next.

use std::{
    io::{self, Write},
    os::fd::OwnedFd,
    sync::{Mutex, OnceLock},
};

use belljar_linux::{Step, sealed};
use belljar_protocol::Result;

use crate::unavailable;

pub struct GuestExecutable {
    pub(crate) bytes: &'static [u8],
    /// Sent to a guest that asks for it.
    pub(crate) companion: &'static [u8],
    loading: Mutex<()>,
    sealed: OnceLock<OwnedFd>,
}

impl GuestExecutable {
    pub const fn new(bytes: &'static [u8], companion: &'static [u8]) -> Self {
        Self { bytes, companion, loading: Mutex::new(()), sealed: OnceLock::new() }
    }

    /// The first call takes a millisecond or two, which a caller may spend on another thread.
    pub fn load(&self) -> Result<&OwnedFd> {
        let _alone = self.loading.lock();
        if let Some(sealed) = self.sealed.get() {
            return Ok(sealed);
        }
        let sealed = self.seal().step(|| "load the guest").map_err(unavailable)?;
        Ok(self.sealed.get_or_init(|| sealed))
    }

    fn seal(&self) -> io::Result<OwnedFd> {
        let mut file = sealed::create("belljar-guest")?;
        file.write_all(self.bytes)?;
        sealed::seal(file)
    }
}
