//! Ports of the sandbox that answer on the host's loopback.

use std::{future::pending, net::Ipv4Addr, sync::Arc, time::Duration};

use belljar_protocol::{
    Code, Error, Result,
    network::{ConnectPort, Endpoint, Outlet, Published, Socket, Way},
};
use futures_util::future::join_all;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};

use super::{Asker, Link, Network, dial::undelayed};
use crate::{door, guard::BELLJAR, owner::Owned};

const BACKLOG: u32 = 1024;

/// Each with the port inside that it leads to.
pub struct Listeners(Vec<(TcpListener, u16)>);

impl Listeners {
    pub fn bind(published: &[Published]) -> Result<Self> {
        let bind = |published: &Published| {
            let port = published.on_host();
            let listener = TcpSocket::new_v4().and_then(|socket| {
                socket.set_reuseaddr(true)?;
                socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
                socket.listen(BACKLOG)
            });
            let taken = |error| {
                let cause = format!(
                    "cannot listen on the host's port {port}: {error}; choose another, as in \
                     `--publish OTHER:{}`",
                    published.port
                );
                Error { field: Some("publish".into()), ..Error::new(Code::Conflict, cause) }
            };
            Ok((listener.map_err(taken)?, published.port.get()))
        };
        published.iter().map(bind).collect::<Result<_>>().map(Self)
    }

    /// Never returns. Each open connection keeps the sandbox awake.
    pub async fn serve(self, owned: &Arc<Owned>) {
        let accept = async |(listener, port): (TcpListener, u16)| {
            loop {
                match (listener.accept().await, owned.lease()) {
                    (Ok((socket, _)), Some(lease)) => {
                        owned.network.spawn(async move {
                            lease.network.admit(socket, port).await;
                        });
                    }
                    (Ok(_), None) => {}
                    // Out of descriptors, and nothing signals when there are some again.
                    (Err(_), _) => sleep(Duration::from_millis(100)).await,
                }
            }
        };
        join_all(self.0.into_iter().map(accept)).await;
        pending().await
    }
}

impl Network {
    async fn admit(&self, socket: TcpStream, port: u16) {
        let asker = Asker { actor: BELLJAR.into(), action: None, line: None };
        let destination = Endpoint { host: "localhost".into(), port };
        let Ok(mut meter) = self.record(&asker, Way::In, &destination) else { return };
        meter.address = socket.peer_addr().ok().map(|address| address.to_string());
        let (output, body) = Outlet::new();
        match door::send(self.guest.clone(), ConnectPort { port }, Some(body)).await {
            Ok(answer) => {
                let link = Link { socket: undelayed(socket), meter: Some(meter) };
                self.carry(link, answer.into_body(), output).await;
            }
            Err(error) => {
                meter.error = Some(error.message);
                socket.reset_on_close();
            }
        }
    }
}
