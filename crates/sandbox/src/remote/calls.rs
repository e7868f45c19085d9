//! What a peer and its machine say to each other.
//!
//! After TLS, the peer sends a [`Hello`] and gets a [`Welcome`] or an error. HTTP/2 follows, with
//! calls as [`wire`] has them: `s/ID/OPERATION` for an operation, or [`MANAGE`] with a [`Call`].

use std::io;

use belljar_protocol::{
    ByteStream, Error, Result, checkpoint::Selection, draft::Fork, sandbox::SandboxSpec, wire,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::tls::fingerprint;

pub const MANAGE: &str = "manage";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    /// An invitation's, from one who is not paired yet.
    pub token: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// The `seq` of the last event in the machine's log.
    pub head: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// With `uploads`, an archive follows. The answer is the sandbox's id.
    Create {
        nonce: String,
        spec: Box<SandboxSpec>,
        key: Option<String>,
        uploads: bool,
    },
    /// The events after a `seq`. With `wait`, the answer is held back while there are none.
    News {
        after: u64,
        wait: bool,
    },
    /// What each of the peer's running sandboxes uses.
    Usage,
    On(String, Verb),
}

/// For one sandbox.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Resume,
    Stop,
    Delete {
        force: bool,
    },
    /// The answer is the fork's id.
    Fork {
        fork: Fork,
        checkpoint: Option<String>,
    },
    Checkpoints,
    ForgetName(String),
    Changes(Selection),
    Patch {
        selection: Selection,
        for_git: bool,
    },
}

/// A new sandbox's id. The peer knows it before it asks, and yet cannot pick that of another.
pub fn id_for(peer_fingerprint: &str, nonce: &str) -> String {
    fingerprint(format!("{peer_fingerprint} {nonce}").as_bytes())[..12].into()
}

/// Refuses what would be of the far machine's own, where its user means this one's.
pub fn check_portable(spec: &SandboxSpec, runtime: &str) -> Result<()> {
    let fields = [
        ("draft", spec.draft, "has no drafts; `upload` gives it a copy"),
        (
            "workspace",
            spec.workspace.is_some(),
            "has no mounted project; use `upload` or `repository`",
        ),
        ("mounts", !spec.mounts.is_empty(), "has no mounts"),
        ("template", spec.template.is_some(), "has no templates"),
        ("host_ports", !spec.host_ports.is_empty(), "lends no ports"),
        ("publish", !spec.publish.is_empty(), "publishes no ports; previews work"),
        ("ssh_agent", spec.ssh_agent, "lends no SSH agent"),
    ];
    match fields.into_iter().find(|(_, is_given, _)| *is_given) {
        Some((field, _, cause)) => {
            Err(Error::invalid(field, format!("the runtime {runtime} {cause}")))
        }
        None => Ok(()),
    }
}

/// Its length takes two bytes, which bounds what a stranger can make us read.
pub async fn say(stream: &mut impl ByteStream, greeting: &impl Serialize) -> io::Result<()> {
    let json = wire::to_json(greeting);
    let length = u16::try_from(json.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes()[..], &json].concat()).await?;
    stream.flush().await
}

pub async fn hear<T: DeserializeOwned>(stream: &mut impl ByteStream) -> io::Result<T> {
    let mut json = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}
