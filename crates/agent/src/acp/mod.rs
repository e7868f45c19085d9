//! The Agent Client Protocol, version 1: as the client of agents that run in a sandbox, and as the
//! agent that an editor drives.

pub(crate) mod client;
mod rpc;
mod server;

use agent_client_protocol::v1::schema;
pub use server::{Backend, Remote, serve};

const VERSION: u16 = 1;
