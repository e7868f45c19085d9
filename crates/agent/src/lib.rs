//! Conversations, and the agents that hold them. This crate knows no routes and no runtimes.

pub mod acp;
mod agents;
mod builtin;
mod conversation;

use std::{net::IpAddr, time::Duration};

pub use builtin::{choice::ModelChoice, provider::default_models};
pub use conversation::{Conversations, Driver, Tenure, Turn};

/// No proxy is used for such a server, which could not reach it and would learn its key.
fn is_on_loopback(url: &reqwest::Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
