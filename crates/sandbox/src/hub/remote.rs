//! A server that is reached by HTTP.
//!
//! The client's connections go to a private socket, and from there through the sandbox's network,
//! which judges and records them. TLS and the headers begin and end in this process.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    sync::Arc,
};

use belljar_protocol::{
    Error,
    hub::{MAX_MESSAGE, McpServer},
    network::Endpoint,
    random_id,
};
use reqwest::{Client, redirect::Policy};
use rmcp::transport::{
    StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
};
use rustix::fs::{Mode, OFlags};
use tokio::net::UnixListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Means, config, connection::Connection, notes::Notes, sse};
use crate::{blocking, network::News};

/// `None` for a program.
pub fn destination(server: &McpServer) -> Option<Endpoint> {
    let url = config::url(server).ok()?;
    let host = url.host_str()?.trim_matches(['[', ']']).into();
    Some(Endpoint { host, port: url.port_or_known_default()? })
}

pub async fn connect(
    means: &Means,
    server: McpServer,
    notes: Arc<Notes>,
) -> Result<Connection, String> {
    let (url, headers) = (config::url(&server)?, config::headers(&server)?);
    let destination = destination(&server).ok_or("`url` names no host")?;
    notes.hide(&url);
    let (listener, socket) = private_socket(&means.folder).map_err(|error| error.to_string())?;
    // A redirect could take the headers elsewhere.
    let client = Client::builder().default_headers(headers).redirect(Policy::none());
    let client = client.unix_socket(address(&socket));
    let client = blocking(|| client.build().map_err(Error::unavailable)).await;
    let client = client.map_err(|error| error.message)?;

    let (network, told) = (means.network.clone(), notes.clone());
    let carrier = AbortOnDropHandle::new(tokio::spawn(async move {
        let _open = socket;
        while let Ok((stream, _)) = listener.accept().await {
            let notes = told.clone();
            network.lend(stream, destination.clone(), move |news| match news {
                News::Waiting(text) => notes.wait_for_person(text),
                News::Connected => notes.clear_trouble(),
                News::Failed(text) => {
                    notes.clear_trouble();
                    notes.add_trouble(&text);
                }
            });
        }
    }));

    if server.transport.map_or(url.path().ends_with("/sse"), |name| name == "sse") {
        let transport = sse::open(client, url).await.map_err(|cause| notes.explain(cause))?;
        return Connection::open(transport, carrier, notes).await;
    }
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .max_sse_event_size(MAX_MESSAGE)
        .max_json_response_size(MAX_MESSAGE);
    let transport = StreamableHttpClientTransport::with_client(client, config);
    Connection::open(transport, carrier, notes).await
}

/// A socket that has no name left, so that only the holder of the descriptor can connect.
fn private_socket(folder: &Path) -> io::Result<(UnixListener, OwnedFd)> {
    // A socket's path has at most 107 bytes.
    let folder = File::open(folder)?;
    let path = format!("{}/{}", address(&folder), random_id(8));
    let listener = UnixListener::bind(&path)?;
    let socket = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    fs::remove_file(&path)?;
    Ok((listener, socket?))
}

fn address(open: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", open.as_raw_fd())
}
