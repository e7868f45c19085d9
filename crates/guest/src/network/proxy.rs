//! The way out of a sandbox whose `connect` cannot be taken over: an HTTP proxy on loopback.
//!
//! It makes the same wishes as a taken-over call, so the owner cannot tell the two apart.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    rc::Rc,
    time::Duration,
};

use belljar_linux::fence;
use belljar_protocol::{
    control::Contained,
    network::{Endpoint, Outlet, Wish},
    wire::Body,
};
use rustix::io::Errno;
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpSocket, TcpStream},
    task::spawn_local,
    time::sleep,
};

use super::{
    Network, dns, pass,
    proxy_request::{Request, refuse},
};
use crate::guard::{Action, Client};

/// Above the ports that the kernel hands out. A resumed shell has it in its variables.
const PORT: u16 = 61128;
const MAX_CALLERS: usize = 1024;
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub struct Proxy {
    address: SocketAddr,
    host_ports: Vec<u16>,
    shares_machine: bool,
    pub is_fenced: bool,
    /// The processes that are connecting to one of the listeners, by their socket's inode.
    callers: RefCell<VecDeque<(u64, Client)>>,
}

impl Proxy {
    /// With its own listener, and one for each host port.
    pub fn open(contained: &Contained, host_ports: &[u16]) -> io::Result<(Self, Vec<TcpListener>)> {
        let Contained { shares_machine, exec_gate, .. } = *contained;
        let ip = if shares_machine { own_address(&contained.places.state) } else { LOOPBACK[0] };
        let mut listeners = vec![listen((ip, PORT).into()).or_else(|_| listen((ip, 0).into()))?];
        for &port in host_ports.iter().filter(|_| !shares_machine) {
            listeners.push(listen((LOOPBACK[0], port).into()).map_err(|error| {
                io::Error::other(format!("host port {port} cannot be offered here: {error}"))
            })?);
        }
        let proxy = Self {
            address: listeners[0].local_addr()?,
            host_ports: host_ports.into(),
            shares_machine,
            // A machine can go online at any time.
            is_fenced: exec_gate && (shares_machine || fence::has_routes()),
            callers: RefCell::default(),
        };
        Ok((proxy, listeners))
    }

    /// They replace the creator's, as no other proxy can be reached.
    pub fn add_variables(&self, env: &mut BTreeMap<String, String>) {
        let url = format!("http://{}", self.address);
        // With no listener of its own, a host port gets its secrets only through the proxy.
        let direct = match self.shares_machine && !self.host_ports.is_empty() {
            true => "",
            false => "localhost,127.0.0.1,::1",
        };
        for (name, value) in [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", direct)] {
            env.extend([name.into(), name.to_uppercase()].map(|name| (name, value.into())));
        }
        env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    }

    /// Answers a `connect`. The refusal is only there to be quick and to explain: a thread could
    /// change the address after this look, and it is the fence that stops such a call.
    pub fn hear(&self, client: Client, inode: u64, asked: SocketAddr) -> Result<(), Errno> {
        let (ip, port) = (asked.ip().to_canonical(), asked.port());
        let is_own = || !self.shares_machine && UdpSocket::bind((ip, 0)).is_ok();
        // A resolver on loopback would pass names on.
        if port == dns::PORT || !(ip.is_loopback() || ip.is_unspecified() || is_own()) {
            client.action.if_it_fails(Some(format!(
                "On this runtime, names and other machines are reached only through the HTTP \
                 proxy at {}, which $https_proxy names.",
                self.address
            )));
            return Err(Errno::NETUNREACH);
        }
        let is_listened = !self.shares_machine && ip.is_ipv4() && self.host_ports.contains(&port);
        if is_listened || SocketAddr::new(ip, port) == self.address {
            let mut callers = self.callers.borrow_mut();
            callers.retain(|(known, _)| *known != inode);
            callers.push_front((inode, client));
            callers.truncate(MAX_CALLERS);
        }
        Ok(())
    }

    fn caller_of(&self, socket: &TcpStream) -> Option<Client> {
        let (SocketAddr::V4(theirs), SocketAddr::V4(ours)) =
            (socket.peer_addr().ok()?, socket.local_addr().ok()?)
        else {
            return None;
        };
        let mut callers = self.callers.borrow_mut();
        let place = match fence::inode_at(theirs, ours) {
            Ok(inode) => callers.iter().position(|(known, _)| *known == inode),
            // Connections tend to come in the order of their calls.
            Err(_) => callers.len().checked_sub(1),
        };
        Some(callers.remove(place?)?.1)
    }
}

impl Network {
    pub(super) async fn serve_proxy(self: Rc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(spawn_local(self.clone().relay(socket))),
                // Out of descriptors, and nothing signals when there are some again.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn relay(self: Rc<Self>, mut socket: TcpStream) -> Option<()> {
        let proxy = self.proxy.as_ref()?;
        let client = proxy.caller_of(&socket);
        if client.is_none() && proxy.shares_machine {
            return refuse(socket, "403 Forbidden", "belljar: this is a sandbox's proxy.").await;
        }
        socket.set_nodelay(true).ok();
        let reached = socket.local_addr().ok()?;
        if reached != proxy.address {
            let ends = self.dial(client, Wish::HostPort(reached.port())).await.ok()?;
            pass(socket, ends).await;
            return Some(());
        }
        let Request { destination, answer, onward } = match Request::read(&mut socket).await {
            Ok(request) => request,
            Err(cause) => return refuse(socket, "400 Bad Request", cause).await,
        };
        let wish = match local_addresses(&destination) {
            None => Wish::Remote(destination),
            Some(_) if proxy.host_ports.contains(&destination.port) => {
                Wish::HostPort(destination.port)
            }
            // Some clients heed no list of exceptions.
            Some(addresses) => {
                let Ok(mut inside) = TcpStream::connect(&addresses[..]).await else {
                    let text = format!("belljar: nothing listens at {destination}.");
                    return refuse(socket, "502 Bad Gateway", &text).await;
                };
                socket.write_all(answer).await.and(inside.write_all(&onward).await).ok()?;
                return copy_bidirectional(&mut socket, &mut inside).await.ok().map(drop);
            }
        };
        let (input, output) = match self.dial(client, wish).await {
            Ok(ends) => ends,
            Err((status, reason)) => return refuse(socket, status, &reason).await,
        };
        socket.write_all(answer).await.ok()?;
        if !onward.is_empty() {
            output.send(onward.into()).await;
        }
        pass(socket, (input, output)).await;
        Some(())
    }

    /// The error is an HTTP status and the reason, which most clients would not show by themselves.
    async fn dial(
        &self,
        client: Option<Client>,
        wish: Wish,
    ) -> Result<(Body, Outlet), (&'static str, String)> {
        const FAILED: &str = "502 Bad Gateway";
        let action = (client.as_ref())
            .map_or_else(|| Action::nameless(&self.guard), |client| client.action.clone());
        let dialled = async {
            let joined = self.wish(&action, wish).await.map_err(|it| ("403 Forbidden", it))?;
            joined.await.unwrap_or(Err(String::new())).map_err(|cause| (FAILED, cause))
        };
        let Some(client) = &client else { return dialled.await };
        let dialled = tokio::select! {
            biased;
            dialled = dialled => dialled,
            () = client.ended() => return Err((FAILED, String::new())),
        };
        if let Err((_, reason)) = &dialled {
            self.explain(client, reason.clone()).await;
        }
        dialled
    }
}

/// Where to try, if `destination` is the sandbox itself.
fn local_addresses(Endpoint { host, port }: &Endpoint) -> Option<Vec<SocketAddr>> {
    let ips = match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
        Ok(ip) if ip.is_loopback() || ip.is_unspecified() => vec![ip],
        Err(_) if host.rsplit('.').next() == Some("localhost") => LOOPBACK.into(),
        _ => return None,
    };
    Some(ips.into_iter().filter(|_| *port != dns::PORT).map(|ip| (ip, *port).into()).collect())
}

/// An address on loopback that is a sandbox's at each of its starts, and most likely no other's.
fn own_address(state_folder: &str) -> IpAddr {
    let mut hasher = DefaultHasher::new();
    state_folder.hash(&mut hasher);
    let [a, b, c, ..] = hasher.finish().to_le_bytes();
    Ipv4Addr::new(127, a.clamp(1, 254), b, c).into()
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
