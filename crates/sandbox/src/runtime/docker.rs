//! A container of Docker or Podman for each sandbox.
//!
//! What a native sandbox keeps in the state folder is here in the engine's volumes, so the engine
//! need see none of our files but those that the user mounts.

mod claim;
mod diagnosis;
mod furnish;
mod injection;
mod plan;
mod start;

use std::{
    collections::HashMap,
    future,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use belljar_docker::{Container, Engine, Flavor, parse_host};
use belljar_protocol::{
    Error, Result, lock,
    runtime::{Capability, RuntimeKind},
    sandbox::Limits,
};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use tokio::runtime::Handle;

use self::claim::{Claims, Placement};
use super::{Driver, Launch, Running, Started, native::InForce};
use crate::{Finding, GuestExecutable, Home, resolve::Protected};

/// How long a guest without an owner may take to save its state.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DockerSettings {
    pub socket: Option<String>,
    /// For sandboxes that name none.
    pub image: Option<String>,
    pub oci_runtime: Option<String>,
    pub read_only: bool,
    pub exec_gate: bool,
}

impl Default for DockerSettings {
    fn default() -> Self {
        Self { socket: None, image: None, oci_runtime: None, read_only: false, exec_gate: true }
    }
}

pub struct Docker {
    name: String,
    /// Whose socket to look for, if the settings name none.
    flavor: Flavor,
    settings: DockerSettings,
    guest: &'static GuestExecutable,
    home: Home,
    /// By socket. A sandbox stays with its engine when the user's context changes.
    engines: Mutex<HashMap<PathBuf, Arc<Engine>>>,
}

impl Docker {
    pub fn new(
        name: &str,
        flavor: Flavor,
        settings: DockerSettings,
        guest: &'static GuestExecutable,
        home: &Home,
    ) -> Self {
        Self {
            name: name.into(),
            flavor,
            settings,
            guest,
            home: home.clone(),
            engines: <_>::default(),
        }
    }

    /// Where a new sandbox goes.
    fn socket(&self) -> Result<PathBuf> {
        self.settings.socket.as_deref().map_or_else(|| self.flavor.socket(), parse_host)
    }

    async fn engine(&self, socket: &Path) -> Result<Arc<Engine>> {
        if let Some(engine) = lock(&self.engines).get(socket) {
            return Ok(engine.clone());
        }
        let engine = Arc::new(Engine::connect(socket).await?);
        lock(&self.engines).insert(socket.into(), engine.clone());
        Ok(engine)
    }

    fn with_remedy(&self, error: &Error) -> Error {
        Error::unavailable(format_args!("{error}. Remedy: {}", self.flavor.remedy()))
    }

    async fn remove(&self, id: &str, placement: &Placement) -> Result<()> {
        let (engine, claims) = (self.engine(&placement.socket).await?, Claims::new(&self.home)?);
        let claim = claims.of_sandbox(id)?;
        // The guest of a killed owner has yet to check the project's git settings.
        engine.container(&claim.name).outwait(ORPHAN_GRACE).await?;
        for item in claim.find(&engine).await? {
            engine.remove(&item).await?;
        }
        Ok(())
    }

    async fn sweep(
        &self,
        exists: &dyn Fn(&str) -> Result<bool>,
        dry_run: bool,
    ) -> Result<Vec<String>> {
        let mut swept = Vec::new();
        for socket in claim::used_sockets(&self.home).filter(|socket| socket.exists()) {
            let orphans = async {
                let engine = self.engine(&socket).await?;
                Result::<_>::Ok((Claims::new(&self.home)?.orphans(&engine, exists).await?, engine))
            };
            let Ok((orphans, engine)) =
                orphans.await.inspect_err(|error| tracing::warn!("{error}"))
            else {
                continue;
            };
            for item in orphans {
                match if dry_run { Ok(()) } else { engine.remove(&item).await } {
                    Ok(()) => swept.push(format!("{item} (orphaned)")),
                    Err(error) => tracing::warn!("{error}"),
                }
            }
        }
        Ok(swept)
    }
}

impl Driver for Docker {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Docker
    }

    fn has(&self, capability: Capability) -> bool {
        self.kind().has(capability)
            && (capability != Capability::ExecGate || self.settings.exec_gate)
    }

    fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        Handle::current().block_on(self.start_container(launch))
    }

    fn limits(&self, asked: Limits) -> Limits {
        InForce::new(asked).into()
    }

    fn warnings(&self) -> Vec<String> {
        let ungated = (!self.settings.exec_gate).then(|| super::contained::UNGATED.into());
        let engines = lock(&self.engines);
        engines.values().filter_map(|it| diagnosis::shortfall(&it.facts)).chain(ungated).collect()
    }

    /// An engine that is down does not keep a sandbox from being deleted: `collect` follows.
    fn discard(&self, id: &str, folder: &Path) -> Result<()> {
        if let Some(placement) = Placement::read(folder)?
            && let Err(error) = Handle::current().block_on(self.remove(id, &placement))
        {
            tracing::warn!("{error}; `belljar gc` will remove what is left of sandbox {id}");
        }
        Ok(())
    }

    fn collect(
        &self,
        _home: &Home,
        exists: &dyn Fn(&str) -> Result<bool>,
        dry_run: bool,
    ) -> Result<Vec<String>> {
        Handle::current().block_on(self.sweep(exists, dry_run))
    }

    fn examine(&self, _home: &Home, _protected: &Protected) -> Vec<Finding> {
        Handle::current().block_on(self.findings())
    }
}

impl Running for Container {
    /// The engine closes the stream when the guest ends, and the owner notices that.
    fn exited(&self) -> BoxFuture<'_, ()> {
        Box::pin(future::pending())
    }

    fn end(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if let Err(error) = self.kill().await {
                tracing::warn!("{error}");
            }
        })
    }
}
