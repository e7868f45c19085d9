//! Connections across the sandbox's boundary. Each is one call from the owner to the guest.

pub mod proxy;
mod stream;

use std::{fmt, net::Ipv4Addr, num::NonZeroU16};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::stream::{Outlet, Socket, Traffic, carry};
use crate::operation::operations;

operations! {
    /// Complete a connection that the guest asked for. Its bytes flow both ways.
    "network.join": JoinConnection => (), Reads, Duplex;
    /// Connect to a port on the sandbox's loopback. Its bytes flow both ways.
    "network.connect": ConnectPort => (), Changes, Duplex;
}

/// Where the guest answers DNS queries.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// Where the guest listens for the user's SSH agent, in [`Places::run`](crate::places::Places).
pub const SSH_AGENT_SOCKET: &str = "ssh-agent.sock";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct JoinConnection {
    pub ticket: u64,
    /// There is no connection after all. The text is empty if "refused" says it all.
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectPort {
    pub port: u16,
}

/// What a guest asks its owner for. For all but a name, `Proceed` is followed by [`JoinConnection`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    /// May this name have an address? A refusal without a text means that it does not exist.
    Name(String),
    Remote(Endpoint),
    HostPort(u16),
    SshAgent,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Which way a recorded connection leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// Out of the sandbox, as the policy allows.
    Out,
    /// To a port on the host's loopback that the sandbox was given.
    HostPort,
    /// From the host to a published port.
    In,
}

/// A port of the sandbox that also answers on the host's loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Published {
    pub port: NonZeroU16,
    /// The same as `port` by default.
    pub host_port: Option<NonZeroU16>,
}

impl Published {
    pub fn on_host(self) -> u16 {
        self.host_port.unwrap_or(self.port).get()
    }
}
