//! The page on which a person watches or takes over a sandbox's screen.
//!
//! It runs on the server's own origin, so all of its files are the host's. Only pixels and
//! clipboard text come from the sandbox.

use std::{future::ready, io, path::PathBuf};

use axum::{
    extract::{
        State,
        ws::{Message, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    },
    response::{IntoResponse, Redirect},
    routing::get,
};
use belljar_protocol::{Error, Method, desktop::ConnectVnc};
use futures_util::{SinkExt, StreamExt};
use http::{
    StatusCode, Uri,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY},
};
use tokio_util::{
    codec::{BytesCodec, FramedWrite},
    io::ReaderStream,
};

use super::socket;
use crate::{
    app::{self, App},
    auth::Target,
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters::PathValues,
};

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data: blob:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'self'";
/// Room for the longest clipboard.
const MAX_MESSAGE: usize = 4 << 20;
const CHUNK: usize = 256 << 10;

pub fn add_routes(endpoints: &mut Endpoints) {
    let about = "The page that shows the screen. It takes a `ticket`, or asks for the key.";
    let viewer = Endpoint::new("desktop.viewer", Method::Get, "/vnc/index.html", about);
    endpoints.add(viewer.per_sandbox().keyless().raw_reply("text/html"), page);
    let about = "Open a WebSocket that speaks VNC's protocol, RFB.";
    let socket = Endpoint::new("desktop.vnc", Method::Get, "/websockify", about);
    endpoints.add(socket.per_sandbox().status(StatusCode::SWITCHING_PROTOCOLS), connect);

    let fixed = |kind, text: &'static str| get(move || ready(([(CONTENT_TYPE, kind)], text)));
    let to_page = async |uri: Uri| {
        Redirect::temporary(&format!("vnc/index.html?{}", uri.query().unwrap_or_default()))
    };
    endpoints.add_alias("/vnc", get(to_page));
    endpoints.add_alias("/vnc/", get(page));
    endpoints.add_alias("/vnc/vnc.html", get(page));
    endpoints.add_alias("/vnc/websockify", get(connect));
    endpoints.add_alias("/vnc/viewer.js", fixed(SCRIPT, include_str!("../../vnc/viewer.js")));
    endpoints.add_alias("/vnc/viewer.css", fixed("text/css", include_str!("../../vnc/viewer.css")));
    endpoints.add_alias("/vnc/novnc/{*file}", get(module));
}

fn novnc(app: &App) -> PathBuf {
    app.manager.home().components().join("desktop/node_modules/@novnc/novnc")
}

async fn page(State(app): app::State) -> Answer {
    if !novnc(&app).is_dir() {
        return Err(Error::missing_component("desktop").into());
    }
    let embedders = app.sites.origins().iter().filter_map(|origin| origin.to_str().ok());
    let policy = embedders.fold(POLICY.to_owned(), |policy, origin| policy + " " + origin);
    let headers = [(CONTENT_TYPE, HTML), (REFERRER_POLICY, "no-referrer")];
    let page = include_str!("../../vnc/index.html");
    Ok((headers, [(CONTENT_SECURITY_POLICY, policy)], page).into_response())
}

async fn module(State(app): app::State, mut path: PathValues) -> Answer {
    let file = path.take("file").unwrap_or_default();
    let absent = || Error::not_found(format_args!("noVNC has no module {file:?}"));
    let is_name = |part: &str| !part.is_empty() && !part.starts_with('.');
    if !file.ends_with(".js") || !file.split('/').all(is_name) {
        return Err(absent().into());
    }
    let text = tokio::fs::read(novnc(&app).join(&file)).await.map_err(|_| absent())?;
    Ok(([(CONTENT_TYPE, SCRIPT), (CACHE_CONTROL, "max-age=600")], text).into_response())
}

async fn connect(
    State(app): app::State,
    target: Target,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Answer {
    let upgrade = upgrade.map_err(|_| Error::refused("this route is a WebSocket; see /vnc/"))?;
    let (reader, writer) = tokio::io::split(socket::connect(&target, ConnectVnc {}).await?);
    let chunks = ReaderStream::with_capacity(reader, CHUNK);
    let from_screen = chunks.filter_map(|chunk| ready(chunk.ok().map(Message::Binary)));
    let to_screen = FramedWrite::new(writer, BytesCodec::new())
        .with(|message: Message| ready(io::Result::Ok(message.into_data())));
    // Older viewers insist on this subprotocol.
    let upgrade = upgrade.protocols(["binary"]).max_message_size(MAX_MESSAGE);
    Ok(socket::join(app, target, upgrade, from_screen, to_screen))
}
