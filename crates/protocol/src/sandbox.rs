//! What a sandbox is made from, and how it is described.

use std::{
    collections::BTreeMap,
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, ByteSize, Span, network::Published, runtime::RuntimeKind};

pub type Labels = BTreeMap<String, String>;

/// A sandbox as its creator asked for it. Whatever is absent comes from the settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSpec {
    /// A host folder to mount at `/workspace`. Without it the sandbox gets an empty one of its own.
    pub workspace: Option<PathBuf>,
    /// Give the sandbox a private copy-on-write view of `workspace`, which itself does not change.
    pub draft: bool,
    /// A host folder to copy into the sandbox's own workspace, without what the policy hides.
    pub upload: Option<PathBuf>,
    /// A git repository to clone into the sandbox's own workspace.
    pub repository: Option<Repository>,
    /// Start with the home and packages of this template, and without `workspace` its files too.
    pub template: Option<String>,
    /// `native`, `docker`, `podman`, `kubernetes`, `host`, a configured runtime or a paired machine.
    pub runtime: Option<String>,
    /// An OCI image, such as `python:3.12-slim`.
    pub image: Option<String>,
    pub policy: Option<PolicyChoice>,
    /// Deny at once whatever would need approval.
    pub unattended: Option<bool>,
    /// Replaces the policy's `network.mode`.
    pub network: Option<Network>,
    /// Ports of the host's loopback that answer at `localhost` in the sandbox.
    pub host_ports: Vec<NonZeroU16>,
    /// Ports of the sandbox that answer on the host's loopback while it runs.
    pub publish: Vec<Published>,
    /// Lend the user's SSH agent and known hosts. The keys stay outside.
    pub ssh_agent: bool,
    /// Names of secrets. Each becomes a variable with a placeholder, which is replaced by the value
    /// in requests to that secret's hosts.
    pub secrets: Vec<String>,
    /// Equip it for `claude`, `codex`, `gemini` or a configured agent: the program, the model's key
    /// as a secret, and the agent's sign-in, settings and history.
    pub agent: Option<String>,
    pub limits: Limits,
    /// Variables for every process.
    pub env: BTreeMap<String, String>,
    pub labels: Labels,
    pub mounts: Vec<Mount>,
    pub volumes: Vec<Volume>,
    /// Paths that checkpoints leave out, in the syntax of `.gitignore`.
    pub exclude: Vec<String>,
    /// Capabilities, operations and tools to switch off, besides those in the settings.
    pub disable: Vec<String>,
    /// Third-party MCP servers, besides those in `mcp.json`.
    #[serde(alias = "mcpServers")]
    pub mcp_servers: crate::hub::McpServers,
    /// The program behind `/v1/shell`.
    pub shell: Option<String>,
    /// The sandbox is deleted this long after its creation.
    pub lifetime: Option<Span>,
    /// The sandbox stops after this long without calls, connections or running commands; 0 is never.
    pub idle_timeout: Option<Span>,
}

impl SandboxSpec {
    /// The host folder that the sandbox's own writes reach.
    pub fn mounted(&self) -> Option<&PathBuf> {
        self.workspace.as_ref().filter(|_| !self.draft)
    }

    /// Whether its workspace begins as a copy of a project.
    pub fn imports(&self) -> bool {
        self.upload.is_some() || self.repository.is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    /// With `http` or `https`.
    pub url: String,
    /// A branch, tag or commit. The default branch by default.
    pub revision: Option<String>,
    /// The name of a secret that holds a token for it. The sandbox itself cannot use that.
    pub secret: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    /// Only the sandbox's own loopback, and its host ports.
    None,
    /// What the policy lists under `network.allow`.
    AllowList,
    /// Every public address, and what the policy lists.
    Public,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a policy's name, or a policy as an object")]
pub enum PolicyChoice {
    /// A profile, the name of a file in the `policies` folder beside the settings, or (not through
    /// the API) a file's absolute path.
    Named(String),
    /// What a policy file would hold.
    Inline(serde_json::Map<String, serde_json::Value>),
}

impl PolicyChoice {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Named(path) if path.starts_with('/') => Some(Path::new(path)),
            _ => None,
        }
    }
}

/// A limit that is given must be enforceable, or the sandbox is refused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Memory of all processes together, `/tmp` included.
    pub memory: Option<ByteSize>,
    /// Processor time, in cores.
    pub cpus: Option<f64>,
    /// Processes and threads.
    pub processes: Option<u64>,
    /// The size of `/tmp`, and of `/dev/shm`.
    pub scratch: Option<ByteSize>,
    /// The size of the files that it makes or changes on one of the host's disks while it runs.
    pub disk: Option<ByteSize>,
}

impl Limits {
    pub fn or(self, other: Self) -> Self {
        Self {
            memory: self.memory.or(other.memory),
            cpus: self.cpus.or(other.cpus),
            processes: self.processes.or(other.processes),
            scratch: self.scratch.or(other.scratch),
            disk: self.disk.or(other.disk),
        }
    }
}

/// A host file or folder, shown in the sandbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: PathBuf,
    pub target: AbsolutePath,
    #[serde(default)]
    pub writable: bool,
}

/// A folder that Belljar keeps under a name, for any number of sandboxes. Made on first use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    pub name: String,
    pub target: AbsolutePath,
    #[serde(default)]
    pub read_only: bool,
}

/// A sandbox as it is now. The values of its variables are left out, as they may be secret.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SandboxInfo {
    pub id: String,
    pub state: State,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub workspace: Option<PathBuf>,
    /// The host folder that its workspace began as a copy of.
    pub upload: Option<PathBuf>,
    /// Whether it has only a private view of `workspace`.
    pub draft: bool,
    pub runtime: String,
    /// Null if that runtime has left the settings.
    pub runtime_kind: Option<RuntimeKind>,
    pub image: Option<String>,
    pub policy: PolicyChoice,
    /// Null where the policy's `network.mode` holds.
    pub network: Option<Network>,
    pub host_ports: Vec<NonZeroU16>,
    pub publish: Vec<Published>,
    pub ssh_agent: bool,
    /// What its creator switched off.
    pub disable: Vec<String>,
    pub labels: Labels,
    pub secrets: Vec<String>,
    pub agent: Option<String>,
    /// The limits in force, defaults included.
    pub limits: Limits,
    pub mounts: Vec<Mount>,
    pub volumes: Vec<Volume>,
    /// Where this machine enforces less than the defaults ask for.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    /// The next call resumes it.
    Stopped,
}

/// A stored secret, without its value.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SecretInfo {
    pub name: String,
    /// Who may be given it.
    pub hosts: Vec<String>,
    /// What sandboxes have in its place.
    pub placeholder: String,
    pub updated_at: Timestamp,
}

/// One page of a list.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass as `after` for the next page; null on the last.
    pub next: Option<String>,
}
