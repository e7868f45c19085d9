//! Passes one request to a server in a sandbox, and its answer or WebSocket back.

use std::io;

use axum::{body::Body, extract::Request, response::Response};
use belljar_protocol::{
    Error, Result,
    editor::{ConnectEditor, ConnectLab},
    network::ConnectPort,
    wire,
};
use futures_util::StreamExt;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode, Version,
    header::{CONNECTION, LOCATION, ORIGIN, UPGRADE},
};
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::io::{copy_bidirectional_with_sizes, join, split};
use tokio_util::io::{ReaderStream, StreamReader};

use super::{
    names::Destination,
    pool::Key,
    scrub::{self, Origin},
};
use crate::{app::App, auth::Target};

const SOCKET_BUFFER: usize = 64 << 10;

/// Where a request goes.
pub struct Course<'a> {
    pub destination: Destination,
    pub origin: Origin,
    /// What was taken off the front of its path.
    pub prefix: &'a str,
    pub path: &'a str,
}

pub async fn forward(
    app: &App,
    target: Target,
    course: Course<'_>,
    request: Request,
) -> Result<Response> {
    let Course { destination, origin, prefix, path } = course;
    let (mut head, body) = request.into_parts();
    if head.method == Method::CONNECT {
        return Err(Error::refused("a preview does not take CONNECT"));
    }
    let wants_socket = is_websocket(&head.headers);
    let caller_socket = head.extensions.remove::<OnUpgrade>().filter(|_| wants_socket);
    let port_url = (destination == Destination::Editor).then(|| {
        app.previews.names.origin(format_args!("{{{{port}}}}-{}", target.id()), &head.headers).ok()
    });

    let query = scrub::query(app, origin, &head.uri);
    head.uri = format!("{path}{query}").parse().map_err(Error::refused)?;
    (head.version, head.extensions) = (Version::HTTP_11, Default::default());
    scrub::request(app, origin, &mut head.headers);
    introduce(app, &course, &mut head.headers);
    if wants_socket {
        ask_for_websocket(&mut head.headers);
    }

    let key = Key { sandbox: target.id(), destination, caller: target.caller().name() };
    let dial = async |input| connect(app, &target, destination, port_url.flatten(), input).await;
    let mut reply = app.previews.pool.send(key, Request::from_parts(head, body), dial).await?;

    let switches = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
    *reply.version_mut() = Version::HTTP_11;
    scrub::reply(origin, reply.headers_mut());
    relocate(destination, prefix, reply.headers_mut());
    if switches {
        let unasked = || Error::failed("the server in the sandbox left HTTP without being asked");
        let sockets = (caller_socket.ok_or_else(unasked)?, upgrade::on(&mut reply));
        app.tasks.spawn(app.closing.clone().run_until_cancelled_owned(tunnel(sockets, target)));
        ask_for_websocket(reply.headers_mut());
    }
    Ok(reply.map(Body::new))
}

async fn connect(
    app: &App,
    target: &Target,
    destination: Destination,
    port_url: Option<String>,
    input: wire::Body,
) -> Result<wire::Body> {
    let (manager, id, input) = (&target.manager, target.id(), Some(input));
    let idle_timeout = app.manager.settings().server.editor_idle_timeout;
    let answer = match destination {
        Destination::Port(port) => manager.open(id, ConnectPort { port: port.get() }, input).await,
        Destination::Lab => manager.open(id, ConnectLab { idle_timeout }, input).await,
        Destination::Editor => {
            manager.open(id, ConnectEditor { idle_timeout, port_url }, input).await
        }
    };
    Ok(answer?.into_body())
}

/// Tells the server inside how it was reached.
fn introduce(app: &App, course: &Course<'_>, headers: &mut HeaderMap) {
    if course.origin == Origin::Preview {
        let scheme = if app.previews.names.secure { "https" } else { "http" };
        headers.insert("x-forwarded-proto", HeaderValue::from_static(scheme));
        return;
    }
    // Development servers refuse names and origins that are not their own. These were checked.
    let host = match course.destination {
        Destination::Port(port) => format!("localhost:{port}"),
        Destination::Editor | Destination::Lab => "localhost".into(),
    };
    let origin = headers.contains_key(ORIGIN).then(|| format!("http://{host}"));
    let prefix = Some(course.prefix.to_owned()).filter(|prefix| !prefix.is_empty());
    headers.remove("forwarded");
    headers.remove("x-forwarded-host");
    for (name, value) in [("host", Some(host)), ("origin", origin), ("x-forwarded-prefix", prefix)]
    {
        if let Some(value) = value.and_then(|value| value.parse().ok()) {
            headers.insert(name, value);
        }
    }
}

/// Keeps a redirect to the server's own root, or to its address inside, within the preview.
fn relocate(destination: Destination, prefix: &str, headers: &mut HeaderMap) {
    let Some(location) = headers.get(LOCATION).and_then(|it| it.to_str().ok()) else { return };
    let inside = |host| match destination {
        Destination::Port(port) => location.strip_prefix(&format!("http://{host}:{port}")),
        Destination::Editor | Destination::Lab => None,
    };
    let path = ["localhost", "127.0.0.1", "[::1]"].into_iter().find_map(inside).unwrap_or(location);
    if path.starts_with('/')
        && !path.starts_with("//")
        && let Ok(moved) = format!("{prefix}{path}").parse()
    {
        headers.insert(LOCATION, moved);
    }
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|wanted| wanted.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// A socket to an editor is a shell, so nothing more goes in once its key is revoked.
async fn tunnel((caller, server): (OnUpgrade, OnUpgrade), target: Target) -> Option<()> {
    let (caller, server) = tokio::try_join!(caller, server).ok()?;
    let ((input, output), mut server) = (split(TokioIo::new(caller)), TokioIo::new(server));
    let input = ReaderStream::with_capacity(input, SOCKET_BUFFER).map(|bytes| {
        if target.is_revoked() { Err(io::ErrorKind::PermissionDenied.into()) } else { bytes }
    });
    let mut caller = join(StreamReader::new(input), output);
    copy_bidirectional_with_sizes(&mut caller, &mut server, SOCKET_BUFFER, SOCKET_BUFFER)
        .await
        .ok()
        .map(drop)
}
