//! Mappings that depend on a request's path, which only plain HTTP shows.

use std::{io, sync::Arc};

use belljar_protocol::network::{Endpoint, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy_bidirectional, duplex};

use super::{Asker, Failure, Link, Network, dial::PIPE_SIZE};

const MAX_HEAD: usize = 64 << 10;

impl Network {
    /// The connection is accepted first, and led somewhere once its request is known. No process
    /// waits by then, so what would need approval is refused.
    pub(super) fn route_by_path(self: &Arc<Self>, asker: &Asker, destination: Endpoint) -> Link {
        let (ours, mut client) = duplex(PIPE_SIZE);
        let mut asker = Asker { actor: asker.actor.clone(), action: asker.action, line: None };
        let network = self.clone();
        self.spawn(async move {
            network.serve_request(&mut asker, destination, &mut client).await.ok();
        });
        Link { socket: Box::new(ours), meter: None }
    }

    async fn serve_request(
        &self,
        asker: &mut Asker,
        destination: Endpoint,
        client: &mut DuplexStream,
    ) -> io::Result<()> {
        let head = read_head(client).await?;
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&head).map_err(io::Error::other)?;
        let path = request.path.ok_or(io::ErrorKind::InvalidData)?;
        let routing = self.routes.current();
        let (link, path) = match routing.mapping_for(&destination, path) {
            Some(it) => (self.reach_target(asker, it.target.clone()).await, it.rewrite(path)),
            None => (self.reach(asker, destination).await, path.into()),
        };
        let mut link = match link {
            Ok(link) => link,
            Err(failure) => return client.write_all(refusal(failure).as_bytes()).await,
        };
        let head = single_request(&request, &path);
        link.socket.write_all(&head).await?;
        let (sent, received) = copy_bidirectional(client, &mut link.socket).await?;
        if let Some(meter) = &mut link.meter {
            meter.traffic.to_socket = head.len() as u64 + sent;
            meter.traffic.from_socket = received;
        }
        Ok(())
    }
}

/// Asks the server to close after its answer, so that the next request is routed anew.
fn single_request(request: &httparse::Request<'_, '_>, path: &str) -> Vec<u8> {
    let (method, version) = (request.method.unwrap_or_default(), request.version.unwrap_or(1));
    let mut head = format!("{method} {path} HTTP/1.{version}\r\n").into_bytes();
    let is = |header: &httparse::Header<'_>, name| header.name.eq_ignore_ascii_case(name);
    for header in request.headers.iter().filter(|header| !is(header, "connection")) {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    let upgrades = request.headers.iter().any(|header| is(header, "upgrade"));
    head.extend(
        format!("Connection: {}\r\n\r\n", if upgrades { "Upgrade" } else { "close" }).bytes(),
    );
    head
}

fn refusal(failure: Failure) -> String {
    let status = match failure {
        Failure::Forbidden(_) => "403 Forbidden",
        _ => "502 Bad Gateway",
    };
    let body = failure.text() + "\n";
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    )
}

/// Reads up to the empty line, and not a byte of what follows it.
pub async fn read_head(socket: &mut dyn Socket) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MAX_HEAD {
            return Err(io::Error::other("the HTTP header is longer than 64 KiB"));
        }
        head.push(socket.read_u8().await?);
    }
    Ok(head)
}
