//! The transports on which a session lasts: a WebSocket, server-sent events, or a pair of streams.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    body::Body,
    extract::{
        State,
        ws::{Message, WebSocket, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    },
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use belljar_protocol::{Error, json::check_values, lock, random_id};
use belljar_tools::Toolbox;
use futures_util::{SinkExt, StreamExt, stream};
use http::{StatusCode, Uri, header::ALLOW};
use rmcp::{
    ErrorData, RoleServer,
    model::{
        ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
    },
    transport::{Transport, async_rw::AsyncRwTransport},
};
use serde::Deserialize;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, watch},
};

use super::{Handler, MAX_MESSAGE, Tools, lenient::Lenient};
use crate::{
    app::{self, App},
    auth::Target,
    failure::{Answer, Failure},
    parameters::{self, Query},
    websocket,
};

const BACKLOG: usize = 16;
/// Bounds the answers that are held for a client that reads none.
const MAX_OPEN: usize = 64;

/// The open sessions of the older transport, by sandbox and id.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<SessionKey, mpsc::Sender<ClientJsonRpcMessage>>>);

type SessionKey = (String, String);

impl Sessions {
    fn all(&self) -> MutexGuard<'_, HashMap<SessionKey, mpsc::Sender<ClientJsonRpcMessage>>> {
        lock(&self.0)
    }
}

/// Serves one client until its input ends.
pub async fn serve_streams(
    toolbox: Toolbox,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) {
    let transport = AsyncRwTransport::new_server(input, output).with_max_line_length(MAX_MESSAGE);
    serve(toolbox, transport).await;
}

async fn serve(toolbox: Toolbox, transport: impl Transport<RoleServer> + 'static) {
    if let Ok(session) = rmcp::serve_server(Handler::for_session(toolbox), Lenient(transport)).await
    {
        session.waiting().await.ok();
    }
}

struct Channels {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    outgoing: mpsc::Sender<ServerJsonRpcMessage>,
    /// The requests whose answers have yet to get into `outgoing`.
    open: watch::Sender<Vec<RequestId>>,
}

fn close_request(open: &watch::Sender<Vec<RequestId>>, id: Option<&RequestId>) {
    open.send_modify(|open| {
        _ = open.iter().position(|it| Some(it) == id).map(|at| open.remove(at))
    });
}

impl Transport<RoleServer> for Channels {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (client, open) = (self.outgoing.clone(), self.open.clone());
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(response.id.clone()),
            JsonRpcMessage::Error(error) => error.id.clone(),
            _ => None,
        };
        async move {
            let sent = client.send(message).await;
            close_request(&open, answered.as_ref());
            sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let mut open = self.open.subscribe();
        let has_room = async { open.wait_for(|open| open.len() < MAX_OPEN).await.is_ok() };
        tokio::select! {
            _ = has_room => {}
            () = self.outgoing.closed() => return None,
        }
        let message = self.incoming.recv().await?;
        match &message {
            JsonRpcMessage::Request(request) => {
                self.open.send_modify(|open| open.push(request.id.clone()));
            }
            JsonRpcMessage::Notification(notice) => {
                // Such a request may get no answer.
                if let ClientNotification::CancelledNotification(cancelled) = &notice.notification {
                    close_request(&self.open, cancelled.params.request_id.as_ref());
                }
            }
            _ => {}
        }
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The session ends when the sender is dropped.
fn start(
    toolbox: Toolbox,
) -> (mpsc::Sender<ClientJsonRpcMessage>, mpsc::Receiver<ServerJsonRpcMessage>) {
    let ((requests, incoming), (outgoing, replies)) =
        (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
    tokio::spawn(serve(toolbox, Channels { incoming, outgoing, open: watch::Sender::default() }));
    (requests, replies)
}

fn text(message: &ServerJsonRpcMessage) -> String {
    serde_json::to_string(message).expect("messages have string keys")
}

pub(super) async fn socket(
    State(app): app::State,
    tools: Tools,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Response {
    let Ok(upgrade) = upgrade else {
        // To a client of streamable HTTP, this says that there is no stream to listen to.
        let error = Error::refused("post messages to /mcp, open a WebSocket, or get /mcp/sse");
        let status = StatusCode::METHOD_NOT_ALLOWED;
        return (status, [(ALLOW, "POST")], Failure::from(error)).into_response();
    };
    let upgrade =
        upgrade.protocols(["mcp"]).max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE);
    upgrade.on_upgrade(async move |socket| {
        app.closing.run_until_cancelled(converse(&app, socket, tools)).await;
    })
}

async fn converse(app: &App, socket: WebSocket, Tools { toolbox, target }: Tools) {
    let ((mut sink, mut source), (requests, mut replies)) = (socket.split(), start(toolbox));
    let (unreadable, mut complaints) = mpsc::channel(1);
    let inward = async {
        while let Some(Ok(message)) = source.next().await {
            if target.is_revoked() {
                break;
            } else if let Message::Text(_) | Message::Binary(_) = message {
                target.pace(app).await;
                let json = message.into_data();
                let parse = |()| serde_json::from_slice(&json).map_err(Error::refused);
                match check_values(&json).and_then(parse) {
                    Ok(request) => _ = requests.send(request).await,
                    Err(error) => _ = unreadable.send(error).await,
                }
            }
        }
    };
    let outward = async {
        let mut pings = websocket::pings();
        loop {
            let message = tokio::select! {
                reply = replies.recv() => Message::text(text(&reply?)),
                error = complaints.recv() => {
                    let error = ErrorData::parse_error(error?.to_string(), None);
                    Message::text(text(&ServerJsonRpcMessage::error(error, None)))
                }
                _ = pings.tick() => Message::Ping(Default::default()),
            };
            sink.send(message).await.ok()?;
        }
    };
    tokio::select! {
        () = inward => {}
        None::<Infallible> = outward => {}
    }
    sink.close().await.ok();
}

/// Forgets a session when its stream of events is dropped.
struct Listed(Arc<App>, SessionKey);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.mcp_sessions.all().remove(&self.1);
    }
}

pub(super) async fn events(State(app): app::State, tools: Tools, uri: Uri) -> Response {
    let (id, (requests, mut replies)) = (random_id(16), start(tools.toolbox));
    // Relative, so that it holds behind a proxy. The query goes along, as it may have the key.
    let query = uri.query().map(|query| format!("&{query}")).unwrap_or_default();
    let endpoint = Event::default().event("endpoint").data(format!("messages?session={id}{query}"));
    let listed = Listed(app.clone(), (tools.target.id().into(), id));
    app.mcp_sessions.all().insert(listed.1.clone(), requests);

    let messages = stream::poll_fn(move |context| replies.poll_recv(context)).map(move |reply| {
        let _held = &listed;
        Event::default().event("message").data(text(&reply))
    });
    let events = stream::iter([endpoint]).chain(messages).map(Ok::<_, Infallible>);
    let events = Sse::new(events.take_until(app.closing.clone().cancelled_owned()));
    ([("x-accel-buffering", "no")], events.keep_alive(KeepAlive::new())).into_response()
}

#[derive(Deserialize)]
pub(super) struct Addressed {
    session: String,
}

pub(super) async fn post(
    State(app): app::State,
    target: Target,
    Query(Addressed { session }): Query<Addressed>,
    body: Body,
) -> Answer<StatusCode> {
    let ended = || Error::not_found("this MCP session has ended; open another at /mcp/sse");
    let requests = app.mcp_sessions.all().get(&(target.id().into(), session)).cloned();
    let requests = requests.ok_or_else(ended)?;
    let message = parameters::from_fields(parameters::json_fields(body, MAX_MESSAGE).await?)?;
    requests.send(message).await.map_err(|_| ended())?;
    Ok(StatusCode::ACCEPTED)
}
