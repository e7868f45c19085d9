//! What a guest and its owner say to each other about running commands and processes.
//!
//! The guest reports and asks; the owner decides and records.

use std::{collections::BTreeMap, time::Duration};

use http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{network::Wish, operation::operations};

operations! {
    /// The owner's first call, open for as long as the sandbox runs. Its input is `Ruling`s and its
    /// answer is `Report`s, as lines of JSON.
    "guard.channel": GuardChannel => (), Reads, Duplex;
    /// Tell where each path leads once its symbolic links are followed.
    "guard.resolve": ResolveLinks => Vec<String>, Reads, Json;
}

/// The longest line on the channel. A program's arguments have at most 6 MiB.
pub const MAX_LINE: usize = 16 << 20;
/// The most bytes of a command's output that are reported: its start and its end.
pub const MAX_OUTPUT: usize = 32 << 10;
/// How long a repeated call waits for the one that it joined. Common clients give up later.
pub const LONGEST_JOIN: Duration = Duration::from_secs(25);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GuardChannel {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ResolveLinks {
    /// Each with whether a link at its very end is followed too.
    pub paths: Vec<(String, bool)>,
}

/// Sent with a call that the owner has recorded, or will record before it may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pass {
    /// Names the action in reports. It counts from the guest's start.
    pub action: u64,
    /// The command may start only after a [`Report::Command`] is answered with `Proceed`.
    pub held: bool,
    /// It can change the workspace, so a checkpoint comes first.
    pub is_step: bool,
}

impl Pass {
    const ACTION: &str = "belljar-action";
    const HELD: &str = "belljar-held";
    const STEP: &str = "belljar-step";

    pub fn write(self, headers: &mut HeaderMap) {
        headers.insert(Self::ACTION, self.action.into());
        if self.held {
            headers.insert(Self::HELD, 1.into());
        }
        if self.is_step {
            headers.insert(Self::STEP, 1.into());
        }
    }

    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let action = headers.get(Self::ACTION)?.to_str().ok()?.parse().ok()?;
        let [held, is_step] = [Self::HELD, Self::STEP].map(|name| headers.contains_key(name));
        Some(Self { action, held, is_step })
    }
}

/// From the guest. A `ticket` is any number that is not in use; a [`Ruling`] repeats it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// May the held command start, here and with these variables?
    Command { ticket: u64, action: u64, folder: String, env: BTreeMap<String, String> },
    /// May this process start? One of a `service` is Belljar's own doing, such as the browser.
    Process { ticket: u64, action: Option<u64>, process: Process, service: bool },
    /// May this name be looked up, or this connection be made?
    Network { ticket: u64, action: Option<u64>, wish: Wish },
    /// May `subject` go ahead, although no checkpoint could be taken? Unless it `waits`, it is
    /// refused while a person decides, and asked again.
    Unsaved { ticket: u64, action: Option<u64>, subject: String, reason: String, waits: bool },
    /// What was waiting for this ruling is gone.
    Withdrawn { ticket: u64 },
    /// Input that a terminal showed. What it did not show, such as a password, is never reported.
    Typed { action: Option<u64>, text: String },
    /// Sent once for each call that was to run a command or program, also if it never started.
    Ended { action: u64, ending: Ending },
    /// Asks for `companion.install`.
    NeedsCompanion,
    /// Something for the log, such as a git hook that was held back.
    Notice { text: String },
}

/// One call of `execve`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    /// In the sandbox.
    pub pid: i32,
    pub program: String,
    pub argv: Vec<String>,
    pub folder: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    /// Such as `completed`, `hard_timeout`, `killed`, `refused`, `joined` or `failed`.
    pub status: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Where the command began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// The start and end of what it wrote, or why a call failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// From the owner.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ruling {
    pub ticket: u64,
    pub decision: Decision,
}

/// The texts are written for a model to act on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Proceed,
    /// A person is being asked. Another ruling follows.
    Wait(String),
    Refuse(String),
    /// As `Refuse`, with the exit code of a syntax error.
    Malformed(String),
}
