//! Takes over a `connect` that the gate has stopped.
//!
//! The process's own socket is connected to a [`Berth`], where it stays pending while the owner
//! judges and dials. So the client sees success only if there is a connection, and its own timeouts
//! and event loop work as they do anywhere.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    rc::Rc,
    time::Duration,
};

use belljar_linux::network::{Berth, OWN_ADDRESS, begin_connect};
use belljar_protocol::network::{Endpoint, RESOLVER, Wish};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{self, SocketType, sockopt},
};
use tokio::{net::TcpSocket, sync::oneshot, task::spawn_local, time::timeout};

use super::{Network, dns, names, pass};
use crate::guard::Client;

/// A refusal that comes this soon fails the call itself. After that the process goes on.
const LONGEST_HOLD: Duration = Duration::from_millis(100);
/// Of databases, brokers and model servers, which people tend to run on the host.
const SERVICE_PORTS: &[u16] = &[1433, 3306, 5432, 5672, 6379, 9092, 9200, 11211, 11434, 27017];

impl Network {
    /// `Ok` lets the call go on in the kernel, where a socket that is connecting already only waits.
    pub async fn connect(
        self: &Rc<Self>,
        client: Client,
        socket: OwnedFd,
        asked: SocketAddr,
    ) -> Result<(), Errno> {
        let (ip, port) = (asked.ip().to_canonical(), asked.port());
        if sockopt::socket_type(&socket) != Ok(SocketType::STREAM) {
            if (ip, port) == (RESOLVER.into(), dns::PORT) {
                net::connect(&socket, &asked)?;
                self.expect_query(local_address(&socket)?.port(), client);
            }
            return Ok(());
        }
        // Some programs ask again to learn how it went.
        if net::getpeername(&socket).is_ok() {
            return Ok(());
        }
        let is_own = ip.is_loopback() || ip.is_unspecified() || ip == OWN_ADDRESS;
        // Where it can, the peer's address is the one that the client asked for.
        let (wish, place) = match ip {
            _ if is_own && !self.host_ports.contains_key(&port) => {
                return self.connect_inside(&client, &socket, asked).await;
            }
            IpAddr::V4(_) if is_own => (Wish::HostPort(port), Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(_) if is_own => (Wish::HostPort(port), Ipv6Addr::LOCALHOST.into()),
            IpAddr::V4(v4) if names::is_stand_in(v4) => {
                let host = self.names.borrow().name_of(v4).ok_or(Errno::HOSTUNREACH)?;
                (Wish::Remote(Endpoint { host, port }), ip)
            }
            IpAddr::V4(_) => (remote(ip, port), OWN_ADDRESS.into()),
            IpAddr::V6(_) => (remote(ip, port), Ipv6Addr::LOCALHOST.into()),
        };

        let berth = Berth::open(place)?;
        let spelled = match (asked, place) {
            (SocketAddr::V6(_), IpAddr::V4(v4)) => v4.to_ipv6_mapped().into(),
            _ => place,
        };
        let Some(blocks) = begin(&socket, SocketAddr::new(spelled, berth.address.port()))? else {
            return Ok(());
        };
        let (verdict, early) = oneshot::channel();
        spawn_local(self.clone().complete(client, wish, berth, local_address(&socket)?, verdict));
        if timeout(LONGEST_HOLD, early).await == Ok(Ok(false)) {
            net::connect_unspec(&socket)?;
            return Err(Errno::CONNREFUSED);
        }
        under_way(blocks)
    }

    /// Leaving drops the berth, which refuses the client.
    async fn complete(
        self: Rc<Self>,
        client: Client,
        wish: Wish,
        berth: Berth,
        waiting_at: SocketAddr,
        verdict: oneshot::Sender<bool>,
    ) -> Option<()> {
        let agreed = tokio::select! {
            biased;
            agreed = self.wish(&client.action, wish) => agreed,
            () = client.ended() => return None,
        };
        if let Err(reason) = &agreed {
            self.explain(&client, reason.clone()).await;
        }
        verdict.send(agreed.is_ok()).ok();
        let joined = agreed.ok()?.await.ok()?;
        if let Err(cause) = &joined {
            self.explain(&client, cause.clone()).await;
        }
        let ends = joined.ok()?;
        let ours = TcpSocket::from_std_stream(berth.counterpart().ok()?.into());
        let socket = ours.connect(waiting_at).await.ok()?;
        drop((berth, client));
        socket.set_nodelay(true).ok();
        pass(socket, ends).await;
        Some(())
    }

    /// On loopback the answer is there at once, so a refusal can be given a hint.
    async fn connect_inside(
        &self,
        client: &Client,
        socket: &OwnedFd,
        asked: SocketAddr,
    ) -> Result<(), Errno> {
        // For `localhost`, clients go on from IPv6 to IPv4.
        if asked.ip().to_canonical().is_ipv6() {
            return Ok(());
        }
        let Some(blocks) = begin(socket, asked)? else { return Ok(()) };
        let mut state = [PollFd::new(socket, PollFlags::OUT)];
        poll(&mut state, Some(&Timespec::default())).ok();
        let port = asked.port();
        let hint = state[0].revents().contains(PollFlags::ERR).then(|| {
            format!(
                "Nothing listens on port {port} in the sandbox. If that server runs on the host, \
                 the user can start the sandbox with `--host-port {port}`."
            )
        });
        match hint {
            Some(hint) if SERVICE_PORTS.contains(&port) => {
                self.explain(client, format!("belljar: {hint}")).await;
            }
            // Programs probe their own ports all the time.
            hint => client.action.if_it_fails(hint),
        }
        under_way(blocks)
    }
}

/// `None` if the socket was connecting already, which the kernel then reports on.
fn begin(socket: &OwnedFd, address: SocketAddr) -> Result<Option<bool>, Errno> {
    match begin_connect(socket, address) {
        Err(Errno::ALREADY | Errno::ISCONN) => Ok(None),
        begun => begun.map(Some),
    }
}

fn under_way(blocks: bool) -> Result<(), Errno> {
    if blocks { Ok(()) } else { Err(Errno::INPROGRESS) }
}

fn remote(ip: IpAddr, port: u16) -> Wish {
    Wish::Remote(Endpoint { host: ip.to_string(), port })
}

fn local_address(socket: &OwnedFd) -> Result<SocketAddr, Errno> {
    let address = SocketAddr::try_from(net::getsockname(socket)?)?;
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
