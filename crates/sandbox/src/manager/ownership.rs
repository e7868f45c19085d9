//! Becoming, finding and displacing a sandbox's owner.
//!
//! Whoever holds the lock of a sandbox's folder owns it, and alone may start or remove it.

use std::{fs::File, path::Path, time::Duration};

use belljar_linux::Step;
use belljar_protocol::{Error, Result, wire::Body};
use belljar_store::{Role, SandboxRecord};
use hyper::client::conn::http2::SendRequest;
use tokio::{runtime::Handle, time::sleep};

use super::Manager;
use crate::{
    blocking, control, disk, drafts::Seed, owner::Lease, project::Project, runtime::native,
    unavailable,
};

/// A lock without a listening owner is held for moments, by a process that starts, reaps or removes
/// the sandbox. The kernel cannot wait for "unlocked or listening", so this is retried.
const RETRY: Duration = Duration::from_millis(2);

pub enum Reached {
    Here(Lease),
    ThroughOwner(SendRequest<Body>),
}

impl Manager {
    /// A way into the sandbox, which this process starts if nobody runs it.
    pub(super) async fn reach(&self, id: &str) -> Result<Reached> {
        loop {
            if let Some(lease) = self.owned(id).and_then(|owned| owned.lease()) {
                return Ok(Reached::Here(lease));
            }
            self.record(id)?;
            if let Some(lock) = self.try_lock(id)? {
                let (manager, id) = (self.clone(), id.to_owned());
                return blocking(move || manager.restart(&id, lock)).await.map(Reached::Here);
            }
            match control::connect(&self.folder(id)).await {
                Ok(owner) => return Ok(Reached::ThroughOwner(owner)),
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    /// Stops the sandbox, whoever runs it, and returns its lock.
    pub(crate) async fn evict(&self, id: &str) -> Result<File> {
        let mut asked = false;
        loop {
            if let Some(lock) = self.try_lock(id)? {
                let folder = self.folder(id);
                return blocking(move || native::reap(&folder).map(|()| lock)).await;
            }
            if asked {
                sleep(RETRY).await;
            }
            control::stop(&self.folder(id)).await;
            asked = true;
        }
    }

    pub(crate) async fn erase(&self, id: &str, lock: File) -> Result<()> {
        let (manager, id) = (self.clone(), id.to_owned());
        blocking(move || manager.erase_now(&id, &lock)).await
    }

    pub(crate) fn erase_now(&self, id: &str, _lock: &File) -> Result<()> {
        if let Some(record) = self.store().sandbox(id)? {
            // One that has left the settings must not keep its sandboxes from being deleted.
            if let Ok(driver) = self.driver(&record.spec) {
                driver.discard(id, &self.folder(id))?;
            }
            self.store().remove_sandbox(id)?;
            self.record_change(&record, "deleted");
            // A project's checkpoints outlast the sandbox, and `gc` sees to their pins.
            if record.spec.mounted().is_none() {
                self.store().unpin_effects(id)?;
            }
        }
        let folder = self.folder(id);
        disk::remove(&folder).step(|| format!("remove {}", folder.display())).map_err(Error::failed)
    }

    pub(crate) fn try_lock(&self, id: &str) -> Result<Option<File>> {
        let folder = self.folder(id);
        disk::try_lock(&folder).step(|| format!("lock {}", folder.display())).map_err(unavailable)
    }

    /// Returns the sandbox that has the id or idempotency key already, if one does.
    pub(crate) fn add_and_start(
        &self,
        record: &SandboxRecord,
        seed: &Seed,
    ) -> Result<Option<SandboxRecord>> {
        if let Some(earlier) = self.store().earlier_sandbox(record)? {
            if !earlier.expired() {
                return Ok(Some(earlier));
            }
            self.erase_now(&earlier.id, &Handle::current().block_on(self.evict(&earlier.id))?)?;
        }
        self.room_for_sandbox(record)?;
        self.0.budget.check_disk(self.home())?;
        // Locked before it is recorded, so that nobody takes it for abandoned.
        let lock = self
            .try_lock(&record.id)?
            .ok_or_else(|| Error::refused("the sandbox is being made"))?;
        self.furnish(record, seed).inspect_err(|_| drop(disk::remove(&self.folder(&record.id))))?;
        if let Some(peer) = record.spec.labels.get(crate::PEER_LABEL) {
            self.store().add_tenancy(&record.id, peer)?;
        }
        if !self.store().add_sandbox(record)? {
            disk::remove(&self.folder(&record.id)).ok();
            return self.add_and_start(record, seed);
        }
        self.record_change(record, "created");
        let started = lock
            .try_clone()
            .map_err(Error::unavailable)
            .and_then(|lock| self.start(record, lock, true));
        if let Err(error) = started {
            self.erase_now(&record.id, &lock)?;
            return Err(error);
        }
        if record.spec.lifetime.is_some() {
            self.0.new_deadline.notify_one();
        }
        Ok(None)
    }

    fn restart(&self, id: &str, lock: File) -> Result<Lease> {
        native::reap(&self.folder(id))?;
        match self.store().sandbox(id)? {
            Some(record) if record.role == Role::Lasting && !self.awaits_project(id) => {
                self.start(&record, lock, false)
            }
            // It was deleted before we had the lock, or its `run` or its creator is gone.
            _ => self.erase_now(id, &lock).and(Err(Error::no_sandbox(id))),
        }
    }

    pub(super) fn discard_project(&self, workspace: &Path, image: Option<&str>) -> Result<()> {
        let folder = Project::of(self.home(), workspace, image).folder;
        let step = || "discard the project's home and packages";
        let Some(_lock) = disk::try_lock(&folder).step(step).map_err(unavailable)? else {
            return Err(Error::refused(
                "another run is using this project's home and packages; end it first",
            ));
        };
        disk::remove(&folder).step(step).map_err(unavailable)
    }
}
