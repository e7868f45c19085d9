//! The network that a sandbox is given.

use belljar_policy::network::NetworkRules;
use belljar_protocol::{
    Error, Result,
    network::{Endpoint, Published},
    sandbox::{Network as Mode, SandboxSpec},
};

use crate::{PEER_LABEL, Settings};

const MAX_PORTS: usize = 64;

/// What a sandbox's creator chose, with the settings applied.
#[derive(Debug, Clone)]
pub struct Access {
    /// Replaces the policy's.
    pub mode: Option<Mode>,
    pub host_ports: Vec<u16>,
    pub publish: Vec<Published>,
    pub ssh_agent: bool,
    /// For a peer's sandbox, whose policy is the peer's word: what this machine's user allows.
    pub offered: Option<NetworkRules>,
}

impl Access {
    pub fn new(spec: &SandboxSpec, settings: &Settings) -> Result<Self> {
        let mut host_ports: Vec<_> = spec.host_ports.iter().map(|port| port.get()).collect();
        host_ports.sort_unstable();
        host_ports.dedup();
        for (field, count) in [("host_ports", host_ports.len()), ("publish", spec.publish.len())] {
            if count > MAX_PORTS {
                return Err(Error::invalid(field, format!("there are more than {MAX_PORTS}")));
            }
        }
        if let Some(both) = spec.publish.iter().find(|it| host_ports.contains(&it.port.get())) {
            let cause = format!("port {} is a host port, so nothing inside has it", both.port);
            return Err(Error::invalid("publish", cause));
        }
        Ok(Self {
            mode: mode(spec, settings)?,
            host_ports,
            publish: spec.publish.clone(),
            ssh_agent: spec.ssh_agent,
            offered: spec.labels.contains_key(PEER_LABEL).then(|| NetworkRules {
                allow: settings.peers.network.clone(),
                ..NetworkRules::default()
            }),
        })
    }

    /// For a model server that the user has named, in case it is on the host's loopback.
    pub fn lend_port_of(&mut self, server: &Endpoint) {
        if super::is_inside(server) && !self.host_ports.contains(&server.port) {
            self.host_ports.push(server.port);
        }
    }
}

/// `None` leaves it to the policy.
pub fn mode(spec: &SandboxSpec, settings: &Settings) -> Result<Option<Mode>> {
    Ok(spec.network.or(mode_from_environment()?).or(settings.sandbox.network))
}

pub fn mode_from_environment() -> Result<Option<Mode>> {
    const NAME: &str = "BELLJAR_NETWORK";
    let text = std::env::var(NAME).ok().filter(|text| !text.is_empty());
    let mode = text.map(|text| serde_json::from_value(text.into()));
    mode.transpose().map_err(|error| Error::invalid(NAME, error))
}
