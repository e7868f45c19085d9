//! The hub: a sandbox's third-party MCP servers. See `docs/mcp.md`.
//!
//! It is in the owner, so that calls meet the guard and a remote server's headers stay outside.

mod call;
pub mod config;
mod connection;
mod file;
mod notes;
mod program;
mod remote;
mod server;
mod sse;
mod step;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use belljar_protocol::{
    Error, Result,
    hub::{ListServers, ReloadServers, ServerInfo, Which},
    lock,
    wire::Body,
};
use futures_util::future::join_all;
use hyper::client::conn::http2::SendRequest;

pub use self::call::call;
use self::{config::Sources, server::Server};
use crate::{door::Visit, guard::Guard, network::Network};

/// What it takes to reach a server.
pub struct Means {
    pub guest: SendRequest<Body>,
    pub guard: Arc<Guard>,
    pub network: Arc<Network>,
    /// The sandbox's own in the state.
    pub folder: PathBuf,
}

pub struct Hub {
    means: Arc<Means>,
    sources: Sources,
    servers: Mutex<BTreeMap<String, Arc<Server>>>,
}

impl Hub {
    /// Nothing is read or started before the first call.
    pub fn new(means: Means, sources: Sources) -> Self {
        Self { means: means.into(), sources, servers: Mutex::default() }
    }

    /// A server whose definition has changed or gone ends once its calls have.
    fn current(&self) -> Result<Vec<Arc<Server>>> {
        let definitions = self.sources.read()?;
        let mut servers = lock(&self.servers);
        servers.retain(|name, server| definitions.get(name) == Some(&server.definition));
        for (name, definition) in definitions {
            let new = || Arc::new(Server::new(name.clone(), definition, self.means.clone()));
            servers.entry(name.clone()).or_insert_with(new);
        }
        Ok(servers.values().cloned().collect())
    }

    fn named(&self, name: &str) -> Result<Arc<Server>> {
        let found = self.current()?.into_iter().find(|server| server.name == name);
        found.ok_or_else(|| Error::not_found(format_args!("there is no MCP server {name:?}")))
    }
}

pub async fn list(
    visit: Visit,
    ListServers { which, start }: ListServers,
) -> Result<Vec<ServerInfo>> {
    let hub = &visit.lease.hub;
    let mut servers = match &which {
        Which::Named(name) => vec![hub.named(name)?],
        _ => hub.current()?,
    };
    servers.retain(|server| match &which {
        Which::All | Which::Named(_) => true,
        Which::Shown => !server.is_hidden(),
        Which::Offering(tool) => !server.is_hidden() && tool.starts_with(&server.prefix()),
    });
    let described = servers.iter().map(|server| server.describe(start.map(|start| start.0)));
    Ok(join_all(described).await)
}

pub async fn reload(visit: Visit, _: ReloadServers) -> Result<()> {
    let hub = &visit.lease.hub;
    hub.sources.read()?;
    lock(&hub.servers).clear();
    Ok(())
}
