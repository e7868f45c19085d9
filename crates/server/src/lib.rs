//! Belljar's one port: who may call, and which route leads to which operation. This crate never
//! knows which runtime a sandbox uses.

mod api;
mod app;
mod auth;
mod body_memory;
mod connections;
mod console;
mod desktop;
mod endpoint;
mod failure;
mod guest_socket;
mod https;
mod mcp;
mod metrics;
mod openapi;
mod parameters;
mod peers;
mod previews;
mod routes;
mod v1;
mod websocket;

use std::{
    fs::{File, TryLockError},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use belljar_automation::{Automations, Queue};
use belljar_protocol::{Code, Error, Result};
use belljar_sandbox::Manager;
use tokio::{net::TcpListener, sync::Mutex, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use auth::{KeySource, stored_key};
pub use console::ConsoleFiles;
pub use mcp::serve_streams as serve_mcp;
use {
    api::Projects,
    app::App,
    auth::{Credentials, Jwt, Sites},
    https::Front,
    metrics::Metrics,
    peers::Peers,
    previews::Previews,
};

/// How long calls in flight may take to finish once the server is told to end.
const GRACE: Duration = Duration::from_secs(2);
/// How long the calls that were then cut short may take to deliver their error.
const LAST_REPLIES: Duration = Duration::from_millis(500);

/// What the command line and the environment add to the settings, or replace in them.
pub struct Options {
    pub listen: Option<SocketAddr>,
    /// Where to listen for paired machines.
    pub peers: Option<SocketAddr>,
    /// The default sandbox's workspace.
    pub workspace: Option<PathBuf>,
    pub projects: Option<PathBuf>,
    pub api_key: Option<String>,
    pub jwt_public_key: Option<String>,
    pub console: ConsoleFiles,
}

/// A server that holds its port and has started its default sandbox.
pub struct Server {
    pub address: SocketAddr,
    pub key: KeySource,
    /// Where this machine enforces less than the default limits ask for.
    pub warnings: Vec<String>,
    app: Arc<App>,
    queue: Queue,
    listener: TcpListener,
    front: Front,
    peers: Option<Peers>,
    _lock: File,
}

impl Server {
    pub async fn start(manager: Manager, options: Options) -> Result<Self> {
        let settings = &manager.settings().server;
        let lock = lock(manager.home().state())?;
        let sites = Sites::new(&settings.allowed_hosts, &settings.allowed_origins)?;
        let projects = Projects::new(options.projects.as_deref().or(settings.projects.as_deref()))?;
        let jwt = options.jwt_public_key.as_deref().or(settings.jwt_public_key.as_deref());
        let jwt = jwt.map(Jwt::new).transpose()?;
        let listen = options.listen.unwrap_or(settings.listen);
        let (listener, address) = connections::listen(listen, "--listen")?;
        let front = Front::new(settings)?;
        let peers = options.peers.or(manager.settings().peers.listen);
        let peers = peers.map(|address| Peers::listen(&manager, address)).transpose()?;
        let previews =
            Previews::new(settings.preview_url.as_deref(), address.port(), front.has_tls())?;

        let (default_sandbox, warnings) = match manager.far_default(options.workspace.clone())? {
            Some(id) => (id, Vec::new()),
            None => {
                let default = manager.ensure_default(options.workspace.clone()).await?;
                (default.id, default.warnings)
            }
        };
        // Made last, so that a start that fails does not use up the one showing of a new key.
        let (api_key, key) = auth::api_key(options.api_key, manager.home().state())?;
        manager.register_secret(&api_key);
        let app = Arc::new(App {
            credentials: Credentials::new(&api_key, jwt, manager.settings()),
            conversations: belljar_agent::Conversations::new(manager.clone()),
            console: options.console,
            sites,
            projects,
            previews,
            default_workspace: options.workspace,
            default_sandbox,
            replacing_default: Mutex::default(),
            metrics: Metrics::new(),
            mcp_sessions: mcp::Sessions::default(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            manager,
        });
        let automations = Automations::new(app.manager.clone());
        let url = url(&front, address);
        let queue = Queue::open(automations, app.conversations.clone(), &url)?;
        app.conversations.recover().await?;
        Ok(Self { address, key, warnings, app, queue, listener, front, peers, _lock: lock })
    }

    pub fn url(&self) -> String {
        url(&self.front, self.address)
    }

    /// Where it listens for paired machines.
    pub fn peers_address(&self) -> Option<SocketAddr> {
        self.peers.as_ref().map(|peers| peers.address)
    }

    /// Signs in to the console the one browser that opens it. The code is in the fragment, which
    /// reaches no proxy's log.
    pub fn console_link(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        format!("{}/#code={}", url(&self.front, address), auth::session::code(&self.app))
    }

    /// The same for previews.
    pub fn sign_in_link(&self) -> String {
        previews::sign_in_link(&self.app)
    }

    /// Serves until `end` completes, then stops every sandbox that this process owns.
    pub async fn run(self, end: impl Future<Output = ()>) {
        let app = &self.app;
        let manager = app.manager.clone();
        let maintenance = tokio::spawn(async move { manager.maintain().await });
        let queue = tokio::spawn(self.queue.serve(app.closing.clone()));
        let machines = async {
            if let Err(error) = app.manager.follow_machines().await {
                tracing::warn!("other machines' events arrive only while they are used: {error}");
            }
        };
        let peers = futures_util::future::OptionFuture::from(self.peers.map(|it| it.accept(app)));
        tokio::select! {
            _ = async { tokio::join!(machines, peers, std::future::pending::<()>()) } => {}
            () = connections::accept(self.listener, self.front, routes::router(app), app) => {}
            () = end => {}
        }

        app.closing.cancel();
        app.tasks.close();
        // First, so that no run takes the end of its sandbox for its own failure.
        _ = queue.await;
        app.conversations.close().await;
        _ = timeout(GRACE, app.tasks.wait()).await;
        maintenance.abort();
        app.manager.shutdown().await;
        _ = timeout(LAST_REPLIES, app.tasks.wait()).await;
    }
}

fn url(front: &Front, address: SocketAddr) -> String {
    format!("http{}://{address}", if front.has_tls() { "s" } else { "" })
}

/// The kernel releases the lock however this process ends.
fn lock(state: &Path) -> Result<File> {
    let path = state.join("server.lock");
    let unusable = |error| Error::unavailable(format_args!("{}: {error}", path.display()));
    let file = File::create(&path).map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
        Err(TryLockError::WouldBlock) => Err(Error::new(
            Code::Conflict,
            format_args!(
                "another server is already running on the state folder {}; stop it, or give this \
                 one its own BELLJAR_HOME",
                state.display()
            ),
        )),
    }
}
