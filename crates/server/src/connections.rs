//! Accepts connections and speaks HTTP/1.1 on them.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody, to_bytes},
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    serve::Listener,
};
use belljar_protocol::{Error, Result};
use http::{HeaderValue, StatusCode, header::CONNECTION};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
    time::timeout,
};

use crate::{
    app::App,
    body_memory::{BodyMemory, SMALL},
    https::Front,
};

/// Longer than common clients keep an unused connection, so that they close it first and never
/// send a call into one that is closing.
const IDLE_CONNECTION: Duration = Duration::from_secs(120);
/// Room for a burst of connections; the kernel caps it at `somaxconn`.
const BACKLOG: u32 = 4096;
/// Room for three of the largest bodies.
const CALLS_MEMORY: usize = 512 << 20;
/// Apart, as a delivery is read before its sender is known.
const WEBHOOKS_MEMORY: usize = 128 << 20;

/// Returns the address too, as port 0 stands for any free one.
pub fn listen(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr)> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted connections inherit this.
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(BACKLOG)?, bound))
    };
    bind().map_err(|error: io::Error| {
        Error::unavailable(format_args!(
            "cannot listen on {address}: {error}; choose another address with {flag}"
        ))
    })
}

/// Never returns; dropping it closes the port.
pub async fn accept(mut listener: TcpListener, front: Front, router: Router, app: &App) {
    let memory = Arc::new([CALLS_MEMORY, WEBHOOKS_MEMORY].map(BodyMemory::new));
    let router = router.layer(middleware::from_fn_with_state(memory, receive));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_CONNECTION);
    // The other half is for sandboxes and the log, which strangers' connections must not starve.
    let descriptors = getrlimit(Resource::Nofile).current.and_then(|it| u32::try_from(it).ok());
    let room = Arc::new(Semaphore::new(descriptors.unwrap_or(u32::MAX) as usize / 2));
    loop {
        let place = room.clone().acquire_owned().await;
        // This form of `accept` waits out errors, such as a lack of descriptors.
        let (socket, sender) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(router.clone());
        let (front, http, closing) = (front.clone(), http.clone(), app.closing.child_token());
        app.tasks.spawn(async move {
            let _place = place;
            let Some(Ok(stream)) = closing.run_until_cancelled(front.open(socket)).await else {
                return;
            };
            let service = service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
                front.settle(sender.ip(), request.headers_mut());
                service.call(request)
            });
            let connection = http.serve_connection(TokioIo::new(stream), service).with_upgrades();
            let mut connection = pin!(connection);
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        });
    }
}

/// Hyper drops a connection whose request was answered unread, and the client finds out only when
/// its next call fails. So a small body is read first, and a larger one's refusal tells of the end.
async fn receive(
    State(memory): State<Arc<[BodyMemory; 2]>>,
    request: Request,
    next: Next,
) -> Response {
    match request.body().size_hint().exact() {
        Some(0) => next.run(request).await,
        Some(length) if length <= SMALL as u64 => {
            let (head, body) = request.into_parts();
            match timeout(IDLE_CONNECTION, to_bytes(body, SMALL)).await {
                Ok(Ok(bytes)) => next.run(Request::from_parts(head, Body::from(bytes))).await,
                _ => (StatusCode::BAD_REQUEST, "the body was cut short").into_response(),
            }
        }
        _ => {
            let [calls, webhooks] = &*memory;
            let memory = if request.uri().path().starts_with("/hooks/") { webhooks } else { calls };
            let mut response = memory.clone().lend(next.run(request)).await;
            if response.status().is_client_error() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            response
        }
    }
}
