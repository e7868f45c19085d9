//! The guest's executable, in a form that no workload can change if it reaches it through `/proc`.
//!
//! That is a copy in the state folder, behind a read-only mount. Where none can be made, it is a
//! sealed file in memory, which takes milliseconds to fill and to free.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::PathBuf,
    sync::{Mutex, OnceLock},
};

use belljar_linux::{jail, sealed};
use belljar_protocol::{Result, random_id};

use crate::{Home, disk, gc::Collector, step};

pub struct GuestExecutable {
    pub(crate) bytes: &'static [u8],
    /// Sent to a guest that asks for it.
    pub(crate) companion: &'static [u8],
    loading: Mutex<()>,
    loaded: OnceLock<OwnedFd>,
}

impl GuestExecutable {
    pub const fn new(bytes: &'static [u8], companion: &'static [u8]) -> Self {
        Self { bytes, companion, loading: Mutex::new(()), loaded: OnceLock::new() }
    }

    /// All of a process's sandboxes share it.
    pub(crate) fn load(&self, home: &Home) -> Result<&OwnedFd> {
        let _alone = self.loading.lock();
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let mounted = self.on_disk(home).and_then(|path| jail::read_only_program(&path));
        let loaded = step(mounted.or_else(|_| self.seal()), "load the guest")?;
        Ok(self.loaded.get_or_init(|| loaded))
    }

    /// Sandboxes from images also mount it, read-only, as their `sudo`.
    pub(crate) fn on_disk(&self, home: &Home) -> io::Result<PathBuf> {
        let path = home.guests().join(build_stamp()?);
        if !path.exists() {
            fs::create_dir_all(home.guests())?;
            let draft = path.with_extension(random_id(8));
            let write = || {
                let mut file = File::create_new(&draft)?;
                file.write_all(self.bytes)?;
                file.set_permissions(Permissions::from_mode(0o555))?;
                file.sync_data()
            };
            let written = write().and_then(|()| fs::rename(&draft, &path));
            written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        }
        Ok(path)
    }

    fn seal(&self) -> io::Result<OwnedFd> {
        let mut file = sealed::create("belljar-guest")?;
        file.write_all(self.bytes)?;
        sealed::seal(file)
    }
}

pub fn collect_guests(home: &Home, collector: &mut Collector) -> Result<()> {
    let stamp = step(build_stamp(), "look at this program")?;
    // One with an extension is a draft, which another process may be writing.
    let is_of_this_build = |path: &PathBuf| path.file_stem().is_some_and(|stem| *stem == *stamp);
    for guest in disk::children(&home.guests()).filter(|path| !is_of_this_build(path)) {
        let remove = || step(fs::remove_file(&guest), "remove an old guest");
        collector.take("the guest of another build".into(), &guest, remove)?;
    }
    Ok(())
}

/// Tells builds apart sooner than a hash of the guest would.
fn build_stamp() -> io::Result<String> {
    let own = fs::metadata("/proc/self/exe")?;
    Ok(format!("{:x}-{:x}-{:x}-{:x}", own.ino(), own.len(), own.mtime(), own.mtime_nsec()))
}
