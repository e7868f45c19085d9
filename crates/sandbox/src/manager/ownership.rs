//! Becoming, finding and displacing a sandbox's owner.
//!
//! Whoever holds the lock of a sandbox's folder owns it, and alone may start or remove it.

use std::{fs::File, path::Path, time::Duration};

use belljar_linux::Step;
use belljar_protocol::{Error, Result, wire::Body};
use belljar_store::{Role, SandboxRecord};
use hyper::client::conn::http2::SendRequest;
use jiff::Timestamp;
use tokio::{runtime::Handle, time::sleep};

use super::Manager;
use crate::{
    blocking, control, disk,
    native::{self, Launch, Storage},
    owner::{Lease, Owned, Tenure},
    project::Project,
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
        self.store().remove_sandbox(id)?;
        let folder = self.folder(id);
        disk::remove(&folder).step(|| format!("remove {}", folder.display())).map_err(Error::failed)
    }

    pub(crate) fn try_lock(&self, id: &str) -> Result<Option<File>> {
        let folder = self.folder(id);
        disk::try_lock(&folder).step(|| format!("lock {}", folder.display())).map_err(unavailable)
    }

    /// Returns the sandbox that has the id or idempotency key already, if one does.
    pub(super) fn add_and_start(&self, record: &SandboxRecord) -> Result<Option<SandboxRecord>> {
        if let Some(earlier) = self.store().earlier_sandbox(record)? {
            if !earlier.expired() {
                return Ok(Some(earlier));
            }
            self.erase_now(&earlier.id, &Handle::current().block_on(self.evict(&earlier.id))?)?;
        }
        self.0.budget.check_disk(self.home())?;
        // Locked before it is recorded, so that nobody takes it for abandoned.
        let lock = self
            .try_lock(&record.id)?
            .ok_or_else(|| Error::refused("the sandbox is being made"))?;
        if !self.store().add_sandbox(record)? {
            disk::remove(&self.folder(&record.id)).ok();
            return self.add_and_start(record);
        }
        let started =
            lock.try_clone().map_err(Error::unavailable).and_then(|lock| self.start(record, lock));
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
            Some(record) if record.role == Role::Lasting => self.start(&record, lock),
            // It was deleted before we had the lock, or its `run` is gone.
            _ => self
                .erase_now(id, &lock)
                .and(Err(Error::not_found(format_args!("there is no sandbox {id:?}")))),
        }
    }

    fn start(&self, record: &SandboxRecord, lock: File) -> Result<Lease> {
        let id = record.id.clone();
        let folder = self.folder(&id);
        let resolved = self.resolve(record)?;
        if self.settings().budget.memory.is_some() && !self.0.native.measures_memory() {
            return Err(Error::unavailable(
                "budget.memory cannot be enforced without a delegated cgroup; see `belljar doctor`",
            ));
        }
        self.0.budget.check_memory(|| {
            let owned: Vec<_> = self.all_owned().values().cloned().collect();
            owned.iter().filter_map(|owned| owned.cgroup.memory_in_use()).sum()
        })?;
        let listener =
            control::listen(&lock).step(|| "open the control socket").map_err(unavailable)?;
        let seat = match (record.role, &resolved.workspace) {
            (Role::Run, Some(workspace)) => {
                let seat = Project::of(self.home(), workspace).take_seat(workspace);
                Some(seat.step(|| "open the project's home").map_err(unavailable)?)
            }
            _ => None,
        };
        let own_storage =
            Storage { home: folder.join("home"), layer_stores: vec![folder.join("layers")] };
        let (process, stream) = self.0.native.start(&Launch {
            id: &id,
            folder: &folder,
            storage: seat.as_ref().map_or(&own_storage, |seat| &seat.storage),
            volumes: &self.home().volumes(),
            resolved: &resolved,
            settings: &self.settings().sandbox,
            protected: &self.0.protected,
            resumable: record.role == Role::Lasting,
        })?;
        let guest = match Handle::current().block_on(control::handshake(stream)) {
            Ok(guest) => guest,
            Err(error) => {
                Handle::current().block_on(process.end());
                return Err(Error::unavailable(format_args!(
                    "the sandbox ended as it started: {error}"
                )));
            }
        };

        let owned = Owned::new(guest, process.cgroup().clone());
        let lease = owned.lease().expect("nobody else knows of it yet");
        self.all_owned().insert(id.clone(), owned.clone());
        let lasting = record.role == Role::Lasting;
        let tenure = Tenure {
            lock,
            seat,
            listener,
            process,
            idle_timeout: resolved.idle_timeout.filter(|_| lasting),
            time_left: record
                .expires_at()
                .map(|end| Timestamp::now().duration_until(end).try_into().unwrap_or_default()),
        };
        let (manager, record) = (self.clone(), record.clone());
        tokio::spawn(owned.supervise(tenure, async move |lock| {
            manager.all_owned().remove(&id);
            if (!lasting || record.expired())
                && let Err(error) = manager.erase(&id, lock).await
            {
                tracing::warn!("sandbox {id}: {error}");
            }
        }));
        Ok(lease)
    }

    pub(super) fn discard_project(&self, workspace: &Path) -> Result<()> {
        let folder = Project::of(self.home(), workspace).folder;
        let step = || "discard the project's home and packages";
        let Some(_lock) = disk::try_lock(&folder).step(step).map_err(unavailable)? else {
            return Err(Error::refused(
                "another run is using this project's home and packages; end it first",
            ));
        };
        disk::remove(&folder).step(step).map_err(unavailable)
    }
}
