//! The owner's side of a sandbox's network: it alone resolves, judges, records and dials.

mod clearance;
mod diagnosis;
mod dial;
mod mapping;
pub mod proxy_api;
mod publish;
mod routing;
pub mod ssh_agent;
pub mod trust;
mod upstream;
mod web;

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use belljar_protocol::{
    Result,
    event::Detail,
    guard::{Decision, Ruling},
    network::{Endpoint, JoinConnection, Outlet, Published, Socket, Traffic, Way, Wish, carry},
    sandbox::{Network as Mode, SandboxSpec},
    verdict::Verdict,
    wire::Body,
};
use hyper::client::conn::http2::SendRequest;
use tokio::sync::{Semaphore, mpsc::UnboundedSender, oneshot, watch};

use self::{clearance::Resolver, routing::Routes, upstream::HostProxies};
pub use self::{diagnosis::examine, publish::Listeners};
use crate::{Settings, door, guard::Guard};

/// Connections and look-ups at once. Half of the guest's streams, so that calls always get through.
const MAX_CONNECTIONS: u32 = 500;
const MAX_PORTS: usize = 64;
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// What a sandbox's creator chose, with the settings applied.
#[derive(Debug, Clone)]
pub struct Access {
    /// Replaces the policy's.
    pub mode: Option<Mode>,
    pub host_ports: Vec<u16>,
    pub publish: Vec<Published>,
    pub ssh_agent: bool,
}

impl Access {
    pub fn new(spec: &SandboxSpec, settings: &Settings) -> Result<Self> {
        let invalid = belljar_protocol::Error::invalid;
        let mut host_ports: Vec<_> = spec.host_ports.iter().map(|port| port.get()).collect();
        host_ports.sort_unstable();
        host_ports.dedup();
        for (field, count) in [("host_ports", host_ports.len()), ("publish", spec.publish.len())] {
            if count > MAX_PORTS {
                return Err(invalid(field, format!("there are more than {MAX_PORTS}")));
            }
        }
        if let Some(both) = spec.publish.iter().find(|it| host_ports.contains(&it.port.get())) {
            let cause = format!("port {} is a host port, so nothing inside has it", both.port);
            return Err(invalid("publish", cause));
        }
        Ok(Self {
            mode: mode(spec, settings)?,
            host_ports,
            publish: spec.publish.clone(),
            ssh_agent: spec.ssh_agent,
        })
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
    mode.transpose().map_err(|error| belljar_protocol::Error::invalid(NAME, error))
}

pub struct Network {
    guard: Arc<Guard>,
    guest: SendRequest<Body>,
    access: Access,
    proxies: HostProxies,
    routes: Routes,
    resolver: Resolver,
    room: Arc<Semaphore>,
    /// By ticket. Dropping one tells that its process has gone.
    wanted: Mutex<HashMap<u64, oneshot::Sender<()>>>,
    /// How many connections wait for each request for approval.
    waiting: Mutex<HashMap<String, usize>>,
    closed: watch::Sender<bool>,
}

/// Who wants a connection.
struct Asker {
    actor: Arc<str>,
    /// The `seq` of its action.
    action: Option<u64>,
    /// `None` where no process waits, and so nobody is asked for approval.
    line: Option<Line>,
}

struct Line {
    ticket: u64,
    rulings: UnboundedSender<Ruling>,
    withdrawn: oneshot::Receiver<()>,
}

impl Asker {
    fn tell(&self, decision: Decision) {
        if let Some(Line { ticket, rulings, .. }) = &self.line {
            rulings.send(Ruling { ticket: *ticket, decision }).ok();
        }
    }

    /// Lets the process go on while its connection is made. True the first time.
    fn settle(&mut self, decision: Decision) -> bool {
        self.tell(decision);
        self.line.take().is_some()
    }
}

/// Why there is no connection.
enum Failure {
    /// By the policy or a person, in words for the agent.
    Forbidden(String),
    /// The destination itself refused, which needs no explaining.
    Closed,
    Unreachable(String),
}

impl Failure {
    fn explanation(self) -> Option<String> {
        match self {
            Self::Forbidden(text) => Some(text),
            Self::Closed => None,
            Self::Unreachable(cause) => Some(format!("belljar: {cause}")),
        }
    }

    fn text(self) -> String {
        self.explanation().unwrap_or_else(|| "belljar: nothing listens there.".into())
    }
}

/// An open connection, and its record if it has one.
struct Link {
    socket: Box<dyn Socket>,
    meter: Option<Meter>,
}

impl Link {
    async fn carry(mut self, input: Body, output: Outlet) {
        let mut uncounted = Traffic::default();
        let traffic = self.meter.as_mut().map_or(&mut uncounted, |meter| &mut meter.traffic);
        carry(&mut *self.socket, input, output, traffic).await;
    }
}

/// Records how a connection ended, whenever it is dropped.
struct Meter {
    guard: Arc<Guard>,
    actor: Arc<str>,
    action: Option<u64>,
    connection: u64,
    destination: String,
    address: Option<String>,
    error: Option<String>,
    traffic: Traffic,
    began: Instant,
}

impl Drop for Meter {
    fn drop(&mut self) {
        let detail = Detail::Transfer {
            connection: self.connection,
            destination: std::mem::take(&mut self.destination),
            address: self.address.take(),
            sent: self.traffic.to_socket,
            received: self.traffic.from_socket,
            duration_ms: self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            error: self.error.take(),
        };
        self.guard.recorder.record_later(&self.actor, self.action, detail);
    }
}

impl Network {
    /// `folder` is the sandbox's own in the state.
    pub fn new(
        guard: Arc<Guard>,
        guest: SendRequest<Body>,
        access: Access,
        settings: &Settings,
        folder: &Path,
    ) -> Arc<Self> {
        Arc::new(Self {
            guard,
            guest,
            access,
            proxies: HostProxies::of_this_process(settings),
            routes: Routes::load(folder),
            resolver: Resolver::default(),
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            wanted: Mutex::default(),
            waiting: Mutex::default(),
            closed: watch::Sender::new(false),
        })
    }

    /// Answers what the guest asks for under `ticket`.
    pub fn take(
        self: &Arc<Self>,
        ticket: u64,
        action: Option<u64>,
        wish: Wish,
        rulings: UnboundedSender<Ruling>,
    ) {
        let (actor, action) = self.guard.origin(action);
        let (wanted, withdrawn) = oneshot::channel();
        let line = Some(Line { ticket, rulings: rulings.clone(), withdrawn });
        let (network, mut asker) = (self.clone(), Asker { actor, action, line });
        lock(&self.wanted).insert(ticket, wanted);
        let started = self.spawn(async move {
            network.grant(&mut asker, ticket, wish).await;
            network.withdraw(ticket);
        });
        if !started {
            self.withdraw(ticket);
            let reason = format!(
                "belljar: refused, as the sandbox has {MAX_CONNECTIONS} connections open already."
            );
            rulings.send(Ruling { ticket, decision: Decision::Refuse(reason) }).ok();
        }
    }

    pub fn withdraw(&self, ticket: u64) {
        lock(&self.wanted).remove(&ticket);
    }

    /// Ends every connection, and returns once all are recorded.
    pub async fn close(&self) {
        self.closed.send_replace(true);
        drop(self.room.acquire_many(MAX_CONNECTIONS).await);
    }

    /// False if there is no room for another connection.
    fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) -> bool {
        let Ok(place) = self.room.clone().try_acquire_owned() else { return false };
        let mut closed = self.closed.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = connection => {}
                _ = closed.wait_for(|closed| *closed) => {}
            }
            drop(place);
        });
        true
    }

    async fn grant(self: &Arc<Self>, asker: &mut Asker, ticket: u64, wish: Wish) {
        let link = match wish {
            Wish::Name(name) => {
                let decision = self.decide_name(asker, &name).await;
                return asker.tell(decision);
            }
            Wish::Remote(destination) => self.route(asker, destination).await,
            Wish::HostPort(port) => self.host_port(asker, port).await,
            Wish::SshAgent => self.lend_ssh_agent(asker).await,
        };
        match link {
            Ok(link) => {
                asker.settle(Decision::Proceed);
                let (output, body) = Outlet::new();
                let join = JoinConnection { ticket, failure: None };
                if let Ok(answer) = door::send(self.guest.clone(), join, Some(body)).await {
                    link.carry(answer.into_body(), output).await;
                }
            }
            Err(failure) => {
                let text = failure.explanation().unwrap_or_default();
                if !asker.settle(Decision::Refuse(text.clone())) {
                    let join = JoinConnection { ticket, failure: Some(text) };
                    door::send(self.guest.clone(), join, None).await.ok();
                }
            }
        }
    }

    async fn host_port(&self, asker: &Asker, port: u16) -> Result<Link, Failure> {
        let destination = Endpoint { host: "localhost".into(), port };
        if !self.access.host_ports.contains(&port) {
            let reason =
                format!("belljar: refused. The user can allow it with `--host-port {port}`.");
            return Err(self.refuse(asker, Way::HostPort, &destination, reason));
        }
        let meter = self.record(asker, Way::HostPort, &destination)?;
        dial::directly(&destination, &LOOPBACK, meter).await.map_err(|failure| match failure {
            Failure::Closed => {
                Failure::Unreachable(format!("nothing listens on the host's port {port}."))
            }
            other => other,
        })
    }

    /// A connection may be made only once this has succeeded.
    fn record(&self, asker: &Asker, way: Way, destination: &Endpoint) -> Result<Meter, Failure> {
        let Endpoint { host, port } = destination.clone();
        let detail = Detail::Connection { way, host, port, verdict: Verdict::Allow, reason: None };
        Ok(Meter {
            connection: self.write(asker, &detail)?,
            guard: self.guard.clone(),
            actor: asker.actor.clone(),
            action: asker.action,
            destination: destination.to_string(),
            address: None,
            error: None,
            traffic: Traffic::default(),
            began: Instant::now(),
        })
    }

    fn refuse(&self, asker: &Asker, way: Way, destination: &Endpoint, text: String) -> Failure {
        let Endpoint { host, port } = destination.clone();
        let reason = Some(text.trim_start_matches("belljar: ").into());
        let detail = Detail::Connection { way, host, port, verdict: Verdict::Deny, reason };
        self.write(asker, &detail).ok();
        Failure::Forbidden(text)
    }

    fn write(&self, asker: &Asker, detail: &Detail) -> Result<u64, Failure> {
        let written = self.guard.recorder.record(&asker.actor, asker.action, detail);
        written.map_err(|error| Failure::Forbidden(format!("belljar: {error}")))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
