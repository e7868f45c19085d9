//! The guest's executable, as a sealed file in memory that all of a process's sandboxes share.
//!
//! A file on the disk would start faster, but a workload that reached it through `/proc` could
//! replace what the user runs next.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::OwnedFd,
    sync::{Mutex, OnceLock},
};

use belljar_linux::Step;
use belljar_protocol::Result;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::unavailable;

pub struct GuestExecutable {
    bytes: &'static [u8],
    loading: Mutex<()>,
    sealed: OnceLock<OwnedFd>,
}

impl GuestExecutable {
    pub const fn new(bytes: &'static [u8]) -> Self {
        Self { bytes, loading: Mutex::new(()), sealed: OnceLock::new() }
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
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        // Kernels before 6.3 do not know `EXEC`, and do not need it.
        let create = |flags| memfd_create("belljar-guest", flags);
        let mut file = File::from(create(flags | MemfdFlags::EXEC).or_else(|_| create(flags))?);
        file.write_all(self.bytes)?;
        fcntl_add_seals(
            &file,
            SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE,
        )?;
        Ok(file.into())
    }
}
