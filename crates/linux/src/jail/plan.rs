//! The description of a sandbox, which can be made and tested without privileges.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Jail {
    pub hostname: String,
    /// The one user and group id inside.
    pub user_id: u32,
    /// When root launches: the unprivileged id that `user_id` is on the host. Otherwise it is the
    /// launcher's own.
    pub host_id: Option<u32>,
    pub cgroup: Cgroup,
    /// Host folders that hold a subfolder for each [`Kind::Layered`] mount. Changes go to the
    /// first; those in the others are only shown.
    pub layer_stores: Vec<PathBuf>,
    /// Whether the root is an image's, whose files are all the workload's own.
    pub is_image: bool,
    /// It has no PID namespace, and the launcher's `/proc`.
    pub shares_processes: bool,
    /// Applied in order. The first is the root.
    pub mounts: Vec<Mount>,
    /// Made once the rest is mounted, unless they exist.
    pub seeds: Vec<Entry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mount {
    pub target: PathBuf,
    pub kind: Kind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Kind {
    /// A host file or folder, with the mounts below it.
    Bind {
        source: PathBuf,
        writable: bool,
        /// Under root, the source's owner appears as the sandbox's user.
        as_owner: bool,
    },
    /// A copy-on-write view of `entries` on top of a host folder. Sockets in it lead nowhere.
    Layered {
        lower: Option<PathBuf>,
        as_owner: bool,
        entries: Vec<Entry>,
        /// Its subfolder in the layer stores.
        layer: String,
    },
    /// A copy-on-write view of a host folder that never changes. Unlike in a [`Kind::Layered`],
    /// what is synced in it is on the disk.
    Draft {
        lower: PathBuf,
        layer: String,
        writable: bool,
    },
    /// A second view of a path in the sandbox.
    Alias(PathBuf),
    /// Makes whatever is there impossible to open.
    Cover,
    /// A host device node.
    Device(PathBuf),
    Memory {
        bytes: u64,
    },
    Terminals,
    Processes,
    /// Left out where the kernel refuses it.
    System,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to its mount. Folders above it are made as needed.
    pub path: PathBuf,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Folder,
    File(String),
    Link(PathBuf),
    /// Hides the lower folder's entry of this name, also one that appears later.
    Hidden,
}

impl Entry {
    pub fn new(path: impl Into<PathBuf>, content: Content) -> Self {
        Self { path: path.into(), content }
    }
}
