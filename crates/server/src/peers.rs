//! The port for paired machines. No route of the API answers there, and no key counts.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use axum::serve::Listener;
use belljar_agent::{Conversations, PEER_SERVICE};
use belljar_protocol::{
    Result,
    wire::{self, Body},
};
use belljar_sandbox::{Doorkeeper, Manager, Peer};
use http::{Request, Response};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::{app::App, connections};

/// Of connections that have not yet said who they are. Further ones are closed at once.
const MAX_STRANGERS: usize = 256;
/// A silent peer is probed this often, and dropped if no answer comes in [`PATIENCE`].
const PROBE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Peers {
    pub address: SocketAddr,
    listener: TcpListener,
    doorkeeper: Doorkeeper,
}

impl Peers {
    pub fn listen(manager: &Manager, address: SocketAddr) -> Result<Self> {
        let (listener, address) = connections::listen(address, "--peers")?;
        Ok(Self { address, listener, doorkeeper: Doorkeeper::new(manager.clone(), address)? })
    }

    /// Never returns; dropping it closes the port.
    pub async fn accept(mut self, app: &App) {
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        loop {
            let (socket, _) = Listener::accept(&mut self.listener).await;
            let Ok(stranger) = strangers.clone().try_acquire_owned() else { continue };
            let (doorkeeper, conversations) = (self.doorkeeper.clone(), app.conversations.clone());
            let serve = async move {
                let Some((peer, stream)) = doorkeeper.admit(socket).await else { return };
                drop(stranger);
                let caller = peer.clone();
                let service = service_fn(move |request| {
                    let request = Request::map(request, wire::incoming);
                    let answer = answer(caller.clone(), conversations.clone(), request);
                    async {
                        Ok::<_, Infallible>(
                            answer.await.unwrap_or_else(|it| wire::error_response(&it)),
                        )
                    }
                });
                let mut http = wire::server(TokioExecutor::new());
                http.timer(TokioTimer::new())
                    .keep_alive_interval(PROBE)
                    .keep_alive_timeout(PATIENCE);
                tokio::select! {
                    _ = http.serve_connection(TokioIo::new(stream), service) => {}
                    () = peer.revoked() => {}
                }
            };
            tokio::spawn(app.closing.clone().run_until_cancelled_owned(serve));
        }
    }
}

async fn answer(
    peer: Peer,
    conversations: Conversations,
    request: Request<Body>,
) -> Result<Response<Body>> {
    let peer = peer.sending(&request)?;
    match wire::name(&request) == PEER_SERVICE {
        true => conversations.serve_peer(peer, request).await,
        false => peer.serve(request).await,
    }
}
