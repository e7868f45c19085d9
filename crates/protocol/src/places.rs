//! Where a sandbox's folders are. Only a runtime without a filesystem of its own moves them.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::{COMPONENTS, GUEST_STATE, HOME, WORKSPACE};

static HERE: OnceLock<Places> = OnceLock::new();

/// Absolute paths, as the workload sees them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Places {
    pub workspace: String,
    pub home: String,
    /// What the guest keeps for its next start.
    pub state: String,
    /// Sockets and logs. It is empty at each start.
    pub run: String,
    pub components: String,
}

impl Default for Places {
    fn default() -> Self {
        Self {
            workspace: WORKSPACE.into(),
            home: HOME.into(),
            state: GUEST_STATE.into(),
            run: "/run".into(),
            components: COMPONENTS.into(),
        }
    }
}

impl Places {
    /// Makes these [`here`]. A program inside a sandbox calls it before all else.
    pub fn adopt(self) {
        HERE.set(self).expect("nothing has asked yet");
    }

    pub fn in_run(&self, name: &str) -> String {
        format!("{}/{name}", self.run)
    }
}

/// Those of the sandbox that this process is in. To an owner, the usual ones.
pub fn here() -> &'static Places {
    HERE.get_or_init(Places::default)
}

pub fn workspace() -> &'static str {
    &here().workspace
}

pub fn home() -> &'static str {
    &here().home
}

pub fn components() -> &'static str {
    &here().components
}
