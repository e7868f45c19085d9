//! Where a sandbox can run, and the one table of what each place can enforce.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeKind {
    /// Linux namespaces on this machine.
    Native,
    /// A container of Docker or Podman.
    Docker,
    /// A pod.
    Kubernetes,
    /// Another machine's Belljar.
    Remote,
    /// Plain processes, with no isolation.
    Host,
}

/// Something that not every runtime has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Isolation,
    ExecGate,
    TransparentNetwork,
    NestedSandboxes,
    Desktop,
    Image,
    Project,
    Mounts,
    Volumes,
    Drafts,
    HiddenPaths,
    MemoryLimit,
    CpuLimit,
    ProcessLimit,
    ScratchLimit,
    DiskLimit,
}

impl RuntimeKind {
    pub const ALL: [Self; 5] =
        [Self::Native, Self::Docker, Self::Kubernetes, Self::Remote, Self::Host];

    pub fn has(self, capability: Capability) -> bool {
        TABLE.iter().any(|row| row.capability == capability && row.kinds.contains(&self))
    }
}

pub struct Row {
    pub capability: Capability,
    /// Follows "it has no".
    pub name: &'static str,
    pub kinds: &'static [RuntimeKind],
}

/// A remote machine then decides by the row of its own runtime.
pub const TABLE: &[Row] = {
    use Capability::*;
    use RuntimeKind::*;
    const fn row(capability: Capability, name: &'static str, kinds: &'static [RuntimeKind]) -> Row {
        Row { capability, name, kinds }
    }
    &[
        row(Isolation, "isolation", &[Native, Docker, Kubernetes, Remote]),
        row(ExecGate, "exec gate", &[Native, Docker, Kubernetes, Remote, Host]),
        row(TransparentNetwork, "transparent network", &[Native, Remote]),
        row(NestedSandboxes, "nested sandboxes", &[Native, Remote]),
        row(Desktop, "desktop", &[Native, Docker, Kubernetes, Remote]),
        row(Image, "images", &[Native, Docker, Kubernetes, Remote]),
        row(Project, "mounted project", &[Native, Docker, Host]),
        row(Mounts, "mounts", &[Native, Docker]),
        row(Volumes, "shared volumes", &[Native, Docker, Remote]),
        row(Drafts, "drafts, forks or templates", &[Native]),
        row(HiddenPaths, "hidden paths", &[Native, Remote]),
        row(MemoryLimit, "memory limit", &[Native, Docker, Kubernetes, Remote]),
        row(CpuLimit, "processor limit", &[Native, Docker, Kubernetes, Remote]),
        row(ProcessLimit, "process limit", &[Native, Docker, Remote]),
        row(ScratchLimit, "limit on /tmp", &[Native, Docker, Kubernetes, Remote]),
        row(DiskLimit, "disk limit", &[Native, Remote]),
    ]
};

/// A runtime that a sandbox can name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuntimeInfo {
    pub name: String,
    pub kind: RuntimeKind,
    pub capabilities: Vec<Capability>,
}

impl RuntimeInfo {
    pub fn new(name: &str, kind: RuntimeKind, has: impl Fn(Capability) -> bool) -> Self {
        let capabilities = TABLE.iter().map(|row| row.capability).filter(|it| has(*it)).collect();
        Self { name: name.into(), kind, capabilities }
    }
}
