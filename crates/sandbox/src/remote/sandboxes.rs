//! The lifecycle of sandboxes that a paired machine runs.

use std::path::PathBuf;

use belljar_protocol::{
    Code, Error, Result,
    draft::Fork,
    observe::TotalUsage,
    random_id,
    sandbox::{SandboxInfo, SandboxSpec},
    wire,
};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{
    Machine,
    calls::{self, Call, MANAGE, Verb},
    mirror::LIST_PATIENCE,
    tls::Identity,
};
use crate::{Manager, guard::policies, network};

impl Machine {
    pub(crate) async fn create(
        &self,
        spec: SandboxSpec,
        key: Option<String>,
    ) -> Result<SandboxInfo> {
        self.create_as(random_id(16), spec, key).await
    }

    /// The sandbox behind a server's unprefixed routes.
    pub(crate) async fn ensure_default(&self) -> Result<SandboxInfo> {
        let nonce = self.default_nonce()?;
        self.catch_up().await?;
        match self.describe(&self.id_for(&nonce)?) {
            Ok(info) => Ok(info),
            Err(_) => self.create_as(nonce, SandboxSpec::default(), None).await,
        }
    }

    /// A sandbox there keeps the guard that it was made with, so each guard has one of its own.
    /// Another machine must not foresee the id, as it could claim it first.
    fn default_nonce(&self) -> Result<String> {
        let mut spec = self.for_travel(SandboxSpec::default())?;
        // An edit of the file must not change the id under a running server.
        spec.policy = Some(policies::default_choice(self.manager.settings()));
        let purpose = wire::to_json(&(&self.record.fingerprint, spec));
        Ok(Identity::of(self.manager.home())?.derive(&purpose))
    }

    fn id_for(&self, nonce: &str) -> Result<String> {
        Ok(calls::id_for(&Identity::of(self.manager.home())?.fingerprint(), nonce))
    }

    async fn create_as(
        &self,
        nonce: String,
        spec: SandboxSpec,
        key: Option<String>,
    ) -> Result<SandboxInfo> {
        let manager = &self.manager;
        calls::check_portable(&spec, self.name())?;
        manager.admit_import(&spec)?;
        let (archive, upload) = (manager.pack(&spec).await?, spec.upload.clone());
        let (spec, id) = (Box::new(self.for_travel(spec)?), self.id_for(&nonce)?);
        manager.store().expect_far_sandbox(
            &id,
            self.name(),
            upload.as_deref().and_then(|it| it.to_str()),
        )?;

        let call = Call::Create { nonce, spec, key, uploads: archive.is_some() };
        let ask = async |input| self.read::<String>(self.send(MANAGE, &call, input).await?).await;
        let made = match archive {
            Some(archive) => archive.deliver(|bytes| ask(Some(bytes))).await,
            None => ask(None).await,
        };
        // If only the answer was lost, the sandbox appears with the next news.
        if made.as_ref().map_or_else(|error| error.code != Code::Failed, |made| *made != id) {
            manager.store().stop_expecting(&id)?;
        }
        let made = made?;
        self.catch_up().await.map_err(|error| self.lost(&error))?;
        self.follow();
        self.describe(&made)
    }

    /// With what this machine's settings say of a sandbox's guard. The rest is the other's to fill.
    fn for_travel(&self, spec: SandboxSpec) -> Result<SandboxSpec> {
        let settings = self.manager.settings();
        let defaults = &settings.sandbox;
        self.manager.disabled_by(&spec)?;
        let runtime = self.manager.runtime_asked_by(&spec);
        let policy = policies::chosen(spec.policy.as_ref(), settings);
        Ok(SandboxSpec {
            runtime: runtime.split_once('/').map(|(_, there)| there.into()),
            upload: None,
            policy: Some(policies::self_contained(self.manager.home(), &policy)?),
            network: network::mode(&spec, settings)?,
            unattended: spec.unattended.or(defaults.unattended.then_some(true)),
            image: spec.image.clone().or_else(|| defaults.image.clone()),
            limits: spec.limits.or(defaults.limits),
            disable: [&spec.disable[..], &defaults.disable].concat(),
            ..spec
        })
    }

    pub(crate) async fn resume(&self, id: &str) -> Result<SandboxInfo> {
        self.on::<()>(id, Verb::Resume).await?;
        self.describe(id)
    }

    pub(crate) async fn stop(&self, id: &str) -> Result<SandboxInfo> {
        self.on::<()>(id, Verb::Stop).await?;
        self.describe(id)
    }

    pub(crate) async fn delete(&self, id: &str, force: bool) -> Result<()> {
        self.on(id, Verb::Delete { force }).await
    }

    pub(crate) async fn fork(
        &self,
        id: &str,
        fork: Fork,
        checkpoint: Option<String>,
    ) -> Result<SandboxInfo> {
        self.describe(&self.on::<String>(id, Verb::Fork { fork, checkpoint }).await?)
    }

    /// The machine chose `id`, so it must not be taken for any sandbox but one of its own.
    fn describe(&self, id: &str) -> Result<SandboxInfo> {
        match self.manager.store().far_sandbox(id)? {
            Some((machine, info)) if machine == self.record => Ok(info),
            _ => Err(Error::not_found(format_args!(
                "the machine {} has no sandbox {id:?}",
                self.name()
            ))),
        }
    }
}

impl Manager {
    /// The id of a server's default sandbox, if that belongs on another machine. The machine is not
    /// asked, so a server starts without the link.
    pub fn far_default(&self, workspace: Option<PathBuf>) -> Result<Option<String>> {
        let spec = SandboxSpec { workspace, ..SandboxSpec::default() };
        let Some(machine) = self.machine_for(&spec)? else { return Ok(None) };
        calls::check_portable(&spec, machine.name())?;
        machine.id_for(&machine.default_nonce()?).map(Some)
    }

    /// [`usage`](Self::usage), of the sandboxes on those machines that answer.
    pub async fn far_usage(&self) -> Vec<(String, TotalUsage)> {
        let measure = async |machine: Machine| {
            let ask = async { machine.read(machine.send(MANAGE, &Call::Usage, None).await?).await };
            let answer = timeout(LIST_PATIENCE, ask).await.ok().and_then(Result::ok);
            let mut usage: Vec<(String, TotalUsage)> = answer.unwrap_or_default();
            usage.retain(|(id, _)| machine.describe(id).is_ok());
            usage
        };
        let mut machines = self.machines_in_use().unwrap_or_default();
        machines.retain(|machine| machine.link.failure().is_none());
        join_all(machines.into_iter().map(measure)).await.into_iter().flatten().collect()
    }

    /// What was last heard of a sandbox, if another machine runs it.
    pub(crate) fn far_info(&self, id: &str) -> Option<SandboxInfo> {
        let (machine, mut info) = self.store().far_sandbox(id).ok()??;
        let failure = self.0.links.to(&machine).failure();
        info.warnings
            .extend(failure.map(|error| format!("this is its last known state, as {error}")));
        Some(info)
    }
}
