//! What a client asks of an HTTP proxy.

use std::time::Duration;

use belljar_protocol::network::Endpoint;
use http::Uri;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 200;
const EXPECTED: &str = "belljar: expected CONNECT HOST:PORT, or a request for an http:// URL.";
/// How long a refused client may go on sending.
const LINGER: Duration = Duration::from_secs(2);

pub struct Request {
    pub destination: Endpoint,
    /// What the client is told once there is a connection.
    pub answer: &'static [u8],
    /// What the destination is sent first.
    pub onward: Vec<u8>,
}

impl Request {
    pub async fn read(socket: &mut TcpStream) -> Result<Self, &'static str> {
        let mut bytes = Vec::with_capacity(2048);
        while bytes.len() < MAX_HEAD {
            if socket.read_buf(&mut bytes).await.unwrap_or(0) == 0 {
                return Err(EXPECTED);
            } else if let Some(request) = Self::parse(&bytes)? {
                return Ok(request);
            }
        }
        Err("belljar: the request's head is over 64 KiB.")
    }

    /// `None` while the head is not whole.
    fn parse(bytes: &[u8]) -> Result<Option<Self>, &'static str> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = head.parse(bytes).map_err(|_| EXPECTED)? else {
            return Ok(None);
        };
        let (method, target) = (head.method.unwrap_or_default(), head.path.unwrap_or_default());
        // A path is passed on as it came, also with bytes that `Uri` would refuse.
        let (authority, path) = match target.strip_prefix("http://") {
            _ if method == "CONNECT" => (target, None),
            Some(rest) => {
                let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                (authority, Some(path))
            }
            None => return Err(EXPECTED),
        };
        let authority: Uri = authority.parse().map_err(|_| EXPECTED)?;
        let host = authority.host().ok_or(EXPECTED)?.trim_matches(['[', ']']);
        let destination = Endpoint {
            host: host.trim_end_matches('.').to_ascii_lowercase(),
            port: authority.port_u16().or(path.map(|_| 80)).ok_or(EXPECTED)?,
        };
        let (answer, mut onward) = match path {
            None => (&b"HTTP/1.1 200 Connected\r\n\r\n"[..], Vec::new()),
            Some(path) => (&b""[..], for_origin(&head, path)),
        };
        onward.extend(&bytes[length..]);
        Ok(Some(Self { destination, answer, onward }))
    }
}

/// It asks the server to close, as the client's next request may be for another.
fn for_origin(head: &httparse::Request<'_, '_>, path: &str) -> Vec<u8> {
    let (method, version) = (head.method.unwrap_or_default(), head.version.unwrap_or(1));
    let slash = if path.starts_with('/') { "" } else { "/" };
    let mut text = format!("{method} {slash}{path} HTTP/1.{version}\r\n").into_bytes();
    let mut connection = "close";
    for header in head.headers.iter() {
        match header.name.to_ascii_lowercase().as_str() {
            "connection" | "keep-alive" | "proxy-authorization" | "proxy-connection" => continue,
            "upgrade" => connection = "close, upgrade",
            _ => {}
        }
        text.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    text.extend(format!("Connection: {connection}\r\n\r\n").bytes());
    text
}

pub async fn refuse(mut socket: TcpStream, status: &str, reason: &str) -> Option<()> {
    let length = reason.len() + 1;
    let answer = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\
         Connection: close\r\n\r\n{reason}\n"
    );
    socket.write_all(answer.as_bytes()).await.and(socket.shutdown().await).ok()?;
    // Closing with bytes unread would reset the connection, and the answer with it.
    timeout(LINGER, io::copy(&mut socket, &mut io::sink())).await.ok().map(drop)
}
