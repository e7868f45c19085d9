//! The one connection that a process has to a machine. It is made on first use, and again after it
//! is lost. No call is ever sent twice.

use std::{
    collections::HashMap,
    future::pending,
    io,
    sync::{Arc, LazyLock, Mutex, atomic::AtomicBool},
    thread,
    time::{Duration, Instant},
};

use belljar_protocol::{
    Error, Result, lock,
    wire::{self, Body},
};
use belljar_store::MachineRecord;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::TcpStream,
    runtime::{Builder, Handle},
    time::timeout,
};
use tokio_rustls::client::TlsStream;

use super::{
    calls::{self, Hello, VERSION, Welcome},
    tls::{self, Identity, SERVER_NAME},
};
use crate::Home;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A silent connection is probed this often, and given up if no answer comes in [`PATIENCE`].
const PROBE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// Links have a thread of their own. They then answer probes while the command line waits for its
/// terminal, and code that blocks can call a machine.
pub static THREAD: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().expect("it needs only epoll");
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(pending::<()>()));
    handle
});

#[derive(Default)]
pub struct Links(Mutex<HashMap<MachineRecord, Arc<Link>>>);

impl Links {
    pub fn to(&self, machine: &MachineRecord) -> Arc<Link> {
        lock(&self.0).entry(machine.clone()).or_default().clone()
    }
}

#[derive(Default)]
pub struct Link {
    connection: Mutex<Option<SendRequest<Body>>>,
    /// Taken only on [`THREAD`], so that no blocked thread can have it.
    dialling: tokio::sync::Mutex<()>,
    /// Of the last attempt to connect.
    failure: Mutex<Option<(Instant, Error)>>,
    pub is_followed: AtomicBool,
}

impl Link {
    pub async fn connect(
        self: &Arc<Self>,
        home: &Home,
        machine: &MachineRecord,
    ) -> Result<SendRequest<Body>> {
        if let Some(open) = self.current() {
            return Ok(open);
        }
        let dial = self.clone().dial(home.clone(), machine.clone(), Instant::now());
        THREAD.spawn(dial).await.map_err(Error::failed)?
    }

    /// Callers who wait for one attempt share its outcome.
    async fn dial(
        self: Arc<Self>,
        home: Home,
        machine: MachineRecord,
        asked: Instant,
    ) -> Result<SendRequest<Body>> {
        let _alone = self.dialling.lock().await;
        if let Some(open) = self.current() {
            return Ok(open);
        } else if let Some((_, error)) = lock(&self.failure).clone().filter(|(at, _)| *at > asked) {
            return Err(error);
        }
        let made = open(home, machine).await;
        *lock(&self.failure) = made.as_ref().err().map(|error| (Instant::now(), error.clone()));
        *lock(&self.connection) = made.as_ref().ok().cloned();
        made
    }

    fn current(&self) -> Option<SendRequest<Body>> {
        lock(&self.connection).clone().filter(|it| !it.is_closed())
    }

    /// Why the last attempt to connect failed, if it did.
    pub fn failure(&self) -> Option<Error> {
        lock(&self.failure).as_ref().map(|(_, error)| error.clone())
    }
}

async fn open(home: Home, machine: MachineRecord) -> Result<SendRequest<Body>> {
    let (stream, _) = greet(&home, &machine, None).await?;
    let mut http = wire::client(TokioExecutor::new());
    http.timer(TokioTimer::new())
        .keep_alive_interval(PROBE)
        .keep_alive_timeout(PATIENCE)
        .keep_alive_while_idle(true);
    let opened = http.handshake(TokioIo::new(stream)).await;
    let (sender, connection) = opened.map_err(|error| unreachable(&machine, &error))?;
    tokio::spawn(connection);
    Ok(sender)
}

/// `token` is sent only once the machine has proved who it is.
pub async fn greet(
    home: &Home,
    machine: &MachineRecord,
    token: Option<String>,
) -> Result<(TlsStream<TcpStream>, Welcome)> {
    let connector = Identity::of(home)?.connector(&machine.fingerprint)?;
    let attempt = async {
        let socket = TcpStream::connect(&machine.address).await?;
        socket.set_nodelay(true)?;
        // Or else the kernel would deliver a call long after its caller was told that it failed.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        let name = SERVER_NAME.try_into().expect("it is a host name");
        let mut stream = connector.connect(name, socket).await?;
        calls::say(&mut stream, &Hello { version: VERSION.into(), token }).await?;
        let answer: Result<Welcome> = calls::hear(&mut stream).await?;
        Ok::<_, io::Error>((stream, answer))
    };
    match timeout(CONNECT_TIMEOUT, attempt).await {
        Ok(Ok((stream, Ok(welcome)))) => Ok((stream, welcome)),
        Ok(Ok((_, Err(refusal)))) => Err(unreachable(machine, &refusal)),
        Ok(Err(error)) if tls::is_impostor(&error) => {
            Err(unreachable(machine, &"what answers there has another certificate"))
        }
        Ok(Err(error)) => Err(unreachable(machine, &error)),
        Err(_) => Err(unreachable(machine, &"it does not answer")),
    }
}

fn unreachable(machine: &MachineRecord, cause: &dyn std::fmt::Display) -> Error {
    let MachineRecord { name, address, .. } = machine;
    Error::unavailable(format_args!("the machine {name} cannot be reached at {address}: {cause}"))
}
