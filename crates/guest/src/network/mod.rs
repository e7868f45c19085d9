//! The guest's side of the network. It dials nothing outside: it asks the owner, and passes bytes.

mod connect;
mod dns;
mod names;
mod proxy;
mod proxy_request;

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use belljar_linux::{
    capabilities::{self, Power},
    network::{OWN_ADDRESS, reserve},
};
use belljar_protocol::{
    Error, Result, Serves,
    control::GuestConfig,
    guard::Report,
    network::{
        ConnectPort, JoinConnection, Outlet, RESOLVER, SSH_AGENT_SOCKET, Socket, Traffic, Wish,
        carry,
    },
    places::here,
    wire::{self, Body},
};
use http::Response;
use rustix::process::Pid;
use tokio::{
    net::{TcpStream, UdpSocket, UnixListener},
    sync::oneshot,
    task::spawn_local,
    time::sleep,
};

use self::{names::Names, proxy::Proxy};
use crate::{
    guard::{Action, Client, Guard},
    routes::Routes,
    service::Service,
};

/// So many recent explanations are not repeated to the same process.
const MAX_TOLD: usize = 32;

/// The owner's end of a connection, or why there is none.
type Joined = Result<(Body, Outlet), String>;

pub struct Network {
    guard: Rc<Guard>,
    /// Where `connect` cannot be taken over.
    pub proxy: Option<Proxy>,
    /// Each with the sockets that keep the workload from taking it.
    host_ports: HashMap<u16, Vec<OwnedFd>>,
    names: RefCell<Names>,
    /// The processes that have just opened a socket to the resolver, by its port.
    askers: RefCell<VecDeque<(u16, Rc<Client>)>>,
    /// By ticket.
    awaited: RefCell<HashMap<u64, oneshot::Sender<Joined>>>,
    told: RefCell<VecDeque<(Pid, String)>>,
}

impl Service for Network {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.streaming(&self, Self::join);
        routes.streaming(&self, Self::connect_port);
    }
}

impl Network {
    /// Adds to the workload's variables, if it needs any to get out.
    pub fn start(guard: Rc<Guard>, config: &mut GuestConfig) -> io::Result<Rc<Self>> {
        let mut network = Self {
            guard,
            proxy: None,
            host_ports: HashMap::new(),
            names: RefCell::default(),
            askers: RefCell::default(),
            awaited: RefCell::default(),
            told: RefCell::default(),
        };
        let network = if let Some(contained) = &config.contained {
            let (proxy, listeners) = Proxy::open(contained, &config.host_ports)?;
            proxy.add_variables(&mut config.env);
            network.proxy = Some(proxy);
            let network = Rc::new(network);
            listeners.into_iter().for_each(|it| drop(spawn_local(network.clone().serve_proxy(it))));
            network
        } else {
            let (resolver, host_ports) = capabilities::with(Power::BindLowPorts, || {
                let reserved = config.host_ports.iter().map(|port| Ok((*port, reserve(*port)?)));
                let resolver = std::net::UdpSocket::bind((RESOLVER, dns::PORT));
                (resolver, reserved.collect::<io::Result<_>>())
            })?;
            network.host_ports = host_ports?;
            let (network, resolver) = (Rc::new(network), resolver?);
            resolver.set_nonblocking(true)?;
            spawn_local(network.clone().serve_names(UdpSocket::from_std(resolver)?));
            network
        };
        if config.ssh_agent {
            let listener = UnixListener::bind(here().in_run(SSH_AGENT_SOCKET))?;
            spawn_local(network.clone().serve_ssh_agent(listener));
        }
        Ok(network)
    }

    /// Whether the workload must be given sockets that reach only loopback.
    pub fn is_fenced(&self) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| proxy.is_fenced)
    }

    /// Returns once the owner has agreed, with what tells how the connection went. The error is the
    /// reason why not. Cancelling withdraws the wish.
    async fn wish(&self, action: &Action, wish: Wish) -> Result<oneshot::Receiver<Joined>, String> {
        let (sender, joined) = oneshot::channel();
        self.awaited.borrow_mut().retain(|_, awaited| !awaited.is_closed());
        let report = |ticket, action| {
            self.awaited.borrow_mut().insert(ticket, sender);
            Report::Network { ticket, action, wish }
        };
        action.ask(report).await.map(|()| joined)
    }

    async fn join(self: &Rc<Self>, join: JoinConnection, input: Body) -> Result<Response<Body>> {
        let (output, body) = Outlet::new();
        let awaited = self.awaited.borrow_mut().remove(&join.ticket);
        awaited
            .and_then(|awaited| awaited.send(join.failure.map_or(Ok((input, output)), Err)).ok())
            .ok_or_else(|| Error::not_found("nothing waits for this connection"))?;
        Ok(wire::response("application/octet-stream", body))
    }

    /// The one way by which anything outside reaches a port inside.
    async fn connect_port(
        self: &Rc<Self>,
        ConnectPort { port }: ConnectPort,
        input: Body,
    ) -> Result<Response<Body>> {
        let addresses: [IpAddr; 3] =
            [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), OWN_ADDRESS.into()];
        // Only the jail has the last one.
        let addresses = addresses.map(|ip| (ip, port).into());
        let socket = TcpStream::connect(&addresses[..3 - usize::from(self.proxy.is_some())]).await;
        let socket = socket.map_err(|_| {
            Error::refused(format_args!("nothing listens on port {port} in the sandbox."))
        })?;
        socket.set_nodelay(true).ok();
        let (output, body) = Outlet::new();
        spawn_local(pass(socket, (input, output)));
        Ok(wire::response("application/octet-stream", body))
    }

    async fn serve_ssh_agent(self: Rc<Self>, listener: UnixListener) {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Out of descriptors, and nothing signals when there are some again.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let network = self.clone();
            spawn_local(async move {
                let action = Action::nameless(&network.guard);
                let joined = network.wish(&action, Wish::SshAgent).await;
                match joined {
                    Ok(joined) => pass(socket, joined.await.ok()?.ok()?).await,
                    Err(text) => network.guard.report(Report::Notice { text }),
                }
                Some(())
            });
        }
    }

    /// A client's own error says only "refused" or "not found".
    async fn explain(&self, client: &Client, text: String) {
        let news = (client.pid, text);
        if news.1.is_empty() || self.told.borrow().contains(&news) {
            return;
        }
        self.told.borrow_mut().push_front(news.clone());
        self.told.borrow_mut().truncate(MAX_TOLD);
        client.tell(&news.1).await;
    }
}

async fn pass(mut socket: impl Socket, (input, output): (Body, Outlet)) {
    carry(&mut socket, input, output, &mut Traffic::default()).await;
}
