//! Lends the user's SSH agent. Only listing keys and signing pass, and each signature is recorded.
//!
//! Message numbers and layouts are those of the SSH agent protocol and RFC 4252.

use std::{env, fs, io, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use belljar_protocol::{Error, Result, event::Detail, network::Socket};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    net::UnixStream,
};

use super::{Asker, Failure, Link, Network};

const FAILURE: u8 = 5;
const LIST_KEYS: u8 = 11;
const SIGN: u8 = 13;
const LOGIN_REQUEST: u8 = 50;
/// OpenSSH's own limit.
const MAX_MESSAGE: u32 = 256 << 10;
const MAX_NAME: usize = 64;

pub fn socket() -> Result<PathBuf> {
    let path = env::var_os("SSH_AUTH_SOCK").map(PathBuf::from).filter(|path| path.exists());
    path.ok_or_else(|| {
        let remedy = "start one with `eval \"$(ssh-agent)\"`, and add a key with `ssh-add`";
        Error::invalid("ssh_agent", format_args!("SSH_AUTH_SOCK names no agent; {remedy}"))
    })
}

/// The host keys that the user's own `ssh` trusts.
pub fn known_hosts() -> String {
    let own = env::home_dir().map(|home| home.join(".ssh/known_hosts"));
    let files = own.into_iter().chain(["/etc/ssh/ssh_known_hosts".into()]);
    let contents = files.filter_map(|file| fs::read(file).ok());
    contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned() + "\n").collect()
}

impl Network {
    pub(super) async fn lend_ssh_agent(self: &Arc<Self>, asker: &Asker) -> Result<Link, Failure> {
        if !self.access.ssh_agent {
            return Err(Failure::Forbidden(
                "belljar: the user can lend it with `--ssh-agent`.".into(),
            ));
        }
        let lost = |cause: &dyn std::fmt::Display| {
            Failure::Unreachable(format!("the user's SSH agent cannot be reached: {cause}"))
        };
        let path = socket().map_err(|error| lost(&error.message))?;
        let mut agent = UnixStream::connect(path).await.map_err(|error| lost(&error))?;
        let (ours, mut client) = duplex(8 << 10);
        let asker = Asker { actor: asker.actor.clone(), action: asker.action, line: None };
        let network = self.clone();
        self.spawn(async move {
            while network.pass_message(&asker, &mut client, &mut agent).await.is_ok() {}
        });
        Ok(Link { socket: Box::new(ours), meter: None })
    }

    async fn pass_message(
        &self,
        asker: &Asker,
        client: &mut dyn Socket,
        agent: &mut dyn Socket,
    ) -> io::Result<()> {
        let request = read_message(client).await?;
        let passes = match &request[..] {
            [LIST_KEYS] => true,
            [SIGN, rest @ ..] => signature(rest).is_some_and(|it| self.write(asker, &it).is_ok()),
            _ => false,
        };
        if !passes {
            return write_message(client, &[FAILURE]).await;
        }
        write_message(agent, &request).await?;
        write_message(client, &read_message(agent).await?).await
    }
}

fn signature(mut request: &[u8]) -> Option<Detail> {
    let (key, data) = (string(&mut request)?, string(&mut request)?);
    Some(Detail::Signature {
        key: format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key))),
        purpose: purpose(data).unwrap_or_else(|| "other data".into()),
    })
}

fn purpose(mut data: &[u8]) -> Option<String> {
    let shown = |name: &[u8]| name[..name.len().min(MAX_NAME)].escape_ascii().to_string();
    if let Some(mut rest) = data.strip_prefix(b"SSHSIG") {
        return Some(format!("a signature for {}", shown(string(&mut rest)?)));
    }
    let _session = string(&mut data)?;
    let mut rest = data.strip_prefix(&[LOGIN_REQUEST])?;
    Some(format!("a login as {}", shown(string(&mut rest)?)))
}

/// Takes a length and that many bytes off `bytes`.
fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (string, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *bytes = rest;
    Some(string)
}

async fn read_message(socket: &mut dyn Socket) -> io::Result<Vec<u8>> {
    let length = socket.read_u32().await?;
    if length > MAX_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    socket.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_message(socket: &mut dyn Socket, message: &[u8]) -> io::Result<()> {
    let length = u32::try_from(message.len()).expect("messages are short");
    socket.write_all(&[&length.to_be_bytes(), message].concat()).await
}

#[test]
fn fuzz_a_purpose_is_short_and_printable() {
    let seeds: [&[u8]; 2] = [b"SSHSIG\0\0\0\x03git", b"\0\0\0\x02id\x32\0\0\0\x04root"];
    belljar_fuzz::bytes(&seeds, |data| {
        let shown = purpose(data).unwrap_or_default();
        assert!(shown.len() < 5 * MAX_NAME && !shown.contains(char::is_control));
    });
}
