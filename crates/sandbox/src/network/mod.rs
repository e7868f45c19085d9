//! The owner's side of a sandbox's network: it alone resolves, judges, records and dials.

mod access;
mod clearance;
mod diagnosis;
mod dial;
mod intercept;
mod lend;
mod link;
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
    sync::{Arc, Mutex},
    time::Duration,
};

use belljar_protocol::{
    guard::{Decision, Ruling},
    lock,
    network::{Endpoint, JoinConnection, Outlet, Way, Wish},
    wire::Body,
};
use hyper::client::conn::http2::SendRequest;
use tokio::{
    sync::{Semaphore, mpsc::UnboundedSender, oneshot, watch},
    time::timeout,
};

pub use self::{
    access::{Access, mode, mode_from_environment},
    clearance::is_host,
    diagnosis::examine,
    dial::is_inside,
    intercept::{Authority, Interception},
    lend::News,
    mapping::split_port,
    publish::Listeners,
};
use self::{
    clearance::Resolver,
    link::{Link, Meter},
    routing::Routes,
    upstream::HostProxies,
};
use crate::{Settings, door, guard::Guard};

/// Connections and look-ups at once. Half of the guest's streams, so that calls always get through.
const MAX_CONNECTIONS: u32 = 500;
/// How long a stopping sandbox waits for what its processes sent to get out.
const LINGER: Duration = Duration::from_secs(10);
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub struct Network {
    guard: Arc<Guard>,
    guest: SendRequest<Body>,
    access: Access,
    secrets: Interception,
    proxies: HostProxies,
    routes: Routes,
    resolver: Resolver,
    room: Arc<Semaphore>,
    /// By ticket. Dropping one tells that its process has gone.
    wanted: Mutex<HashMap<u64, oneshot::Sender<()>>>,
    /// How many connections wait for each request for approval.
    waiting: Mutex<HashMap<String, usize>>,
    /// Each connection subscribes until it has passed on all that the sandbox sent.
    sending: watch::Sender<()>,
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

impl Network {
    /// `folder` is the sandbox's own in the state.
    pub fn new(
        guard: Arc<Guard>,
        guest: SendRequest<Body>,
        access: Access,
        secrets: Interception,
        settings: &Settings,
        folder: &Path,
    ) -> Arc<Self> {
        Arc::new(Self {
            guard,
            guest,
            access,
            secrets,
            proxies: HostProxies::of_this_process(settings),
            routes: Routes::load(folder),
            resolver: Resolver::default(),
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            wanted: Mutex::default(),
            waiting: Mutex::default(),
            sending: watch::Sender::default(),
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

    /// For once the workload has ended. A program may exit as soon as its last write returns.
    pub async fn linger(&self) {
        timeout(LINGER, self.sending.closed()).await.ok();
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
            Wish::HostPort(port) => self.host_port(asker, port).await.and_then(|link| {
                self.intercept(asker, Endpoint { host: "localhost".into(), port }, link, false)
            }),
            Wish::SshAgent => self.lend_ssh_agent(asker).await,
        };
        match link {
            Ok(link) => {
                asker.settle(Decision::Proceed);
                let (output, body) = Outlet::new();
                let join = JoinConnection { ticket, failure: None };
                if let Ok(answer) = door::send(self.guest.clone(), join, Some(body)).await {
                    self.carry(link, answer.into_body(), output).await;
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
}
