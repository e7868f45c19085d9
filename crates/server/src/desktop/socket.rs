//! Joins a caller's WebSocket to a connection into the sandbox.

use std::{pin::pin, sync::Arc};

use axum::{
    extract::ws::{Message, WebSocket, WebSocketUpgrade},
    response::Response,
};
use belljar_protocol::{ByteStream, Operation, Result};
use futures_util::{Sink, SinkExt, Stream, StreamExt, stream::SplitSink};

use crate::{app::App, auth::Target, guest_socket, websocket};

/// The bytes of a duplex operation, as a socket.
pub async fn connect(target: &Target, operation: impl Operation) -> Result<Box<dyn ByteStream>> {
    let dial = async |input| {
        Ok(target.manager.open(target.id(), operation, Some(input)).await?.into_body())
    };
    guest_socket::open(dial, ()).await
}

/// Passes messages both ways until either side ends, or the key is revoked.
pub fn join(
    app: Arc<App>,
    target: Target,
    upgrade: WebSocketUpgrade,
    from_sandbox: impl Stream<Item = Message> + Send + 'static,
    to_sandbox: impl Sink<Message> + Send + 'static,
) -> Response {
    let tasks = app.tasks.clone();
    let serve = async move |socket: WebSocket| {
        let (mut sink, mut stream) = socket.split();
        let inward = async {
            let mut to_sandbox = pin!(to_sandbox);
            while let Some(Ok(message)) = stream.next().await {
                let is_data = matches!(message, Message::Text(_) | Message::Binary(_));
                if target.is_revoked() || is_data && to_sandbox.send(message).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = inward => {}
            () = outward(from_sandbox, &mut sink) => {}
            () = app.closing.cancelled() => {}
        }
        websocket::end(sink.close(), stream).await;
    };
    upgrade.on_upgrade(move |socket| tasks.track_future(serve(socket)))
}

async fn outward(messages: impl Stream<Item = Message>, sink: &mut SplitSink<WebSocket, Message>) {
    let mut messages = pin!(messages);
    let mut pings = websocket::pings();
    while let Some(message) = tokio::select! {
        message = messages.next() => message,
        _ = pings.tick() => Some(Message::Ping(Default::default())),
    } {
        if sink.send(message).await.is_err() {
            break;
        }
    }
}
