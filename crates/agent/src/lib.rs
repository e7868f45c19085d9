//! Conversations, and the agents that hold them. This crate knows no routes and no runtimes.

pub mod acp;
mod agents;
mod builtin;
mod conversation;

use std::time::Duration;

pub use builtin::{choice::ModelChoice, provider::default_models};
pub use conversation::{Conversations, Driver, PEER_SERVICE, Tenure, Turn};

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
