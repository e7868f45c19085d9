//! One process with its streams relayed, as `belljar run` and `belljar exec` need.

use std::{collections::BTreeMap, ffi::OsString};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AbsolutePath, frame::TerminalSize, operation::operations};

operations! {
    /// Run a program, relaying its streams, signals and exit code.
    "process.run": ProcessRun => (), Changes, Duplex;
}

/// The most input that a caller sends ahead of [`Control::InputTaken`](crate::frame::Control), so
/// that a signal never queues behind input that the program does not read.
pub const INPUT_WINDOW: usize = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProcessRun {
    /// The program, looked up on the sandbox's `PATH`, and its arguments.
    pub argv: Vec<OsString>,
    /// Added to the sandbox's variables.
    pub env: BTreeMap<String, String>,
    /// The workspace by default.
    pub folder: Option<AbsolutePath>,
    /// Without it, all three streams are pipes.
    pub terminal: Option<Terminal>,
}

/// A new PTY as the controlling terminal, and which streams lead to it. The rest are pipes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Terminal {
    pub size: TerminalSize,
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
}
