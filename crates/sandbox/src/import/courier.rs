//! A courier is a short-lived sandbox that reaches one repository, and runs nothing of it. Only the
//! courier can use the token, so whoever works on the files can neither push nor call the forge.

use std::{io, time::Duration};

use belljar_protocol::{
    Error, Result, Span,
    frame::{self, Control, Frame},
    process::ProcessRun,
    runtime::RuntimeKind,
    sandbox::{PolicyChoice, Repository, SandboxSpec},
    wire::{self, Body},
};
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture};
use reqwest::Url;
use serde_json::json;
use tokio::sync::mpsc::Sender;

use super::Archive;
use crate::{Manager, outbound::is_on_loopback, secrets::placeholder};

const CLONE: &str = r#"set -e
git clone -q -- "$REMOTE" ~/tmp/belljar/clone
cd ~/tmp/belljar/clone
[ -z "$REVISION" ] || git -c advice.detachedHead=false checkout -q "$REVISION"
git remote set-url origin "$URL"
tar -cf - ."#;
/// Ends a clone that hangs, and removes the courier of a process that was killed.
const CLONE_TIME: Span = Span(Duration::from_hours(1));
const MAX_COMPLAINT: usize = 4000;

pub struct Courier {
    pub id: String,
    /// For git's commands in it. `REMOTE` is the repository.
    pub env: [(&'static str, String); 3],
}

pub fn admit(Repository { url, revision, .. }: &Repository) -> Result<()> {
    let is_plain =
        |url: Url| ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@');
    if !Url::parse(url).is_ok_and(is_plain) {
        let cause = "expected an http or https URL without a password";
        Err(Error::invalid("repository.url", cause))
    } else if revision.as_ref().is_some_and(|it| it.starts_with('-') || it.contains('\0')) {
        Err(Error::invalid("repository.revision", "expected a branch, a tag or a commit"))
    } else {
        Ok(())
    }
}

impl Manager {
    /// `token` names a secret. The caller deletes the sandbox, which is otherwise as `base` says.
    pub fn hire_courier<'a>(
        &'a self,
        url: &'a str,
        token: Option<&'a String>,
        base: SandboxSpec,
    ) -> BoxFuture<'a, Result<Courier>> {
        Box::pin(async move {
            let mut remote = Url::parse(url).map_err(|it| Error::invalid("repository", it))?;
            let host = remote.host_str().unwrap_or_default();
            let policy =
                json!({ "extends": "dev", "network": { "allow": [host], "otherwise": "deny" } });
            let port = remote.port_or_known_default().filter(|_| is_on_loopback(&remote));
            let spec = SandboxSpec {
                policy: policy.as_object().cloned().map(PolicyChoice::Inline),
                unattended: Some(true),
                host_ports: Vec::from_iter(port.and_then(|it| it.try_into().ok())),
                secrets: Vec::from_iter(token.cloned()),
                ..base
            };
            if let Some(token) = token {
                remote.set_username("x-access-token").ok();
                remote.set_password(Some(&placeholder(token))).ok();
            }
            let env = [
                ("REMOTE", remote.into()),
                ("GIT_CONFIG_GLOBAL", "/dev/null".into()),
                ("GIT_TERMINAL_PROMPT", "0".into()),
            ];
            Ok(Courier { id: self.create(spec, None).await?.id, env })
        })
    }

    /// Clones `spec.repository` into the workspace of the sandbox `id`, which needs no git.
    pub(super) async fn clone_into(&self, id: &str, spec: &SandboxSpec) -> Result<()> {
        let Some(Repository { url, revision, secret }) = &spec.repository else { return Ok(()) };
        let (runtime, labels) = (spec.runtime.clone(), spec.labels.clone());
        // The host's own git is surer than an image's.
        let is_native = self.driver(spec)?.kind() == RuntimeKind::Native;
        let image = Some(spec.image.clone().filter(|_| !is_native).unwrap_or_default());
        let base = SandboxSpec {
            runtime,
            image,
            labels,
            lifetime: Some(CLONE_TIME),
            ..Default::default()
        };
        let courier = self.hire_courier(url, secret.as_ref(), base).await?;
        let own = [("URL", url.clone()), ("REVISION", revision.clone().unwrap_or_default())];
        let run = ProcessRun {
            argv: ["sh", "-c", CLONE].map(Into::into).into(),
            env: courier.env.into_iter().chain(own).map(|(name, it)| (name.into(), it)).collect(),
            folder: None,
            terminal: None,
        };
        let carry = async {
            let ((_open, input), (sender, bytes)) = (frame::channel(), wire::channel());
            let output = self.open(&courier.id, run, Some(input)).await?.into_body();
            self.unpack(id, Archive { bytes, source: Box::pin(relay(output, sender)) }).await
        };
        let carried = carry.await;
        self.delete(&courier.id, true).await.ok();
        carried
    }
}

/// Passes on what the script prints.
async fn relay(output: Body, archive: Sender<io::Result<Bytes>>) -> Result<()> {
    let (mut frames, mut complaint) = (frame::read(output), Vec::new());
    while let Some(Ok(frame)) = frames.next().await {
        match frame {
            Frame::Output(bytes) => drop(archive.send(Ok(bytes)).await),
            Frame::ErrorOutput(bytes) => complaint.extend(bytes),
            Frame::Control(Control::Notice(text)) => complaint.extend(text.bytes()),
            Frame::Control(Control::Exit(0)) => return Ok(()),
            Frame::Control(Control::Exit(_)) => break,
            _ => {}
        }
        complaint.truncate(MAX_COMPLAINT);
    }
    let complaint = String::from_utf8_lossy(&complaint);
    Err(Error::invalid("repository", format_args!("it could not be cloned: {}", complaint.trim())))
}
