//! What an owner tells its guest, and asks it about the sandbox as a whole.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    AbsolutePath, Error, operation::operations, places::Places, tracker::TrackerConfig, wire,
};

operations! {
    /// Tell whether a command that a caller started is still running.
    "control.activity": GetActivity => Activity, Reads, Json;
    /// Kill the processes that write, as the sandbox has reached its disk limit.
    "control.stop_writing": StopWriting => (), Reads, Json;
    /// End every process, save what a resumed sandbox needs, and exit.
    "control.shutdown": Shutdown => ShutdownReport, Changes, Json;
}

/// What a starting guest says: a line each from a jail, or else one [encoded](Self::encode).
#[derive(Debug, Serialize, Deserialize)]
pub enum Startup {
    /// The id, on the host, of the sandbox's first process.
    Cloned(i32),
    Ready,
    Failed(Error),
}

impl Startup {
    /// What a guest reads from its stream before HTTP/2 begins: a length, then JSON.
    pub fn encode(instructions: &impl Serialize) -> Vec<u8> {
        let json = wire::to_json(instructions);
        [&json.len().to_be_bytes()[..], &json].concat()
    }

    pub fn decode<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
        let mut length = [0; size_of::<usize>()];
        stream.read_exact(&mut length)?;
        let mut json = vec![0; usize::from_be_bytes(length)];
        stream.read_exact(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

/// Where a guest puts git's system-wide settings.
pub const GIT_SETTINGS: &str = "/run/gitconfig";

/// All that a guest is told at its start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GuestConfig {
    /// The whole environment of the workload.
    pub env: BTreeMap<String, String>,
    /// The program behind `/v1/shell`.
    pub shell: String,
    /// The most sessions, for each API that has them.
    pub max_sessions: usize,
    /// Whether shells and `/tmp` are kept for the next start.
    pub resumable: bool,
    /// False where a host folder or volume is mounted at `/tmp`: its files must stay where they are.
    pub own_scratch: bool,
    /// The text of [`GIT_SETTINGS`].
    pub git_settings: String,
    /// Host folders that the workload can write, at their paths in the sandbox.
    pub host_folders: Vec<AbsolutePath>,
    /// Ports on loopback that lead to the host's.
    pub host_ports: Vec<u16>,
    /// Whether the user's SSH agent is lent.
    pub ssh_agent: bool,
    /// `None` turns checkpoints off.
    pub tracker: Option<TrackerConfig>,
    /// The most processes and threads of the workload, where the kernel counts them per sandbox.
    pub max_processes: Option<u64>,
    /// A bound on each process's memory, where no cgroup bounds their sum.
    pub max_process_memory: Option<u64>,
    /// `None` in Belljar's own jail.
    pub contained: Option<Contained>,
}

/// How a pod's first process gets its stream.
pub mod handover {
    /// Where the guest is uploaded to.
    pub const EXECUTABLE: &str = "/run/belljar-guest";
    pub const SOCKET: &str = "/run/belljar-handover";
    /// The guest's argument where it has the stream. It sends `SIGUSR1` once [`SOCKET`] listens.
    pub const GIVE: &str = "give-stream";
    /// Its argument as the first process. It answers a zero byte, then is a contained guest.
    pub const TAKE: &str = "take-stream";
}

/// In a contained guest's `PATH`, this entry stands for the image's own.
pub const IMAGE_PATH: &str = "$PATH";

/// For a guest that something else confines. The variables that it was started with, which are the
/// image's, lie below [`GuestConfig::env`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Contained {
    pub places: Places,
    /// Texts to write at the start, by path.
    pub files: BTreeMap<String, String>,
    /// False where the user has chosen a kernel that lacks seccomp's user notification.
    pub exec_gate: bool,
    /// Whether loopback, `/tmp` and the list of processes are those of the owner's machine.
    pub shares_machine: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetActivity {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    pub busy: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Shutdown {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StopWriting {
    /// For the callers whose commands are running.
    pub reason: String,
    /// In bytes.
    pub written: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ShutdownReport {
    /// What the person should be told, such as git hooks that were held back.
    pub notices: Vec<String>,
}
