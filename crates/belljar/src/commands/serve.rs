//! `belljar serve`.

use std::{
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use anyhow::Result;
use belljar_protocol::runtime::Capability;
use belljar_sandbox::{Manager, Settings};
use belljar_server::{ConsoleFiles, KeySource, Options, Server};
use tokio::signal::unix::{SignalKind, signal};

use crate::{terminal::tell, variables};

static CONSOLE: ConsoleFiles = include!(concat!(env!("OUT_DIR"), "/console.rs"));

#[derive(clap::Args)]
#[command(after_help = "BELLJAR_API_KEY sets the key; without it, one is made at the first start.")]
pub struct Args {
    /// HOST:PORT, or a port on loopback; port 0 takes any free one [default: from the settings]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Also listen here for machines that are paired by `belljar remote` [default: from the settings]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    peers: Option<SocketAddr>,
    /// The folder to mount as the default sandbox's workspace [default: an empty one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// The folder whose contents API callers may mount [default: none]
    #[arg(long, value_name = "DIR")]
    projects: Option<PathBuf>,
    /// Where sandboxes run unless they choose [default: from the settings]
    #[arg(long, value_name = "NAME")]
    runtime: Option<String>,
    /// The OCI image of sandboxes that choose none [default: from the settings]
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
}

impl Args {
    pub fn adjust(&self, settings: &mut Settings) {
        settings.serves = true;
        if let Some(runtime) = &self.runtime {
            settings.sandbox.runtime.clone_from(runtime);
        }
        settings.sandbox.image = self.image.clone().or(settings.sandbox.image.take());
    }
}

pub async fn run(manager: Manager, args: Args) -> Result<()> {
    // Listened for before the URL is out, so that a signal which follows it at once is graceful.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let workspace = if args.workspace.is_some() { args.workspace } else { variables::workspace()? };
    let keyless = manager.settings().server.keyless;
    let options = Options {
        listen: args.listen,
        peers: args.peers,
        workspace: workspace.map(std::path::absolute).transpose()?,
        projects: args.projects,
        api_key: variables::api_keys()?.into_iter().next(),
        jwt_public_key: variables::get("JWT_PUBLIC_KEY")?,
        console: CONSOLE,
    };
    let runtimes = manager.runtimes();
    let server = Server::start(manager, options).await?;

    let url = server.url();
    for warning in server.warnings.iter().chain(&variables::warnings()?) {
        tell(warning);
    }
    // The default one has spoken for itself.
    for runtime in runtimes[1..].iter().filter(|it| !it.kind.has(Capability::Isolation)) {
        tell(format_args!("callers may choose the runtime {}, with NO ISOLATION", runtime.name));
    }
    if !server.address.ip().is_loopback() && url.starts_with("http:") {
        tell(format_args!(
            "other machines can reach this port, and it has no TLS; see server.tls_certificate"
        ));
    }
    if let Some(address) = server.peers_address() {
        tell(format_args!(
            "paired machines are served at {address}; `belljar remote invite` adds one"
        ));
    }
    if keyless {
        tell(format_args!("KEYLESS: whoever reaches this port can use the default sandbox"));
    }
    match &server.key {
        KeySource::Given => {}
        KeySource::Stored { path } => tell(format_args!("the API key is in {}", path.display())),
        KeySource::New { path, key } => {
            tell(format_args!("the API key is {key} (kept in {})", path.display()));
        }
    }
    tell(format_args!("to open previews without the console: {}", server.sign_in_link()));
    tell(format_args!("ready; the API is described at {url}/docs"));
    tell(format_args!("the console is at {}", server.console_link()));
    // The URL is all that goes to standard output, for programs that start a server.
    _ = writeln!(io::stdout(), "{url}");

    let end = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server.run(end).await;
    Ok(())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let expected = "expected an address such as 127.0.0.1:8080";
    let found = text.to_socket_addrs().map_err(|error| format!("{expected} ({error})"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| expected.into())
}
