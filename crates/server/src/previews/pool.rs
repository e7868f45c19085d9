//! HTTP connections into sandboxes, kept for the next request. Each is one recorded call.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::body::{Body, HttpBody};
use belljar_protocol::{Error, Result, lock, wire};
use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::http1::{SendRequest, handshake},
};
use hyper_util::rt::TokioIo;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use super::names::Destination;
use crate::guest_socket;

/// An open connection keeps its sandbox awake.
const KEPT_FOR: Duration = Duration::from_secs(10);
/// Half of the calls that a guest takes at once, so that previews never keep a command waiting.
const MAX_CONNECTIONS: usize = 500;

/// Connections are shared only by one caller, in whose name they were judged and recorded.
pub struct Key<'a> {
    pub sandbox: &'a str,
    pub destination: Destination,
    pub caller: &'a str,
}

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<HashMap<String, Connections>>>);

/// Those into one sandbox.
struct Connections {
    room: Arc<Semaphore>,
    open: Vec<Connection>,
    made: u64,
}

struct Connection {
    number: u64,
    destination: Destination,
    caller: String,
    sender: SendRequest<Body>,
    used: Instant,
}

impl Pool {
    /// `dial` is given the bytes that go in, and returns those that come out.
    pub async fn send(
        &self,
        key: Key<'_>,
        request: Request<Body>,
        dial: impl AsyncFnOnce(wire::Body) -> Result<wire::Body>,
    ) -> Result<Response<Incoming>> {
        let request = match self.reuse(&key, request).await {
            Ok(outcome) => return outcome.map_err(broken),
            Err(request) => request,
        };
        let place = self.reserve(key.sandbox)?;
        let socket = guest_socket::open(dial, place).await?;
        let (mut sender, connection) = handshake(TokioIo::new(socket)).await.map_err(broken)?;
        let answer = sender.send_request(*request);

        let (pool, sandbox, number) = (self.clone(), key.sandbox.to_owned(), self.add(key, sender));
        tokio::spawn(async move {
            let mut connection = std::pin::pin!(connection.with_upgrades());
            // Without its sender, it closes.
            while timeout(KEPT_FOR, connection.as_mut()).await.is_err() {
                pool.remove(&sandbox, number, |it| {
                    it.sender.is_ready() && it.used.elapsed() >= KEPT_FOR
                });
            }
            pool.remove(&sandbox, number, |_| true);
        });
        answer.await.map_err(broken)
    }

    /// Gives the request back if it needs a new connection.
    async fn reuse(
        &self,
        key: &Key<'_>,
        request: Request<Body>,
    ) -> Result<hyper::Result<Response<Incoming>>, Box<Request<Body>>> {
        let (answer, copy) = {
            let mut all = self.all();
            let open = all.get_mut(key.sandbox).map(|connections| &mut connections.open);
            let free = open.into_iter().flatten().find(|it| {
                it.destination == key.destination && it.caller == key.caller && it.sender.is_ready()
            });
            let Some(free) = free else { return Err(request.into()) };
            free.used = Instant::now();
            let (head, body) = request.into_parts();
            // A server may close an unused connection just as a request is on its way.
            let copy = (head.method.is_safe() && body.is_end_stream()).then(|| head.clone());
            (free.sender.try_send_request(Request::from_parts(head, body)), copy)
        };
        let mut failure = match answer.await {
            Ok(response) => return Ok(Ok(response)),
            Err(failure) => failure,
        };
        let copy = copy.map(|head| Request::from_parts(head, Body::empty()));
        match failure.take_message().or(copy) {
            Some(request) => Err(request.into()),
            None => Ok(Err(failure.into_error())),
        }
    }

    fn reserve(&self, sandbox: &str) -> Result<OwnedSemaphorePermit> {
        let mut all = self.all();
        all.retain(|_, it| !it.open.is_empty() || it.room.available_permits() < MAX_CONNECTIONS);
        let connections = all.entry(sandbox.into()).or_insert_with(Connections::new);
        connections.room.clone().try_acquire_owned().map_err(|_| {
            Error::unavailable(format_args!(
                "previews have {MAX_CONNECTIONS} connections to this sandbox, which is the limit"
            ))
        })
    }

    fn add(&self, key: Key<'_>, sender: SendRequest<Body>) -> u64 {
        let mut all = self.all();
        let connections = all.entry(key.sandbox.into()).or_insert_with(Connections::new);
        connections.made += 1;
        let (number, Key { destination, caller, .. }) = (connections.made, key);
        let (caller, used) = (caller.into(), Instant::now());
        connections.open.push(Connection { number, destination, caller, sender, used });
        number
    }

    fn remove(&self, sandbox: &str, number: u64, is_due: impl Fn(&Connection) -> bool) {
        if let Some(connections) = self.all().get_mut(sandbox) {
            connections.open.retain(|it| it.number != number || !is_due(it));
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Connections>> {
        lock(&self.0)
    }
}

impl Connections {
    fn new() -> Self {
        Self { room: Arc::new(Semaphore::new(MAX_CONNECTIONS)), open: Vec::new(), made: 0 }
    }
}

fn broken(error: hyper::Error) -> Error {
    Error::failed(format_args!("the server in the sandbox gave no HTTP answer: {error}"))
}
