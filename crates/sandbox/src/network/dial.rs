//! Chooses a connection's hops and makes it. Every socket that leads out is opened here.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use belljar_protocol::{
    guard::Decision,
    network::{ConnectPort, Endpoint, Outlet, Traffic, carry},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::duplex,
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{Asker, Failure, Link, Meter, Network, clearance::Cleared, upstream::Proxy};
use crate::door;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// An address's lead over the next one, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;
/// For connections that pass through code in this process.
pub const PIPE_SIZE: usize = 256 << 10;

impl Network {
    /// Follows the sandbox's mappings.
    pub(super) async fn route(
        self: &Arc<Self>,
        asker: &mut Asker,
        destination: Endpoint,
    ) -> Result<Link, Failure> {
        let routing = self.routes.current();
        if routing.mappings_for(&destination).any(|mapping| mapping.has_path()) {
            return Ok(self.route_by_path(asker, destination));
        }
        match routing.mapping_for(&destination, "/") {
            Some(mapping) => self.reach_target(asker, mapping.target.clone()).await,
            None => {
                let proxy = routing.upstream_for(&destination.host);
                let link = self.reach_by(asker, destination.clone(), proxy).await?;
                self.intercept(asker, destination, link, proxy.is_some())
            }
        }
    }

    /// A mapping's target, where a loopback address is the sandbox's own.
    pub(super) async fn reach_target(
        &self,
        asker: &mut Asker,
        target: Endpoint,
    ) -> Result<Link, Failure> {
        match is_inside(&target) {
            true => self.inside(target.port).await,
            false => self.reach(asker, target).await,
        }
    }

    /// Through the sandbox's upstream proxy, if it has one. That is judged as any destination is.
    pub(super) async fn reach(
        &self,
        asker: &mut Asker,
        destination: Endpoint,
    ) -> Result<Link, Failure> {
        let routing = self.routes.current();
        let proxy = routing.upstream_for(&destination.host);
        self.reach_by(asker, destination, proxy).await
    }

    async fn reach_by(
        &self,
        asker: &mut Asker,
        destination: Endpoint,
        proxy: Option<&Proxy>,
    ) -> Result<Link, Failure> {
        let mut cleared = self.clear(asker, destination, proxy.is_some()).await?;
        let Some(proxy) = proxy else {
            asker.settle(Decision::Proceed);
            return self.dial(cleared).await;
        };
        let hop = if is_inside(&proxy.endpoint) {
            self.inside(proxy.endpoint.port).await
        } else {
            let hop = self.clear(asker, proxy.endpoint.clone(), false).await;
            let hop =
                hop.inspect_err(|_| cleared.meter.error = Some("its proxy was refused".into()))?;
            asker.settle(Decision::Proceed);
            self.dial(hop).await
        };
        through(proxy, hop, cleared).await
    }

    /// Through the host's upstream proxy, if it has one. Nothing in a sandbox can change that.
    pub(super) async fn dial(&self, mut cleared: Cleared) -> Result<Link, Failure> {
        match self.proxies.for_destination(&cleared.destination) {
            None => directly(&cleared.destination, &cleared.addresses, cleared.meter).await,
            Some(Err(cause)) => Err(cleared.meter.fail(cause.clone())),
            Some(Ok(proxy)) => {
                let Endpoint { host, port } = &proxy.endpoint;
                let socket = in_time(TcpStream::connect((host.as_str(), *port))).await;
                let hop = match socket {
                    Ok(socket) => Ok(Link { socket: undelayed(socket), meter: None }),
                    Err(error) => Err(Failure::Unreachable(error.to_string())),
                };
                through(proxy, hop, cleared).await
            }
        }
    }

    pub(super) async fn inside(&self, port: u16) -> Result<Link, Failure> {
        let (output, body) = Outlet::new();
        let answer = door::send(self.guest.clone(), ConnectPort { port }, Some(body)).await;
        let input = answer.map_err(|error| Failure::Unreachable(error.message))?.into_body();
        let (ours, mut theirs) = duplex(PIPE_SIZE);
        let carried = self
            .spawn(async move { carry(&mut theirs, input, output, &mut Traffic::default()).await });
        carried
            .then(|| Link { socket: Box::new(ours), meter: None })
            .ok_or_else(|| Failure::Unreachable("the sandbox has too many connections.".into()))
    }
}

pub fn is_inside(endpoint: &Endpoint) -> bool {
    endpoint.host == "localhost" || endpoint.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub async fn directly(
    destination: &Endpoint,
    addresses: &[IpAddr],
    mut meter: Meter,
) -> Result<Link, Failure> {
    match in_time(first_to_answer(addresses, destination.port)).await {
        Ok(socket) => {
            meter.address = socket.peer_addr().ok().map(|address| address.to_string());
            Ok(Link { socket: undelayed(socket), meter: Some(meter) })
        }
        Err(error) => {
            let failure = meter.fail(error.to_string());
            Err(if error.kind() == io::ErrorKind::ConnectionRefused {
                Failure::Closed
            } else {
                failure
            })
        }
    }
}

async fn through(
    proxy: &Proxy,
    hop: Result<Link, Failure>,
    Cleared { destination, mut meter, .. }: Cleared,
) -> Result<Link, Failure> {
    let mut hop = hop.map_err(|failure| {
        let cause = failure.text();
        meter.fail(format!("no connection to the proxy: {}", cause.trim_start_matches("belljar: ")))
    })?;
    let tunnel = in_time(proxy.open_tunnel(&mut *hop.socket, &destination)).await;
    tunnel.map_err(|error| meter.fail(error.to_string()))?;
    meter.address = Some(proxy.endpoint.to_string());
    Ok(Link { socket: hop.socket, meter: Some(meter) })
}

/// Tries the addresses in turn, the two families alternating, without waiting long for any.
async fn first_to_answer(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut ordered: Vec<_> = addresses.iter().take(MAX_ADDRESSES).enumerate().collect();
    ordered.sort_by_key(|(index, address)| {
        addresses[..*index].iter().filter(|earlier| earlier.is_ipv4() == address.is_ipv4()).count()
    });
    let mut untried = ordered.into_iter().map(|(_, address)| SocketAddr::new(*address, port));
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        tokio::select! {
            attempt = attempts.next() => match attempt {
                None => return Err(failure),
                Some(Ok(socket)) => return Ok(socket),
                // A refusal tells more than that the other family has no route.
                Some(Err(_)) if failure.kind() == io::ErrorKind::ConnectionRefused => {}
                Some(Err(error)) => failure = error,
            },
            () = sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::other(format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()));
    timeout(CONNECT_TIMEOUT, step).await.map_err(late)?
}

/// The client has already chosen how to batch its writes.
pub fn undelayed(socket: TcpStream) -> Box<TcpStream> {
    socket.set_nodelay(true).ok();
    Box::new(socket)
}
