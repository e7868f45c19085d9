//! The two bodies of a duplex call, as one socket.

use std::io;

use belljar_protocol::{
    ByteStream, Result,
    wire::{self, Body},
};
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::BodyStream;
use tokio::{io::join, sync::mpsc};
use tokio_util::{
    io::{CopyToBytes, SinkWriter, StreamReader},
    sync::PollSender,
};

/// `dial` is given the bytes that go in, and returns those that come out. The socket keeps `held`
/// for as long as it is open.
pub async fn open(
    dial: impl AsyncFnOnce(Body) -> Result<Body>,
    held: impl Send + Unpin + 'static,
) -> Result<Box<dyn ByteStream>> {
    let (input, mut written) = mpsc::channel(2);
    let written = stream::poll_fn(move |context| written.poll_recv(context));
    let chunks = BodyStream::new(dial(wire::streamed(written.map(Ok))).await?).map(move |frame| {
        let _held = &held;
        // Trailers stand for a reset.
        frame?.into_data().map_err(|_| io::Error::from(io::ErrorKind::ConnectionReset))
    });
    let input = PollSender::new(input).sink_map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
    Ok(Box::new(join(StreamReader::new(chunks), SinkWriter::new(CopyToBytes::new(input)))))
}
