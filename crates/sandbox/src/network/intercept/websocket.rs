//! Carries a WebSocket, with secrets overwritten in the server's messages (RFC 6455, section 5).

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy, split};

use super::mask::Mask;

const MAX_MESSAGE: u64 = 64 << 20;
const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;

pub struct Upgrade {
    pub inside: OnUpgrade,
    pub outside: OnUpgrade,
    pub mask: Mask,
}

impl Upgrade {
    pub async fn relay(self) -> io::Result<()> {
        let upgraded = tokio::try_join!(self.inside, self.outside).map_err(io::Error::other)?;
        let (mut from_client, mut to_client) = split(TokioIo::new(upgraded.0));
        let (from_server, mut to_server) = split(TokioIo::new(upgraded.1));
        let outcome = tokio::select! {
            ended = messages(BufReader::new(from_server), &mut to_client, &self.mask) => ended,
            ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        };
        tokio::try_join!(to_client.shutdown(), to_server.shutdown()).and(outcome)
    }
}

/// A message in several frames is passed on as one, as a value could straddle them.
async fn messages(
    mut server: impl AsyncRead + Unpin,
    client: &mut (impl AsyncWrite + Unpin),
    mask: &Mask,
) -> io::Result<()> {
    let (mut opening, mut message) = (None, Vec::new());
    loop {
        let first = server.read_u8().await?;
        let length = match server.read_u8().await? {
            short @ ..126 => short.into(),
            126 => server.read_u16().await?.into(),
            127 => server.read_u64().await?,
            _ => return Err(io::Error::other("a server must not mask its frames")),
        };
        let mut control = Vec::new();
        let payload = if first & CONTROL == 0 { &mut message } else { &mut control };
        if length > MAX_MESSAGE - payload.len() as u64 {
            return Err(io::Error::other("the message is too long"));
        } else if (&mut server).take(length).read_to_end(payload).await? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (first, mut payload) = match (first & CONTROL, first & FINAL) {
            (0, 0) => {
                opening.get_or_insert(first);
                continue;
            }
            (0, _) => (opening.take().unwrap_or(first) | FINAL, std::mem::take(&mut message)),
            _ => (first, control),
        };
        mask.apply(&mut payload);
        let length = match (u8::try_from(payload.len()), u16::try_from(payload.len())) {
            (Ok(short @ ..126), _) => vec![short],
            (_, Ok(length)) => [&[126][..], &length.to_be_bytes()].concat(),
            _ => [&[127][..], &(payload.len() as u64).to_be_bytes()].concat(),
        };
        client.write_all(&[&[first][..], &length, &payload].concat()).await?;
        client.flush().await?;
    }
}

#[test]
fn fuzz_no_secret_gets_through() {
    use futures_util::FutureExt;
    let mask = Mask::new(["sk-0123456789"].into_iter());
    let seed = b"\x01\x06sk-012\x89\x01p\x80\x073456789\x82\x7e\0\x0dsk-0123456789";
    belljar_fuzz::bytes(&[seed], |frames| {
        let (mut passed, mut again) = (Vec::new(), Vec::new());
        messages(frames, &mut passed, &mask).now_or_never().unwrap().unwrap_err();
        // What was passed on is whole messages, with nothing left to overwrite.
        messages(&passed[..], &mut again, &mask).now_or_never().unwrap().unwrap_err();
        assert_eq!(passed, again);
        assert!(frames != seed || memchr::memmem::find(&passed, b"0123").is_none());
    });
}
