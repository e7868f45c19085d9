//! A socket's bytes as the two bodies of a call.
//!
//! The end of a body is a half-close. Trailers stand for a reset, which HTTP/2's own would put ahead
//! of bytes that are still on their way.

use std::{hint::black_box, io, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream},
    net::{TcpStream, UnixStream},
    sync::mpsc,
};
use tokio_util::io::ReaderStream;

use crate::wire::{Body, STREAM_WINDOW};

const CHUNK: usize = 256 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {
    /// Makes closing it an error to its peer, who must not take a cut stream for a whole one.
    fn reset_on_close(&self) {}
}

impl Socket for TcpStream {
    fn reset_on_close(&self) {
        rustix::net::sockopt::set_socket_linger(self, Some(Duration::ZERO)).ok();
    }
}

impl Socket for UnixStream {}
impl Socket for DuplexStream {}

/// Writes the body that leads to the other side.
pub struct Outlet(mpsc::Sender<Frame<Bytes>>);

impl Outlet {
    pub fn new() -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel(1);
        let frames = stream::poll_fn(move |context| receiver.poll_recv(context));
        (Self(sender), StreamBody::new(frames.map(Ok::<_, io::Error>)).boxed_unsync())
    }

    /// For what was read from a socket before [`carry`] takes it.
    pub async fn send(&self, bytes: Bytes) {
        self.0.send(Frame::data(bytes)).await.ok();
    }
}

/// Bytes so far.
#[derive(Debug, Default, Clone, Copy)]
pub struct Traffic {
    pub to_socket: u64,
    pub from_socket: u64,
}

/// Copies both ways, as fast as the slower side, until both have ended or one is cut. `input` is
/// dropped as soon as all of it is written.
pub async fn carry(
    socket: &mut dyn Socket,
    input: Body,
    Outlet(output): Outlet,
    traffic: &mut Traffic,
) {
    struct Cut;
    keep_freed_chunks();
    let mut ending = Ending { socket, is_whole: false };
    let (reader, mut writer) = tokio::io::split(&mut *ending.socket);
    let inward = async {
        let mut input = input;
        while let Some(frame) = input.frame().await {
            let bytes = frame.ok().and_then(|frame| frame.into_data().ok()).ok_or(Cut)?;
            if writer.write_all(&bytes).await.is_err() {
                // What the peer said before it left is still to be read.
                return Ok(());
            }
            traffic.to_socket += bytes.len() as u64;
        }
        writer.shutdown().await.ok();
        ending.is_whole = true;
        Ok(())
    };
    let outward = async {
        let output = output;
        let mut chunks = ReaderStream::with_capacity(reader, CHUNK);
        // If the other side stops listening, `inward` learns why.
        while let Some(chunk) = tokio::select! {
            chunk = chunks.next() => chunk,
            () = output.closed() => None,
        } {
            let Ok(bytes) = chunk else {
                output.send(Frame::trailers(HeaderMap::new())).await.ok();
                return Err(Cut);
            };
            traffic.from_socket += bytes.len() as u64;
            output.send(Frame::data(bytes)).await.ok();
        }
        Ok(())
    };
    tokio::try_join!(inward, outward).ok();
}

/// The allocator keeps free memory up to twice the largest block that it has freed (mallopt(3)).
/// With less than a window, it gives the chunks' pages back only to fault them in again.
fn keep_freed_chunks() {
    drop(black_box(Vec::<u8>::with_capacity(STREAM_WINDOW as usize)));
}

/// Resets a socket that has not been given all of its input, also if [`carry`] is cancelled.
struct Ending<'a> {
    socket: &'a mut dyn Socket,
    is_whole: bool,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        if !self.is_whole {
            self.socket.reset_on_close();
        }
    }
}
