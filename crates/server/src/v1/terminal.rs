//! AIO's terminal WebSocket, as an adapter over [`ShellAttach`].

use std::{num::NonZeroU16, sync::Arc};

use axum::{
    Json,
    extract::{
        State,
        ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code, rejection},
    },
};
use belljar_protocol::{
    Code, Error, Method, Operation, Reply, Result,
    frame::{self, Control, Frame, TerminalSize},
    shell::{ShellAttach, ShellCreateSession},
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use http::{HeaderMap, StatusCode, header::HOST};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite;

use super::terminal_messages::{self as messages, FromClient, Renderer};
use crate::{
    app::{self, App},
    auth::Target,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::Query,
    websocket,
};

const SOCKET_PATH: &str = "/v1/shell/ws";
const MAX_MESSAGE: usize = 4 << 20;
const READ_BUFFER: usize = 16 << 10;

pub fn add_routes(endpoints: &mut Endpoints) {
    let about = "Open a WebSocket to a shell's terminal.";
    endpoints.add(
        Endpoint::new("shell.terminal", Method::Get, SOCKET_PATH, about)
            .per_sandbox()
            .parameters::<TerminalOptions>()
            .status(StatusCode::SWITCHING_PROTOCOLS),
        connect,
    );
    let about = "Start a session, and return the URL of its WebSocket with a short-lived ticket.";
    endpoints.add(
        Endpoint::new("shell.terminal_url", Method::Get, "/v1/shell/terminal-url", about)
            .per_sandbox()
            .reply::<Reply<String>>(),
        terminal_url,
    );
}

#[derive(Deserialize, JsonSchema)]
struct TerminalOptions {
    /// Without it, a new session is made.
    session_id: Option<String>,
    /// The terminal's width; give `rows` too.
    cols: Option<NonZeroU16>,
    /// The terminal's height; give `cols` too.
    rows: Option<NonZeroU16>,
    /// A known session's screen is redrawn as `output` by default. `true` sends it as
    /// `restore_output`, then `terminal_restored`; `false` leaves it out.
    restore: Option<bool>,
    #[serde(default)]
    protocol: Protocol,
}

/// With `binary`, output comes as binary messages; all else stays JSON.
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Protocol {
    #[default]
    Json,
    Binary,
}

async fn terminal_url(
    State(app): app::State,
    target: Target,
    headers: HeaderMap,
) -> Answer<Json<Reply<String>>> {
    let ticket = target.ticket(&app)?;
    let session = target.manager.call(target.id(), ShellCreateSession::default()).await?.data;
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let scheme = if crate::https::is_secure(&headers) { "wss" } else { "ws" };
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("session_id", session.session_id), ("ticket", ticket)])
        .finish();
    let (host, id) = (header(HOST.as_str()), target.id());
    Ok(Json(Reply::ok(format!("{scheme}://{host}/s/{id}{SOCKET_PATH}?{query}"))))
}

async fn connect(
    State(app): app::State,
    target: Target,
    Query(options): Query<TerminalOptions>,
    upgrade: Result<WebSocketUpgrade, rejection::WebSocketUpgradeRejection>,
) -> Answer {
    let upgrade = upgrade.map_err(|rejection| {
        Error::refused(format_args!("this route is a WebSocket: {}", rejection.body_text()))
    })?;
    let size = match (options.cols, options.rows) {
        (Some(cols), Some(rows)) => Some(TerminalSize { cols: cols.get(), rows: rows.get() }),
        (None, None) => None,
        (cols, _) => {
            let absent = if cols.is_some() { "rows" } else { "cols" };
            return Err(Failure::in_query(Error::invalid(absent, "give both cols and rows")));
        }
    };
    target.manager.permit(target.id(), ShellAttach::INFO.name)?;
    app.manager.inspect(target.id())?;
    let session_id = options.session_id.filter(|id| !id.is_empty());
    let replay = options.restore.unwrap_or(session_id.is_some());
    let attach = ShellAttach { session_id, size, replay };
    let renderer =
        Renderer::new(options.protocol == Protocol::Binary, options.restore == Some(true));

    let upgrade = upgrade
        .max_message_size(MAX_MESSAGE)
        .max_frame_size(MAX_MESSAGE)
        .read_buffer_size(READ_BUFFER);
    let tasks = app.tasks.clone();
    Ok(upgrade
        .on_upgrade(move |socket| tasks.track_future(serve(app, target, attach, renderer, socket))))
}

async fn serve(
    app: Arc<App>,
    target: Target,
    attach: ShellAttach,
    renderer: Renderer,
    socket: WebSocket,
) {
    let (mut sink, mut stream) = socket.split();
    let relay = async {
        let (to_guest, input) = frame::channel();
        let output = target.manager.open(target.id(), attach, Some(input)).await?.into_body();
        let (replies, pending_replies) = mpsc::channel(4);
        // The directions run side by side: a shell may take no input until its output is read.
        tokio::select! {
            result = send_output(output, pending_replies, renderer, &mut sink) => result,
            result = take_input(&target, &mut stream, to_guest, replies) => result,
        }
    };
    let (code, error) = match app.closing.child_token().run_until_cancelled(relay).await {
        Some(Ok(())) => (close_code::NORMAL, None),
        Some(Err(error)) => {
            let code =
                if error.code == Code::TooLarge { close_code::SIZE } else { close_code::NORMAL };
            (code, Some(messages::error(&error)))
        }
        None => (close_code::AWAY, None),
    };
    let last_words = async {
        for message in
            error.into_iter().chain([Message::Close(Some(CloseFrame { code, reason: "".into() }))])
        {
            _ = sink.send(message).await;
        }
    };
    websocket::end(last_words, stream).await;
}

/// Ends with the session, or when the client is gone.
async fn send_output(
    output: belljar_protocol::wire::Body,
    mut replies: mpsc::Receiver<Message>,
    mut renderer: Renderer,
    sink: &mut SplitSink<WebSocket, Message>,
) -> Result<()> {
    let mut frames = frame::read(output);
    let mut pings = websocket::pings();
    let mut ended = false;
    while !ended {
        let batch = tokio::select! {
            frame = frames.next() => {
                let Some(Ok(frame)) = frame else {
                    return Err(Error::failed("the connection to the sandbox ended"));
                };
                ended = matches!(frame, Frame::Control(Control::Exit(_)));
                renderer.render(frame)
            }
            Some(reply) = replies.recv() => vec![reply],
            _ = pings.tick() => vec![messages::ping()],
        };
        ended |= sink.send_all(&mut futures_util::stream::iter(batch).map(Ok)).await.is_err();
    }
    Ok(())
}

/// Ends when the client does. If the guest takes no more input, its output tells why.
async fn take_input(
    target: &Target,
    stream: &mut SplitStream<WebSocket>,
    to_guest: mpsc::Sender<Frame>,
    replies: mpsc::Sender<Message>,
) -> Result<()> {
    while let Some(message) = stream.next().await {
        if target.is_revoked() {
            return Err(Error::refused("the key of this connection was revoked"));
        }
        match messages::read(message.map_err(unreadable)?) {
            Some(FromClient::Forward(frame)) => _ = to_guest.send(frame).await,
            Some(FromClient::Answer(reply)) => _ = replies.send(reply).await,
            None => {}
        }
    }
    Ok(())
}

fn unreadable(error: axum::Error) -> Error {
    let error = error.into_inner();
    match error.downcast_ref() {
        Some(tungstenite::Error::Capacity(_)) => Error::new(Code::TooLarge, error),
        _ => Error::refused(error),
    }
}
