//! A native sandbox as data ([`Jail`]), and the code that enters it.
//!
//! The *launcher* is a single-threaded process with its owner's rights. It clones the sandbox's
//! first process as a sibling, maps its ids and exits. That process builds the filesystem, gives up
//! its privileges and goes on as the guest.

mod cover;
mod filesystem;
mod namespaces;
pub mod neighbours;
mod plan;
mod program;
mod sources;

use std::io;

pub use cover::{hide, is_pin};
pub use filesystem::Layers;
pub use plan::{Content, Entry, Jail, Kind, Mount};
pub use program::read_only_program;
use rustix::process::{DumpableBehavior, Gid, Pid, Uid, set_dumpable_behavior};

use self::sources::Sources;
use crate::{Result, Step, capabilities, network, seccomp::Filter};

pub enum Side {
    /// In the launcher, with the id of the sandbox's first process.
    Launcher(Pid),
    /// In the sandbox's first process, fully confined, with the layers of its draft if it is one.
    Inside(Option<Layers>),
}

impl Jail {
    /// Returns twice, as `fork` does. The process must have one thread.
    ///
    /// `hide_paths` runs inside, just before the privileges go. A thread that it starts keeps them.
    pub fn enter(&self, hide_paths: impl FnOnce() -> io::Result<()>) -> Result<Side> {
        // Only root can open the sources from outside, and only from outside is it still root.
        let early = self.host_id.map(|_| Sources::open(self)).transpose()?;
        if let Some(first) = namespaces::clone(self)? {
            return Ok(Side::Launcher(first));
        }
        if self.shares_processes {
            neighbours::spare()?;
        }
        let sources = early.map_or_else(|| Sources::open(self), Ok)?;
        // The namespace has no uid 0, so this change keeps the capabilities.
        let (user, group) = (Uid::from_raw(self.user_id), Gid::from_raw(self.user_id));
        rustix::thread::set_thread_res_gid(group, group, group)
            .and_then(|()| rustix::thread::set_thread_res_uid(user, user, user))
            .step(|| "become the sandbox's user")?;
        rustix::system::sethostname(self.hostname.as_bytes()).step(|| "set the host name")?;
        network::raise_loopback().step(|| "bring up the loopback interface")?;

        let files_belong_to_root = sources.writes_as_root;
        let layers = filesystem::build(self, sources)?;
        hide_paths().step(|| "hide the paths that the policy names")?;

        set_dumpable_behavior(DumpableBehavior::NotDumpable).step(|| "hide the guest's memory")?;
        capabilities::confine().step(|| "drop capabilities")?;
        let filter = if self.is_image { Filter::image_sandbox } else { Filter::sandbox };
        filter(files_belong_to_root).install().step(|| "install the seccomp filter")?;
        Ok(Side::Inside(layers))
    }
}
