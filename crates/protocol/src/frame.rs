//! The messages of a duplex operation: a terminal or a process with its streams.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use http_body_util::BodyExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader};

use crate::wire::{self, Body};

#[derive(Debug, Clone, PartialEq)]
pub enum Frame {
    /// To the guest: bytes for standard input or the terminal.
    Input(Bytes),
    /// From the guest: standard output, or all that a terminal shows.
    Output(Bytes),
    /// From the guest: standard error, where it is separate.
    ErrorOutput(Bytes),
    /// From the guest: bytes that redraw a terminal as it was before this connection.
    Replay(Bytes),
    Control(Control),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// To the guest.
    CloseInput,
    /// To the guest: nobody reads [`Frame::Output`] any more.
    CloseOutput,
    /// To the guest.
    Resize(TerminalSize),
    /// To the guest.
    Signal(i32),
    /// To the guest: what was typed, for a terminal that is not standard input.
    Keys(Vec<u8>),
    /// From the guest, once: the process waits for [`Self::Keys`].
    WantsKeys,
    /// From the guest: this many more bytes of input were taken.
    InputTaken(usize),
    /// From the guest, first on a shell's terminal.
    Attached { session_id: String, resumed: bool },
    /// From the guest: something that the person should be told.
    Notice(String),
    /// From the guest: the process waits for approval. For a caller that shows no prompt.
    Waiting(String),
    /// From the guest, last. Death by a signal is 128 plus its number.
    Exit(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TerminalSize {
    pub cols: u16,
    pub rows: u16,
}

impl Frame {
    /// A four-byte length, a one-byte kind, then the payload.
    pub fn encode(&self) -> Bytes {
        let control;
        let (kind, payload): (u8, &[u8]) = match self {
            Self::Input(bytes) => (0, bytes),
            Self::Output(bytes) => (1, bytes),
            Self::ErrorOutput(bytes) => (2, bytes),
            Self::Replay(bytes) => (3, bytes),
            Self::Control(message) => {
                control = wire::to_json(message);
                (4, &control)
            }
        };
        let mut encoded = BytesMut::with_capacity(payload.len() + 5);
        encoded.put_u32(u32::try_from(payload.len() + 1).expect("frames are far below 4 GiB"));
        encoded.put_u8(kind);
        encoded.put_slice(payload);
        encoded.freeze()
    }

    fn decode(mut payload: Bytes) -> io::Result<Self> {
        let kind = payload.split_to(payload.len().min(1));
        Ok(match kind[..] {
            [0] => Self::Input(payload),
            [1] => Self::Output(payload),
            [2] => Self::ErrorOutput(payload),
            [3] => Self::Replay(payload),
            [4] => Self::Control(serde_json::from_slice(&payload)?),
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "unknown kind of frame")),
        })
    }
}

/// The frames in `body`. One longer than 8 MiB is an error.
pub fn read(body: Body) -> impl Stream<Item = io::Result<Frame>> + Send + Unpin {
    LengthDelimitedCodec::builder()
        .new_read(StreamReader::new(body.into_data_stream()))
        .map(|frame| Frame::decode(frame?.freeze()))
}

/// A body of the frames given to the sender. It ends when every sender is dropped.
pub fn channel() -> (mpsc::Sender<Frame>, Body) {
    let (sender, mut receiver) = mpsc::channel::<Frame>(4);
    let frames = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
    (sender, wire::streamed(frames.map(|frame| Ok(frame.encode()))))
}
