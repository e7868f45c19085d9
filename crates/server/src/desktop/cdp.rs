//! The browser's DevTools protocol: its JSON routes and its WebSockets.
//!
//! Each request to the browser is made anew, so none of the caller's headers or credentials go in.

use std::{fmt::Display, future::ready, sync::Arc};

use axum::{
    Json,
    extract::{
        State,
        ws::{Message, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    },
    response::IntoResponse,
    routing::get,
};
use belljar_protocol::{Error, Method, Result, desktop::ConnectDevTools, wire};
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Request, StatusCode, Uri, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio_tungstenite::{
    client_async_with_config,
    tungstenite::{self, protocol::WebSocketConfig},
};

use super::{
    links::{Links, devtools_path, split_sandbox},
    socket,
};
use crate::{
    app::{self, App},
    auth::{QUERY_NAMES, Target},
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
};

const ADDRESS: &str = "webSocketDebuggerUrl";
/// Chromium's own limit.
const MAX_MESSAGE: usize = 256 << 20;
/// The longest answer, the protocol's description, has about 2 MB.
const MAX_LISTING: usize = 16 << 20;

pub fn add_routes(endpoints: &mut Endpoints) {
    let json = |name, method, about| {
        Endpoint::new(name, method, "/cdp/json/{*path}", about).per_sandbox().reply::<Value>()
    };
    let about = "Ask the browser for `version`, `list`, `protocol`, `activate/ID` or `close/ID`.";
    endpoints.add(json("desktop.cdp_get", Method::Get, about), serve);
    endpoints.add(json("desktop.cdp_put", Method::Put, "Open a tab, with `new?URL`."), serve);
    let about = "Open a DevTools WebSocket to `browser`, or to `page/ID`.";
    endpoints.add(
        Endpoint::new("desktop.cdp", Method::Get, "/cdp/devtools/{*path}", about)
            .per_sandbox()
            .status(StatusCode::SWITCHING_PROTOCOLS),
        serve,
    );
    for path in ["/cdp", "/cdp/", "/cdp/json", "/cdp/json/", "/json", "/json/", "/json/{*path}"] {
        endpoints.add_alias(path, get(serve).put(serve));
    }
}

async fn serve(
    State(app): app::State,
    target: Target,
    method: http::Method,
    headers: HeaderMap,
    uri: Uri,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Answer {
    let path = split_sandbox(&uri).1;
    let path = path.strip_prefix("/cdp").unwrap_or(path).trim_end_matches('/');
    if path.starts_with("/json") {
        return list(&target, method, path, &uri, || Links::new(&app, &target, &headers, &uri))
            .await;
    }
    let upgrade = upgrade.map_err(|_| {
        Error::refused("this route is a WebSocket; /cdp/json/version tells its address")
    })?;
    // The browser's id changes with each start, and whoever names an old one still means it.
    let path = if path.is_empty() || path.starts_with("/devtools/browser") {
        let version = ask(&target, http::Method::GET, "/json/version", "").await?;
        let version = serde_json::from_str::<Value>(&version).map_err(silent)?;
        devtools_path(version[ADDRESS].as_str().unwrap_or_default())
    } else {
        devtools_path(path)
    };
    connect(app, target, path, upgrade).await
}

async fn list(
    target: &Target,
    method: http::Method,
    path: &str,
    uri: &Uri,
    links: impl FnOnce() -> Links,
) -> Answer {
    // The query of `new` is a URL, and must stay as it is written.
    let is_ours = |pair: &&str| pair.split_once('=').is_some_and(|it| QUERY_NAMES.contains(&it.0));
    let query = uri.query().unwrap_or_default().split('&').filter(|pair| !is_ours(pair));
    let text = ask(target, method, path, &query.collect::<Vec<_>>().join("&")).await?;
    let Ok(mut listing) = serde_json::from_str::<Value>(&text) else {
        return Ok(text.into_response());
    };
    let links = links();
    let entries = match &mut listing {
        Value::Array(entries) => entries,
        single => std::slice::from_mut(single),
    };
    for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
        // It is a page on another site, which must not be given a ticket.
        entry.shift_remove("devtoolsFrontendUrl");
        if let Some(Value::String(address)) = entry.get_mut(ADDRESS) {
            *address = links.devtools(address);
        }
    }
    Ok(Json(listing).into_response())
}

async fn ask(target: &Target, method: http::Method, path: &str, query: &str) -> Result<String> {
    let request = Request::builder().method(method).uri(format!("{path}?{query}"));
    let request = request.header(HOST, "localhost").body(wire::full("")).map_err(Error::refused)?;
    let stream = socket::connect(target, ConnectDevTools { path: path.into() }).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(silent)?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await.map_err(silent)?.into_parts();
    let body = Limited::new(body, MAX_LISTING).collect().await.map_err(silent)?.to_bytes();
    let text = String::from_utf8_lossy(&body);
    match head.status {
        StatusCode::OK => Ok(text.into()),
        StatusCode::NOT_FOUND => Err(Error::not_found(text)),
        _ => Err(Error::refused(text)),
    }
}

async fn connect(app: Arc<App>, target: Target, path: String, upgrade: WebSocketUpgrade) -> Answer {
    let address = format!("ws://localhost{path}");
    let stream = socket::connect(&target, ConnectDevTools { path }).await?;
    let limit = Some(MAX_MESSAGE);
    let limits = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    let (browser, _) = match client_async_with_config(address, stream, Some(limits)).await {
        Err(tungstenite::Error::Http(_)) => {
            return Err(Error::not_found("there is no such target; see /cdp/json/list").into());
        }
        other => other.map_err(silent)?,
    };
    let (to_browser, from_browser) = browser.split();
    let from_browser = from_browser.take_while(|message| ready(message.is_ok()));
    let from_browser = from_browser.filter_map(async |message| match message {
        Ok(tungstenite::Message::Text(text)) => Some(Message::text(text.as_str())),
        _ => None,
    });
    let to_browser = to_browser.with(|message: Message| {
        let text = message.into_data().try_into().map(tungstenite::Message::Text);
        ready(text.map_err(tungstenite::Error::from))
    });
    let upgrade = upgrade.max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE);
    Ok(socket::join(app, target, upgrade, from_browser, to_browser))
}

fn silent(cause: impl Display) -> Error {
    Error::failed(format_args!("the browser did not answer: {cause}"))
}
