//! The client's side of ZeroMQ's wire protocol (ZMTP 3.0), for one peer on a Unix socket.
//!
//! A cell decides how large a message is. So that it cannot exhaust the sandbox's first process,
//! what is too large is skipped here, where a library would hold it whole.

use std::{io, path::Path};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader, copy, sink},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
};

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;
const GREETING: usize = 64;
/// Jupyter's messages have seven, and then binary buffers.
const MAX_FRAMES: usize = 8;

pub struct Reader(BufReader<OwnedReadHalf>);
pub struct Writer(OwnedWriteHalf);

/// `kind` is a socket type, such as `DEALER`.
pub async fn connect(path: &Path, kind: &str) -> io::Result<(Reader, Writer)> {
    let (reader, mut writer) = UnixStream::connect(path).await?.into_split();
    let mut opening = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL".to_vec();
    opening.resize(GREETING, 0);
    let length = u32::try_from(kind.len()).map_err(io::Error::other)?.to_be_bytes();
    let ready = [b"\x05READY\x0bSocket-Type", &length[..], kind.as_bytes()].concat();
    add_frame(&mut opening, COMMAND, &ready);
    writer.write_all(&opening).await?;

    let mut reader = Reader(BufReader::new(reader));
    reader.0.read_exact(&mut [0; GREETING]).await?;
    // The peer takes no message before it has sent its own READY.
    reader.frame(0).await?;
    Ok((reader, Writer(writer)))
}

impl Reader {
    /// The first frames of the next message. Those past `limit` bytes in all are left empty.
    pub async fn receive(&mut self, mut limit: usize) -> io::Result<Vec<Vec<u8>>> {
        let mut frames = Vec::new();
        loop {
            let (flags, body) = self.frame(limit).await?;
            if frames.len() < MAX_FRAMES {
                limit -= body.len();
                frames.push(body);
            }
            if flags & MORE == 0 {
                return Ok(frames);
            }
        }
    }

    async fn frame(&mut self, limit: usize) -> io::Result<(u8, Vec<u8>)> {
        let flags = self.0.read_u8().await?;
        let size = match flags & LONG {
            0 => self.0.read_u8().await?.into(),
            _ => self.0.read_u64().await?,
        };
        let Some(size) = usize::try_from(size).ok().filter(|size| *size <= limit) else {
            copy(&mut (&mut self.0).take(size), &mut sink()).await?;
            return Ok((flags, Vec::new()));
        };
        let mut body = vec![0; size];
        self.0.read_exact(&mut body).await?;
        Ok((flags, body))
    }
}

impl Writer {
    pub async fn send(&mut self, frames: &[&[u8]]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (number, frame) in (1..).zip(frames) {
            add_frame(&mut bytes, if number < frames.len() { MORE } else { 0 }, frame);
        }
        self.0.write_all(&bytes).await
    }
}

fn add_frame(bytes: &mut Vec<u8>, flags: u8, body: &[u8]) {
    match u8::try_from(body.len()) {
        Ok(size) => bytes.extend([flags, size]),
        Err(_) => {
            bytes.push(flags | LONG);
            bytes.extend((body.len() as u64).to_be_bytes());
        }
    }
    bytes.extend_from_slice(body);
}

#[test]
fn fuzz_no_message_is_over_its_limit() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let mut seed = Vec::new();
    for (flags, size) in [(MORE, 9), (MORE, 300), (0, 0), (0, 70)] {
        add_frame(&mut seed, flags, &vec![1; size]);
    }
    belljar_fuzz::bytes(&[seed], |bytes| {
        runtime.block_on(async {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            theirs.write_all(bytes).await.unwrap();
            drop(theirs);
            let mut reader = Reader(BufReader::new(ours.into_split().0));
            while let Ok(frames) = reader.receive(100).await {
                assert!(frames.len() <= MAX_FRAMES && frames.concat().len() <= 100);
            }
        });
    });
}
