//! A command's standard input and output, through the API server. None of it enters the pod's log.
//!
//! kube's own relay serves one direction at a time, so a full pipe in one would stall the other.

use std::time::Duration;

use belljar_protocol::Result;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use http::Method;
use serde_json::Value;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf},
    sync::watch,
    task::AbortHandle,
    time::timeout,
};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::{
    Cluster,
    cluster::{request, text},
    manifest::CONTAINER,
};

// The first byte of each message.
const INPUT: u8 = 0;
const OUTPUT: u8 = 1;
const ERRORS: u8 = 2;
const STATUS: u8 = 3;

const BUFFER: usize = 256 << 10;
const MAX_COMPLAINT: usize = 2048;
/// Load balancers drop connections that are idle for a minute.
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// Dropping it hangs up, which ends the command's input.
pub struct Link {
    relay: AbortHandle,
    complaint: watch::Receiver<Option<String>>,
}

impl Link {
    /// Returns what the command and the cluster had to say of the end.
    pub async fn closed(&self) -> String {
        let mut complaint = self.complaint.clone();
        let said = complaint.wait_for(Option::is_some).await;
        said.ok().and_then(|said| said.clone()).unwrap_or_default()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.relay.abort();
    }
}

impl Cluster {
    pub async fn exec(&self, pod: &str, command: &[&str]) -> Result<(DuplexStream, Link)> {
        let mut query = vec![("container", CONTAINER)];
        query.extend(["stdin", "stdout", "stderr"].map(|stream| (stream, "true")));
        query.extend(command.iter().map(|word| ("command", *word)));
        let path = self.path(&format!("pods/{pod}/exec"), &query).await?;
        let client = self.client().await?;
        let socket = self.answer(client.connect(request(Method::GET, &path, None)?)).await?;

        let (sink, source) = socket.into_stream().split();
        let (theirs, ours) = io::duplex(BUFFER);
        let (input, output) = io::split(ours);
        let (report, complaint) = watch::channel(None);
        let relay = tokio::spawn(async move {
            let mut said = String::new();
            tokio::select! {
                () = send(input, sink) => {}
                () = receive(source, output, &mut said) => {}
            }
            report.send_replace(Some(said.trim().replace('\n', "; ")));
        });
        Ok((theirs, Link { relay: relay.abort_handle(), complaint }))
    }
}

async fn send(mut input: ReadHalf<DuplexStream>, mut sink: impl Sink<Message> + Unpin) {
    let mut buffer = Vec::with_capacity(BUFFER);
    loop {
        buffer.clear();
        buffer.push(INPUT);
        let message = match timeout(PING_INTERVAL, input.read_buf(&mut buffer)).await {
            Ok(Ok(1..)) => Message::binary(buffer.clone()),
            Ok(_) => return,
            Err(_) => Message::Ping(Default::default()),
        };
        if sink.send(message).await.is_err() {
            // The other direction ends too, but may first tell why.
            return std::future::pending().await;
        }
    }
}

async fn receive(
    mut source: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    mut output: WriteHalf<DuplexStream>,
    said: &mut String,
) {
    while let Some(Ok(message)) = source.next().await {
        let Message::Binary(message) = message else { continue };
        match message.split_first() {
            Some((&OUTPUT, data)) => _ = output.write_all(data).await,
            Some((&ERRORS, data)) => {
                let room = MAX_COMPLAINT.saturating_sub(said.len()).min(data.len());
                said.push_str(&String::from_utf8_lossy(&data[..room]));
            }
            Some((&STATUS, data)) if !data.is_empty() => {
                let status: Value = serde_json::from_slice(data).unwrap_or_default();
                return said.push_str(text(&status["message"]));
            }
            _ => {}
        }
    }
}
