//! Connections that the owner itself makes for a sandbox, under that sandbox's rules.

use std::sync::Arc;

use belljar_protocol::{guard::Decision, network::Endpoint};
use tokio::{
    io::copy_bidirectional,
    net::UnixStream,
    sync::{mpsc, oneshot},
};

use super::{Asker, Failure, Line, Link, Network, dial::is_inside};
use crate::guard::BELLJAR;

pub enum News {
    /// For a person's approval.
    Waiting(String),
    Connected,
    Failed(String),
}

impl Network {
    pub fn leads_inside(&self, destination: &Endpoint) -> bool {
        is_inside(destination) && !self.access.host_ports.contains(&destination.port)
    }

    /// Joins `stream` to `destination`. The sandbox's own mappings and proxy are not followed, as
    /// its callers can change them and so would get the bytes.
    pub fn lend(
        self: &Arc<Self>,
        mut stream: UnixStream,
        destination: Endpoint,
        tell: impl Fn(News) + Send + Sync + 'static,
    ) {
        let network = self.clone();
        self.spawn(async move {
            let (rulings, mut ruled) = mpsc::unbounded_channel();
            let (_wanted, withdrawn) = oneshot::channel();
            let line = Some(Line { ticket: 0, rulings, withdrawn });
            let asker = Asker { actor: BELLJAR.into(), action: None, line };
            let waits = async {
                while let Some(ruling) = ruled.recv().await {
                    if let Decision::Wait(text) = ruling.decision {
                        tell(News::Waiting(text));
                    }
                }
            };
            let mut link = match tokio::join!(network.reach_for_owner(asker, destination), waits).0
            {
                Ok(link) => link,
                Err(failure) => return tell(News::Failed(failure.text())),
            };
            tell(News::Connected);
            let copied = copy_bidirectional(&mut stream, &mut link.socket).await;
            if let (Ok((sent, received)), Some(meter)) = (copied, &mut link.meter) {
                (meter.traffic.to_socket, meter.traffic.from_socket) = (sent, received);
            }
        });
    }

    async fn reach_for_owner(&self, mut asker: Asker, to: Endpoint) -> Result<Link, Failure> {
        if self.leads_inside(&to) {
            self.inside(to.port).await
        } else if is_inside(&to) {
            self.host_port(&asker, to.port).await
        } else {
            self.dial(self.clear(&mut asker, to, false).await?).await
        }
    }
}
