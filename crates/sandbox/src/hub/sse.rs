//! The client's side of MCP's older transport: a stream of events, whose first names where to post.

use std::io;

use belljar_protocol::hub::MAX_MESSAGE;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Client, Response, Url, header::ACCEPT};
use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

pub struct Sse {
    client: Client,
    endpoint: Url,
    lines: FramedRead<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>, LinesCodec>,
    /// Of the event so far. Kept here, as a read can be cancelled.
    data: String,
}

pub async fn open(client: Client, url: Url) -> Result<Sse, String> {
    let answer = client.get(url.clone()).header(ACCEPT, "text/event-stream").send().await;
    let answer = answer.and_then(Response::error_for_status).map_err(|error| error.to_string())?;
    let bytes = StreamReader::new(answer.bytes_stream().map_err(io::Error::other).boxed());
    let lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_MESSAGE));
    let mut sse = Sse { client, endpoint: url.clone(), lines, data: String::new() };
    let endpoint = sse.next_event().await.and_then(|data| url.join(data.trim()).ok());
    let endpoint = endpoint.filter(|endpoint| endpoint.origin() == url.origin());
    sse.endpoint = endpoint.ok_or("it named no endpoint of its own for messages")?;
    Ok(sse)
}

impl Sse {
    async fn next_event(&mut self) -> Option<String> {
        while self.data.len() <= MAX_MESSAGE {
            let line = self.lines.next().await?.ok()?;
            if let Some(data) = line.strip_prefix("data:") {
                self.data.extend([data, "\n"]);
            } else if line.is_empty() && !self.data.is_empty() {
                return Some(std::mem::take(&mut self.data));
            }
        }
        None
    }
}

impl Transport<RoleClient> for Sse {
    type Error = reqwest::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = reqwest::Result<()>> + Send + 'static {
        let sent = self.client.post(self.endpoint.clone()).json(&message).send();
        async {
            let answer = sent.await.and_then(Response::error_for_status);
            answer.map(drop).map_err(reqwest::Error::without_url)
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Ok(message) = serde_json::from_str(&self.next_event().await?) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> reqwest::Result<()> {
        Ok(())
    }
}
