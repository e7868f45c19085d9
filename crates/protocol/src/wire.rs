//! How an operation travels over the one HTTP/2 connection to a guest, or to a sandbox's owner.
//!
//! A call is `POST /<name>`. Its body is the parameters as one line of JSON, then any streamed
//! input. The answer is 200 with the operation's output, or another status with an [`Error`].

use std::{convert::Infallible, io};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::{client::conn::http2 as client, server::conn::http2 as server};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use crate::{AnyOperation, ByteSize, Code, Error, Operation, Result, json::check_values};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The media type of server-sent events.
pub const EVENTS: &str = "text/event-stream";

/// The most JSON that either side holds in memory for one call.
pub const MAX_JSON: usize = 256 << 20;

/// The bytes of one call that can be on their way.
pub const STREAM_WINDOW: u32 = 2 << 20;
/// Far above what streams use together, so that a stalled reader never starves another.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const MAX_FRAME: u32 = 256 << 10;
const MAX_STREAMS: u32 = 1000;

pub fn client<E: Clone>(executor: E) -> client::Builder<E> {
    let mut builder = client::Builder::new(executor);
    builder
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME);
    builder
}

pub fn server<E>(executor: E) -> server::Builder<E> {
    let mut builder = server::Builder::new(executor);
    builder
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_concurrent_streams(MAX_STREAMS)
        // Callers hang up freely; that must not read as an attack and end the connection.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .auto_date_header(false);
    builder
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never: Infallible| match never {}).boxed_unsync()
}

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(http_body::Frame::data)).boxed_unsync()
}

/// A body that another task writes. An error item aborts it, so the reader cannot take a cut body
/// for a whole one.
pub fn channel() -> (mpsc::Sender<io::Result<Bytes>>, Body) {
    let (sender, mut receiver) = mpsc::channel(2);
    (sender, streamed(stream::poll_fn(move |context| receiver.poll_recv(context))))
}

pub fn incoming(body: hyper::body::Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// Hyper's executor for a program with one thread for events.
#[derive(Clone, Copy)]
pub struct ThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for ThisThread {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

pub fn request(operation: AnyOperation, input: Option<Body>) -> Request<Body> {
    let mut line = operation.parameters.to_json();
    line.push(b'\n');
    let body = match input {
        Some(input) => prefixed(line.into(), input),
        None => full(line),
    };
    named(operation.info.name, body)
}

/// The call of the operation `name`, whose parameters and input are `body`.
pub fn named(name: &str, body: Body) -> Request<Body> {
    Request::post(format!("http://guest/{name}")).body(body).expect("names are URL-safe")
}

/// A body of the values given to the sender, each as a line of JSON.
pub fn json_lines<T: Serialize + Send + 'static>() -> (UnboundedSender<T>, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel::<T>();
    let values = stream::poll_fn(move |context| receiver.poll_recv(context));
    let batches = values.ready_chunks(256).map(|batch| {
        let mut lines = Vec::new();
        for value in &batch {
            serde_json::to_writer(&mut lines, value)?;
            lines.push(b'\n');
        }
        Ok(lines.into())
    });
    (sender, streamed(batches))
}

/// The values in a body of JSON lines. A line longer than `max_line` is an error.
pub fn read_json_lines<T: DeserializeOwned>(
    body: Body,
    max_line: usize,
) -> impl Stream<Item = io::Result<T>> + Send + Unpin {
    let lines = LinesCodec::new_with_max_length(max_line);
    FramedRead::with_capacity(StreamReader::new(body.into_data_stream()), lines, 512).map(|line| {
        let line = line.map_err(io::Error::other)?;
        check_values(line.as_bytes()).map_err(io::Error::other)?;
        Ok(serde_json::from_str(&line)?)
    })
}

/// The name of the operation that `request` carries.
pub fn name<B>(request: &Request<B>) -> &str {
    request.uri().path().trim_start_matches('/')
}

/// Splits a call's body into its [`parameters`] and its streamed input.
pub async fn split(body: Body) -> Result<(BytesMut, Body)> {
    split_within(body, MAX_JSON).await
}

/// [`split`], for parameters of at most `limit` bytes.
pub async fn split_within(mut body: Body, limit: usize) -> Result<(BytesMut, Body)> {
    let mut line = BytesMut::new();
    while let Some(frame) = body.frame().await {
        let Ok(mut chunk) = frame.map_err(Error::failed)?.into_data() else { continue };
        if let Some(end) = memchr::memchr(b'\n', &chunk) {
            line.extend_from_slice(&chunk.split_to(end + 1));
            return Ok((line, prefixed(chunk, body)));
        }
        if line.len() + chunk.len() > limit {
            let limit = ByteSize(limit as u64).rounded();
            let cause = format!(
                "the call is over {limit}, the most that this sandbox's memory takes \
                 (limits.memory); an upload can be of any size"
            );
            return Err(Error::new(Code::TooLarge, cause));
        }
        line.extend_from_slice(&chunk);
    }
    Err(Error::failed("the call ended before its parameters"))
}

pub fn json_response(value: &impl Serialize) -> Response<Body> {
    response("application/json", full(to_json(value)))
}

pub fn response(content_type: &'static str, body: Body) -> Response<Body> {
    Response::builder().header(CONTENT_TYPE, content_type).body(body).expect("a valid header")
}

pub fn is_events(response: &Response<Body>) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|media_type| media_type == EVENTS)
}

pub fn error_response(error: &Error) -> Response<Body> {
    let mut response = json_response(error);
    *response.status_mut() = error.code.status();
    response
}

/// Turns the answer made by [`error_response`] back into its error.
pub async fn checked(response: Response<Body>) -> Result<Response<Body>> {
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(read_json(response.into_body()).await?)
    }
}

/// Reads a whole JSON answer, up to [`MAX_JSON`].
pub async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::failed(format_args!("the sandbox's answer could not be read: {cause}"))
    };
    let bytes = Limited::new(body, MAX_JSON).collect().await.map_err(|error| unreadable(&error))?;
    let bytes = bytes.to_bytes();
    check_values(&bytes).map_err(|error| unreadable(&error))?;
    serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("protocol types have string keys")
}

/// The sender had them as an `O`, so only a defect makes this fail.
pub fn parameters<O: Operation>(line: BytesMut) -> Result<O> {
    serde_json::from_slice(&line).map_err(|error| Error::new(Code::Invalid, error))
}

pub fn prefixed(first: Bytes, rest: Body) -> Body {
    if first.is_empty() {
        return rest;
    }
    streamed(stream::iter([Ok(first)]).chain(rest.into_data_stream()))
}
