//! What a guest's change tracker and its owner say to each other.
//!
//! The guest knows which paths changed and reads them. The owner hashes and keeps them. Paths are
//! bytes, relative to the workspace, which is the empty path.

use std::{fmt, io};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::BodyExt;
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, SeqAccess, Visitor},
};
pub use serde_bytes::ByteBuf;
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader};

use crate::{
    operation::operations,
    wire::{Body, MAX_JSON},
};

operations! {
    /// Open for as long as the sandbox runs. Its answer is `Edit`s and `Message`s, and its input is
    /// `Answer`s.
    "tracker.channel": TrackerChannel => (), Reads, Duplex;
    /// Perhaps end processes, then send whatever has changed.
    "tracker.settle": Settle => Settled, Reads, Json;
    /// Carry out the `Edit`s that follow, up to an empty value.
    "tracker.restore": Restore => Restored, Reads, Upload;
}

/// Files travel, and are kept, in pieces that start at multiples of this.
pub const CHUNK: u64 = 1 << 20;
/// No batch of edits is longer.
pub const MAX_BATCH: usize = 4 << 20;
pub const MAX_FILES: usize = 5_000_000;
pub const MAX_PATH: usize = 4095;
pub const MAX_DEPTH: usize = 256;
pub const MAX_TITLE: usize = 4096;
/// Permissions and the sticky bit. No sandbox can set the others.
pub const MODE_BITS: u16 = 0o1777;
pub const CACHE_TAG: &str = "CACHEDIR.TAG";
/// What a restored file is called until it is whole.
pub const UNFINISHED: &str = ".belljar-restoring";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TrackerChannel {}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Settle {
    pub end_processes_since: Option<Moment>,
    /// Leave programs that callers relay, such as an agent, running.
    pub spare_programs: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Settled {
    /// Counts the tracker's commits.
    pub round: u64,
    pub now: Moment,
    /// The names of the processes that were ended.
    pub ended: Vec<String>,
    /// The folders that are left out for their cache tags.
    pub caches: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Restore {
    /// What the edits were worked out from. After a later one, nothing is done.
    pub round: u64,
    /// The files are as the user once had them, so the git guard takes them for the user's.
    pub vetted: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub enum Restored {
    Stale,
    Done { round: u64, problems: Vec<Problem> },
}

/// A path that is not as it was to be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub path: String,
    pub reason: String,
}

/// A time, with the latest process id, as processes' start times are too coarse to order them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    /// Since 1970.
    pub nanoseconds: i64,
    /// 0 if it is not known.
    pub pid: i32,
}

/// One change to a tree, in either direction. A folder comes before what is put in it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Edit<'a> {
    /// To the owner, with all below it. To the guest, a folder must have been emptied.
    Remove(#[serde(with = "serde_bytes")] &'a [u8]),
    /// Makes a folder, or sets the mode of one that is there.
    Folder(#[serde(with = "serde_bytes")] &'a [u8], u16),
    /// Begins a file. It counts only with its `Close`.
    Open(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The open file's chunk of this number. Those not sent are zeros.
    Chunk(u64, #[serde(with = "serde_bytes")] &'a [u8]),
    Close {
        mode: u16,
        size: u64,
    },
    /// A path, and its target.
    Symlink(#[serde(with = "serde_bytes")] &'a [u8], #[serde(with = "serde_bytes")] &'a [u8]),
    Fifo(#[serde(with = "serde_bytes")] &'a [u8], u16),
    /// A further name, and the file's first.
    HardLink(#[serde(with = "serde_bytes")] &'a [u8], #[serde(with = "serde_bytes")] &'a [u8]),
    /// To the owner: a path, and where the same file was at the last commit.
    Moved(#[serde(with = "serde_bytes")] &'a [u8], #[serde(with = "serde_bytes")] &'a [u8]),
    /// The old and the new name of something that is left out under one of them. To the owner, it
    /// has been renamed. To the guest, it is to be.
    Renamed(#[serde(with = "serde_bytes")] &'a [u8], #[serde(with = "serde_bytes")] &'a [u8]),
    /// To the guest: a file's new mode.
    Mode(#[serde(with = "serde_bytes")] &'a [u8], u16),
}

/// From the guest.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The tracker has nothing in mind. Answered by `Start`.
    Hello,
    /// Edits with about this many bytes follow. Answered by `Saved` if there is room, or `Failed`.
    Expect(u64),
    /// The edits since the last commit make a checkpoint. Answered by `Saved`, `Failed` or `Lost`.
    Commit(Author),
    Abort,
    /// The tracker's memory as of the last commit, for a later guest's `Start`.
    Remember(ByteBuf),
    /// Asks for this many watches, in place of any that it has. Answered by `Lent` unless it is 0.
    Borrow(usize),
    /// The last message. Answered by `Saved`.
    Goodbye,
    /// What is running, in case the owner dies before its changes are sent.
    Busy(Option<Busy>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Busy {
    pub step: Step,
    /// Unless this is said again, the step has stopped by then. In nanoseconds since 1970.
    pub until: i64,
}

/// Who made a commit's changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Author {
    /// Nobody of this guest's, as it has only begun. `recent` changed after [`Start::interrupted`].
    Earlier {
        #[serde(deserialize_with = "paths")]
        recent: Vec<ByteBuf>,
    },
    Step(Step),
    /// A process that an earlier step left running, or someone who cannot be told from one.
    Background,
    /// Someone on the host. If `vetted`, the git guard has accepted the workspace as it is.
    Outside {
        vetted: bool,
    },
    Restore,
}

/// An empty path takes one byte in a frame, and 24 in memory.
fn paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ByteBuf>, D::Error> {
    struct Paths;
    impl<'de> Visitor<'de> for Paths {
        type Value = Vec<ByteBuf>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(formatter, "at most {MAX_FILES} paths")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut paths = Vec::new();
            while let Some(path) = items.next_element()? {
                if paths.len() == MAX_FILES {
                    return Err(de::Error::invalid_length(MAX_FILES + 1, &self));
                }
                paths.push(path);
            }
            Ok(paths)
        }
    }
    deserializer.deserialize_seq(Paths)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    /// Counts from the guest's start. A step can make several commits.
    pub number: u64,
    /// See [`Pass`](crate::guard::Pass).
    pub action: Option<u64>,
    pub title: String,
    pub began: Moment,
}

/// From the owner.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Start(Start),
    Saved,
    /// Nothing of the commit was kept, for this reason.
    Failed(String),
    /// The owner no longer has what the edits were relative to. The guest must say `Hello` again.
    Lost,
    Lent(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// An earlier `Remember`, or empty.
    pub memory: ByteBuf,
    /// Folders that got their cache tag while they were covered.
    pub tagged_late: Vec<ByteBuf>,
    /// The [`Busy::until`] of a step whose owner died.
    pub interrupted: Option<i64>,
}

/// What a guest is told at its start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrackerConfig {
    /// In the syntax of `.gitignore`.
    pub exclude: Vec<String>,
    /// The most bytes that one checkpoint reads.
    pub max_size: u64,
}

const EDITS: u8 = 0;
const VALUE: u8 = 1;
const HEADER: usize = 5;

/// Edits on their way into one frame: a four-byte length, a one-byte kind, then the payload.
pub struct Batch(Vec<u8>);

impl Default for Batch {
    fn default() -> Self {
        Self(vec![0, 0, 0, 0, EDITS])
    }
}

impl Batch {
    pub fn push(&mut self, edit: Edit<'_>) {
        postcard::to_io(&edit, &mut self.0).expect("memory can be written");
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == HEADER
    }

    pub fn is_full(&self) -> bool {
        self.0.len() as u64 >= CHUNK
    }

    /// The frame so far, after which the batch is empty.
    pub fn take(&mut self) -> Bytes {
        let mut next = Self::default();
        if self.is_full() {
            next.0.reserve(MAX_BATCH / 2);
        }
        framed(std::mem::replace(self, next).0)
    }
}

/// A frame with one [`Message`] or [`Answer`].
pub fn frame(value: &impl Serialize) -> Bytes {
    framed(postcard::to_io(value, vec![0, 0, 0, 0, VALUE]).expect("memory can be written"))
}

fn framed(mut frame: Vec<u8>) -> Bytes {
    let length = u32::try_from(frame.len() - 4).expect("frames are far below 4 GiB");
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame.into()
}

pub enum Frame<T> {
    Edits(Edits),
    Value(T),
}

pub struct Edits(Bytes);

impl Edits {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn decode(&self) -> io::Result<Vec<Edit<'_>>> {
        let (mut edits, mut rest) = (Vec::new(), &self.0[..]);
        while !rest.is_empty() {
            let (edit, after) = postcard::take_from_bytes(rest).map_err(io::Error::other)?;
            edits.push(edit);
            rest = after;
        }
        Ok(edits)
    }
}

pub fn read<T: DeserializeOwned>(
    body: Body,
) -> impl Stream<Item = io::Result<Frame<T>>> + Send + Unpin {
    let frames = LengthDelimitedCodec::builder()
        .max_frame_length(MAX_JSON)
        .new_read(StreamReader::new(body.into_data_stream()));
    frames.map(|frame| {
        let frame = frame?.freeze();
        match frame.split_first() {
            Some((&EDITS, edits)) if edits.len() <= MAX_BATCH => {
                Ok(Frame::Edits(Edits(frame.slice(1..))))
            }
            Some((&VALUE, value)) => {
                postcard::from_bytes(value).map(Frame::Value).map_err(io::Error::other)
            }
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a malformed frame")),
        }
    })
}

/// The folder and the name. The workspace itself has neither.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((&[], path), |slash| (&path[..slash], &path[slash + 1..]))
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

/// Whether `path` is `folder` or below it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    folder.is_empty() || matches!(path.strip_prefix(folder), Some([] | [b'/', ..]))
}

/// A path as text, with `\xNN` for each byte that is not UTF-8.
pub fn display(path: &[u8]) -> String {
    let pieces = path.utf8_chunks();
    let text: String = pieces
        .map(|piece| format!("{}{}", piece.valid(), piece.invalid().escape_ascii()))
        .collect();
    if text.is_empty() { ".".into() } else { text }
}
