//! What the guest needs from each of its parts.

use std::{path::Path, rc::Rc};

use crate::routes::Routes;

/// On the sandbox's own lasting disk: saved sessions, and output too long for memory. The workload
/// can change what is here, and the disk can be full.
pub fn state_folder() -> &'static Path {
    Path::new(&belljar_protocol::places::here().state)
}

pub trait Service {
    fn register(self: Rc<Self>, routes: &mut Routes);

    /// Whether a command that a caller started is still running, which keeps the sandbox awake.
    fn busy(&self) -> bool {
        false
    }

    /// Keeps what the next start needs. The workload's processes have just been killed.
    fn save(&self) -> std::io::Result<()> {
        Ok(())
    }
}
