//! Stands between `genai` and a model's server. The library holds whatever it is sent and has no
//! hook for that, so it is given a socket to this, which passes on no more than an answer needs.

use std::{convert::Infallible, future::pending, io, mem::take};

use belljar_protocol::{
    json::count_values,
    random_id,
    wire::{self, Body},
};
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use reqwest::Url;
use serde_json::Value;
use tokio::{net::UnixListener, sync::mpsc};

use super::retry::Failure;

const MAX_ERROR: usize = 64 << 10;
const MAX_EVENT: usize = 8 << 20;
const MAX_VALUES: usize = 200_000;
/// An event for each token makes a stream a hundred times its text.
const MAX_STREAM: usize = 128 << 20;
const MAX_CALLS_IN_EVENT: usize = 64;

/// Serves one request.
pub struct Relay(UnixListener);

type Sender = mpsc::Sender<io::Result<Bytes>>;

impl Relay {
    /// With a client all of whose `http` requests lead to it.
    pub fn open() -> io::Result<(Self, reqwest::Client)> {
        let name = format!("\0belljar-model-{}", random_id(16));
        let listener = UnixListener::bind(&name)?;
        let client = reqwest::Client::builder().unix_socket(name).no_proxy().tls_certs_only([]);
        let client = client.redirect(reqwest::redirect::Policy::none()).build();
        Ok((Self(listener), client.map_err(io::Error::other)?))
    }

    /// Passes the request on to the origin of `url`. Returns only if that goes wrong.
    pub async fn carry(&self, client: &reqwest::Client, url: &Url) -> Failure {
        let stream = loop {
            match self.0.accept().await {
                // Any user can connect to a socket without a file.
                Ok((stream, _)) if is_ours(&stream) => break stream,
                Ok(_) => {}
                Err(error) => return Failure::passing(error.to_string()),
            }
        };
        let (calls, mut called) = mpsc::channel(1);
        let service = service_fn(move |request| {
            let calls = calls.clone();
            async move {
                let (reply, mut replied) = mpsc::channel(1);
                calls.send((request, reply)).await.ok();
                let Some(response) = replied.recv().await else { return pending().await };
                Ok::<Response<Body>, Infallible>(response)
            }
        });
        let serve = async {
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
            pending().await
        };
        let forward = async {
            let Some((request, reply)) = called.recv().await else { return pending().await };
            match forward(client, url, request, reply).await {
                Ok(()) => pending().await,
                Err(failure) => failure,
            }
        };
        tokio::select! {
            biased;
            failure = forward => failure,
            failure = serve => failure,
        }
    }
}

fn is_ours(stream: &tokio::net::UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.pid() == Some(std::process::id().cast_signed()))
}

async fn forward(
    client: &reqwest::Client,
    url: &Url,
    request: Request<Incoming>,
    reply: mpsc::Sender<Response<Body>>,
) -> Result<(), Failure> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map_err(|error| Failure::unsent(&error))?.to_bytes();
    let mut url = url.clone();
    url.set_path(head.uri.path());
    url.set_query(head.uri.query());
    head.headers.remove(header::HOST);
    let sent = client.request(head.method, url).headers(head.headers).body(body).send();
    let mut answer = sent.await.map_err(|error| Failure::unsent(&error))?;
    if !answer.status().is_success() {
        let mut said = Vec::new();
        while said.len() < MAX_ERROR
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            said.extend_from_slice(&chunk);
        }
        let said = String::from_utf8_lossy(&said[..said.len().min(MAX_ERROR)]);
        return Err(Failure::answered(Some(answer.status().as_u16()), answer.headers(), &said));
    }
    let (sender, body): (Sender, _) = wire::channel();
    reply.send(wire::response(wire::EVENTS, body)).await.ok();
    let mut events = Events::default();
    while let Some(chunk) = answer.chunk().await.map_err(|error| Failure::unsent(&error))? {
        let whole = events.add(&chunk).map_err(Failure::lasting)?;
        sender.send(Ok(whole.into())).await.ok();
    }
    sender.send(Ok(events.take().map_err(Failure::lasting)?.into())).await.ok();
    Ok(())
}

/// Cuts a stream into events, and checks each before the library sees any of it.
#[derive(Default)]
struct Events {
    /// With each line's end as `\n`.
    unfinished: Vec<u8>,
    after_return: bool,
    total: usize,
    /// How many tool calls have a place.
    calls: usize,
}

impl Events {
    /// Returns the events that `chunk` completes.
    fn add(&mut self, chunk: &[u8]) -> Result<Vec<u8>, &'static str> {
        let mut whole = Vec::new();
        for &byte in chunk {
            if std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n' {
                continue;
            }
            self.unfinished.push(if byte == b'\r' { b'\n' } else { byte });
            if self.unfinished.ends_with(b"\n\n") {
                whole.extend(self.take()?);
            } else if self.unfinished.len() > MAX_EVENT {
                return Err("one event of its answer has more than 8 MiB");
            }
        }
        Ok(whole)
    }

    fn take(&mut self) -> Result<Vec<u8>, &'static str> {
        let event = take(&mut self.unfinished);
        let text = String::from_utf8_lossy(&event);
        let lines = text.lines().filter_map(|line| line.trim().strip_prefix("data:"));
        let data = Vec::from_iter(lines.map(str::trim)).join("\n");
        if count_values(data.as_bytes()) > MAX_VALUES {
            return Err("one event of its answer has more than 200,000 values");
        }
        // The library fills a gap in the numbers of calls with copies of the call after it.
        let parsed: Value = serde_json::from_str(&data).unwrap_or_default();
        let calls = parsed["choices"][0]["delta"]["tool_calls"].as_array();
        let numbers = calls.into_iter().flatten().filter_map(|call| call["index"].as_u64());
        let places =
            numbers.max().map_or(0, |last| u32::try_from(last).map_or(0, |it| it as usize + 1));
        let copies = places.saturating_sub(self.calls).max(1);
        self.calls = self.calls.max(places);
        self.total = self.total.saturating_add(event.len().saturating_mul(copies));
        if self.total > MAX_STREAM || calls.is_some_and(|calls| calls.len() > MAX_CALLS_IN_EVENT) {
            return Err("its stream has more than 128 MiB, or too many tool calls");
        }
        Ok(event)
    }
}

#[test]
fn fuzz_events_are_the_same_wherever_a_stream_is_cut() {
    let seeds = [
        "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":1}]}}]}\r\n\r\ndata: [DONE]\n\n",
        "event: ping\rdata: {}\r\r: comment\n\n\n",
    ];
    belljar_fuzz::bytes(&seeds, |stream| {
        let read = |size| {
            let mut events = Events::default();
            let whole: Result<Vec<_>, _> = stream.chunks(size).map(|it| events.add(it)).collect();
            Ok::<_, &str>([whole?.concat(), events.take()?].concat())
        };
        assert_eq!(read(1), read(usize::MAX));
    });
}
