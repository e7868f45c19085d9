//! Serves a peer. It reaches the sandboxes that it made, and nothing else of this machine.

use std::{future::ready, time::Duration};

use belljar_policy::Profile;
use belljar_protocol::{
    Code, Effect, Error, Operation, Result,
    event::Detail,
    frame::{self, Control, Frame},
    process::ProcessRun,
    runtime::Capability,
    sandbox::{Labels, PolicyChoice, SandboxSpec},
    wire::{self, Body},
};
use belljar_store::{News, PeerRecord, Role, SandboxRecord, Selection};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{
    calls::{self, Call, MANAGE, Verb},
    mirror::PAGE,
};
use crate::{
    EventPage, EventQuery, Manager, PatchStyle, Workspace, blocking, door, drafts::Seed,
    import::Archive, outbound, redacted,
};

/// On the sandboxes that a peer has made, and on their forks. Its value is the peer's name.
pub const PEER_LABEL: &str = "belljar.peer";
/// How long a wait for news lasts.
const HOLD: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Peer {
    /// Acts as `peer:NAME/ACTOR`.
    pub manager: Manager,
    record: PeerRecord,
}

impl Peer {
    pub(super) fn new(manager: &Manager, record: PeerRecord) -> Self {
        Self { manager: manager.clone(), record }
    }

    /// The peer as the sender of `request`. Fails once it is revoked.
    pub fn sending<B>(&self, request: &Request<B>) -> Result<Self> {
        if self.is_revoked()? {
            return Err(Error::new(Code::Forbidden, "the pairing was revoked"));
        }
        let actor = format!("{}{}", self.prefix(), door::actor(request));
        Ok(Self::new(&self.manager.acting_as(&actor), self.record.clone()))
    }

    /// Returns once it is revoked, or that can no longer be told.
    pub async fn revoked(&self) {
        let Ok(mut changes) = self.manager.watch_log() else { return };
        while self.is_revoked().is_ok_and(|revoked| !revoked) && changes.changed().await.is_ok() {}
    }

    /// Another's sandbox is answered as one that does not exist.
    pub fn require(&self, sandbox: &str) -> Result<()> {
        let missing = || Error::no_sandbox(sandbox);
        self.manager
            .store()
            .is_tenant(sandbox, &self.record.name)?
            .then_some(())
            .ok_or_else(missing)
    }

    /// Refuses an agent that is not offered. Its sign-in and keys are those of this machine's user.
    pub fn require_agent(&self, agent: &str) -> Result<()> {
        self.offered("agent", "agents", &self.manager.settings().peers.agents, agent)
    }

    /// A call's parameters, and its streamed input.
    pub async fn read<T: DeserializeOwned>(request: Request<Body>) -> Result<(T, Body)> {
        let (line, input) = wire::split(request.into_body()).await?;
        Ok((serde_json::from_slice(&line).map_err(|it| Error::new(Code::Invalid, it))?, input))
    }

    /// Whatever changes something goes on to its end, even if the link is lost.
    pub async fn serve(self, request: Request<Body>) -> Result<Response<Body>> {
        let path = wire::name(&request).to_owned();
        if let Some((id, operation)) = path.strip_prefix("s/").and_then(|it| it.split_once('/')) {
            self.require(id)?;
            return self.pass(id.into(), operation, request.into_body()).await;
        } else if path != MANAGE {
            return Err(Error::not_found(format_args!("there is no service {path:?}")));
        }
        match Self::read(request).await? {
            (Call::News { after, wait }, _) => {
                Ok(wire::json_response(&self.news(after, wait).await?))
            }
            (Call::Usage, _) => {
                let mut usage = self.manager.usage().await;
                usage.retain(|(id, _)| self.require(id).is_ok());
                Ok(wire::json_response(&usage))
            }
            (Call::On(id, verb), _) => whole(self.manage(id, verb)).await,
            (Call::Create { nonce, spec, key, uploads }, bytes) => {
                let archive = uploads.then(|| Archive { bytes, source: Box::pin(ready(Ok(()))) });
                whole(self.create(nonce, *spec, key, archive)).await
            }
        }
    }

    async fn pass(self, id: String, name: &str, call: Body) -> Result<Response<Body>> {
        let (operation, input) = door::read_call(name, call).await?;
        if operation.info.effect == Effect::Reads {
            return self.manager.open(&id, operation, Some(input)).await;
        } else if name != ProcessRun::INFO.name {
            return whole(async move { self.manager.open(&id, operation, Some(input)).await })
                .await;
        }
        // A guest ends a program whose caller has gone, so we stay as its caller.
        let ended = CancellationToken::new();
        let closed = stream::iter([Frame::Control(Control::CloseInput)]).chain(stream::pending());
        let frames = frame::read(input).scan((), |(), frame| ready(frame.ok())).chain(closed);
        let frames = frames.take_until(ended.clone().cancelled_owned());
        let input = wire::streamed(frames.map(|frame| Ok(frame.encode())));
        whole(async move {
            let ended = ended.drop_guard();
            let (head, output) = self.manager.open(&id, operation, Some(input)).await?.into_parts();
            let (sender, relayed) = wire::channel();
            tokio::spawn(async move {
                let mut output = output.into_data_stream();
                while let Some(chunk) = output.next().await {
                    sender.send(chunk).await.ok();
                }
                drop(ended);
            });
            Ok(Response::from_parts(head, relayed))
        })
        .await
    }

    async fn create(
        self,
        nonce: String,
        spec: SandboxSpec,
        key: Option<String>,
        archive: Option<Archive>,
    ) -> Result<Response<Body>> {
        let record = SandboxRecord {
            id: calls::id_for(&self.record.fingerprint, &nonce),
            idempotency_key: key.map(|key| self.prefix() + &key),
            ..self.manager.new_record(Role::Lasting, self.admit(spec)?)?
        };
        let made = match archive.is_some() || record.spec.imports() {
            true => self.manager.add_with_project(record, archive).await?,
            false => self.manager.add(record, Seed::Nothing).await?,
        };
        Ok(wire::json_response(&made.id))
    }

    fn admit(&self, mut spec: SandboxSpec) -> Result<SandboxSpec> {
        let (settings, name) = (self.manager.settings(), &self.record.name);
        calls::check_portable(&spec, "here")?;
        let is_ours = |it: &PolicyChoice| matches!(it, PolicyChoice::Named(name) if name.parse::<Profile>().is_err());
        let url = spec.repository.as_ref().and_then(|it| it.url.parse().ok());
        for (field, is_refused) in [
            ("upload", spec.upload.is_some()),
            ("policy", spec.policy.as_ref().is_some_and(is_ours)),
            ("repository", url.is_some_and(|url| outbound::is_on_loopback(&url))),
        ] {
            if is_refused {
                return Err(Error::invalid(
                    field,
                    "it names something on the other machine itself",
                ));
            }
        }
        let runtime = self.manager.runtime_asked_by(&spec);
        let is_usual = runtime == settings.sandbox.runtime
            && self.manager.would_have(&spec, Capability::Isolation)?;
        if !is_usual {
            self.offered("runtime", "runtimes", &settings.peers.runtimes, runtime)?;
        }
        let token = spec.repository.iter().flat_map(|it| &it.secret);
        for secret in spec.secrets.iter().chain(token) {
            self.offered("secrets", "secrets", &settings.peers.secrets, secret)?;
        }
        spec.agent.iter().try_for_each(|agent| self.require_agent(agent))?;
        for volume in &mut spec.volumes {
            volume.name = format!("peer.{name}.{}", volume.name);
        }
        spec.labels.insert(PEER_LABEL.into(), name.clone());
        Ok(spec)
    }

    fn offered(&self, field: &str, setting: &str, all: &[String], wanted: &str) -> Result<()> {
        all.iter().any(|it| it == wanted).then_some(()).ok_or_else(|| {
            let peer = &self.record.name;
            let cause = format!("the other machine does not offer {wanted} to {peer}; there, add it to peers.{setting}");
            Error { field: Some(field.into()), ..Error::new(Code::Forbidden, cause) }
        })
    }

    async fn manage(self, id: String, verb: Verb) -> Result<Response<Body>> {
        self.require(&id)?;
        let (manager, workspace) = (&self.manager, Workspace::Sandbox(id.clone()));
        let done = wire::json_response(&());
        match verb {
            Verb::Resume => manager.resume(&id).await.map(|_| done),
            Verb::Stop => manager.stop(&id).await.map(|_| done),
            Verb::Delete { force } => manager.delete(&id, force).await.map(|()| done),
            Verb::ForgetName(name) => manager.forget_name(&workspace, name).await.map(|()| done),
            Verb::Fork { mut fork, checkpoint } => {
                fork.labels.remove(PEER_LABEL);
                Ok(wire::json_response(&manager.fork_at(&id, fork, checkpoint).await?.id))
            }
            Verb::Checkpoints => Ok(wire::json_response(
                &manager.timeline(&workspace).await?.checkpoints(0, usize::MAX),
            )),
            Verb::Changes(selection) => {
                let mut timeline = manager.timeline(&workspace).await?;
                Ok(wire::json_response(&blocking(move || timeline.changes(&selection)).await?))
            }
            Verb::Patch { selection, for_git } => {
                let style = if for_git { PatchStyle::ForGit } else { PatchStyle::ForPeople };
                let mut timeline = manager.timeline(&workspace).await?;
                let patch = blocking(move || {
                    let mut patch = crate::BoundedPatch::default();
                    let written = timeline.write_patch(&selection, style, &mut patch)?;
                    patch.finish(written)
                });
                Ok(wire::response("text/x-diff", wire::full(patch.await?)))
            }
        }
    }

    async fn news(&self, mut after: u64, wait: bool) -> Result<News> {
        let (mut changes, end) = (self.manager.watch_log()?, Instant::now() + HOLD);
        let page = loop {
            let peer = Some(self.record.name.clone());
            let selection = Selection { after: Some(after), peer, ..Selection::default() };
            let (manager, query) =
                (self.manager.clone(), EventQuery { selection, text: None, limit: PAGE });
            let page = blocking(move || manager.events(&query)).await?;
            if !wait
                || !page.events.is_empty()
                || !matches!(timeout_at(end, changes.changed()).await, Ok(Ok(())))
            {
                break page;
            }
            after = page.next;
        };
        let peer = self.clone();
        blocking(move || peer.with_state(page, !wait)).await
    }

    /// Blocks. The state is read after the events, so it is never the older.
    fn with_state(
        &self,
        EventPage { mut events, next, is_last }: EventPage,
        all: bool,
    ) -> Result<News> {
        let (manager, store) = (&self.manager, self.manager.store());
        // A power cut must not give other events the numbers that the peer has passed.
        store.sync()?;
        let prefix = self.prefix();
        for event in &mut events {
            event.actor = event.actor.strip_prefix(&prefix).unwrap_or(&event.actor).to_owned();
        }
        let taken = jiff::Timestamp::now().as_microsecond().unsigned_abs();
        let own = store.tenancies(&self.record.name)?;
        let mut sandboxes =
            manager.list(&Labels::from([(PEER_LABEL.into(), self.record.name.clone())]))?;
        sandboxes.retain(|it| own.contains(&it.id));
        let conversations = store.conversations()?.into_iter().rev().map(|record| record.info);
        let conversations = conversations.filter(|it| own.contains(&it.sandbox)).collect();
        let may_differ =
            |detail: &Detail| matches!(detail, Detail::Approval { .. } | Detail::Sandbox { .. });
        let approvals = match all || events.iter().any(|event| may_differ(&event.detail)) {
            true => Some(
                manager
                    .approvals(None, false)?
                    .iter()
                    .filter(|it| own.contains(&it.sandbox))
                    .map(redacted)
                    .collect(),
            ),
            false => None,
        };
        Ok(News { events, next, is_last, taken, sandboxes, conversations, approvals })
    }

    fn is_revoked(&self) -> Result<bool> {
        let PeerRecord { name, fingerprint, .. } = &self.record;
        let all = self.manager.store().peers()?;
        Ok(!all.iter().any(|peer| peer.name == *name && peer.fingerprint == *fingerprint))
    }

    fn prefix(&self) -> String {
        format!("peer:{}/", self.record.name)
    }
}

/// Runs `work` to its end, also if the caller is dropped.
async fn whole<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(Error::failed)?
}
