//! Opens the connections to a secret's hosts, and no others, to put its value into their requests.

mod credentials;
mod exchange;
mod mask;
mod tls;
mod websocket;

use std::{future::pending, io, pin::pin, sync::Arc, time::Duration};

use belljar_protocol::{ByteStream, event::Detail, network::Endpoint};
use futures_util::future::join;
use hyper::{client::conn::http1 as client, server::conn::http1 as server, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{DuplexStream, duplex},
    sync::Mutex,
    time::timeout,
};

use self::exchange::Exchange;
pub use self::tls::Authority;
use super::{Asker, Failure, Link, Network, dial::PIPE_SIZE, lock};
use crate::secrets::Lent;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a sandbox's egress knows of its secrets.
pub struct Interception {
    pub lent: Lent,
    /// `None` if no secret has a host that is reached by TLS.
    pub authority: Option<Authority>,
}

impl Network {
    /// `link` must lead to `destination` itself, unless `via_proxy`, the sandbox's own, lies between.
    pub(super) fn intercept(
        self: &Arc<Self>,
        asker: &Asker,
        destination: Endpoint,
        link: Link,
        via_proxy: bool,
    ) -> Result<Link, Failure> {
        // Such a proxy could read a value that travels without TLS.
        let opened = self.secrets.lent.opens(&destination).filter(|tls| *tls || !via_proxy);
        let Some(tls) = opened else { return Ok(link) };
        let (ours, inside) = duplex(PIPE_SIZE);
        let asker = Asker { actor: asker.actor.clone(), action: asker.action, line: None };
        let (network, Link { socket, meter }) = (self.clone(), link);
        let started = self.spawn(async move {
            let outside = Box::new(socket);
            if let Err(error) = network.mediate(&asker, &destination, tls, inside, outside).await {
                let text =
                    format!("a connection to {destination}, a secret's host, failed: {error}");
                network.write(&asker, &Detail::Notice { text }).ok();
            }
        });
        started
            .then(|| Link { socket: Box::new(ours), meter })
            .ok_or_else(|| Failure::Unreachable("the sandbox has too many connections.".into()))
    }

    /// The error is that of a handshake.
    async fn mediate(
        &self,
        asker: &Asker,
        destination: &Endpoint,
        tls: bool,
        inside: DuplexStream,
        outside: Box<dyn ByteStream>,
    ) -> io::Result<()> {
        let (inside, outside) = match self.secrets.authority.as_ref().filter(|_| tls) {
            Some(authority) => {
                let host = &destination.host;
                let outside = async {
                    let late = |_| io::Error::other("its TLS handshake did not finish");
                    timeout(HANDSHAKE_TIMEOUT, authority.connect(host, outside))
                        .await
                        .map_err(late)?
                };
                let (inside, outside) = join(authority.accept(host, inside), outside).await;
                match inside {
                    Ok(inside) => (inside, outside),
                    // Clients open connections that they then do not need.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                    Err(error) => return Err(error),
                }
            }
            None => (Box::new(inside) as Box<dyn ByteStream>, Ok(outside)),
        };
        let (sender, upstream) = match outside {
            Ok(outside) => {
                let handshake = client::handshake(TokioIo::new(outside)).await;
                let (sender, connection) = handshake.map_err(io::Error::other)?;
                (Ok(Mutex::new(sender)), Some(connection.with_upgrades()))
            }
            Err(error) => (Err(error), None),
        };
        let exchange =
            Exchange { network: self, asker, destination, tls, sender, upgrade: None.into() };
        let serving = server::Builder::new()
            .auto_date_header(false)
            .serve_connection(TokioIo::new(inside), service_fn(|request| exchange.serve(request)));
        {
            let mut serving = pin!(serving.with_upgrades());
            let server_left = async {
                let (Some(upstream), Ok(sender)) = (upstream, &exchange.sender) else {
                    return pending().await;
                };
                upstream.await.ok();
                // Until the last answer's head has gone on, which may be that of an upgrade.
                drop(sender.lock().await);
            };
            tokio::select! {
                biased;
                _ = &mut serving => {}
                // The client learns that the server has left, once it has what was sent.
                () = server_left => {
                    serving.as_mut().graceful_shutdown();
                    serving.await.ok();
                }
            }
        }
        let upgrade = lock(&exchange.upgrade).take();
        if let Some(upgrade) = upgrade {
            upgrade.relay().await.ok();
        }
        exchange.sender.map(drop)
    }
}
