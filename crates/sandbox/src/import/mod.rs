//! Gets a project into a workspace that is not mounted: as a copy of a host folder, or as a clone.
//! Either arrives as an archive through the door, so no runtime has code for it.

mod courier;
mod pack;

use std::path::Path;

use belljar_protocol::{
    Error, Result,
    draft::Unpack,
    runtime::Capability,
    sandbox::{SandboxInfo, SandboxSpec},
    tracker::Settle,
    wire::{self, Body},
};
use belljar_store::SandboxRecord;
use futures_util::future::{BoxFuture, try_join};

pub use self::courier::Courier;
use crate::{Manager, drafts::Seed, guard::policies, lifecycle_hooks, resolve::Resolved};

/// In the folder of a sandbox whose project has not arrived. It runs no hook, and is writable.
pub const AWAITED: &str = "awaits-project";

/// A tar archive, and what produces it. An error of that is the reason why the archive was cut.
pub struct Archive {
    pub bytes: Body,
    pub source: BoxFuture<'static, Result<()>>,
}

impl Archive {
    /// Awaits `taking`, which reads the bytes.
    pub async fn deliver<T, F>(self, taking: impl FnOnce(Body) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        // The source is first, so that its error is preferred.
        try_join(self.source, taking(self.bytes)).await.map(|((), taken)| taken)
    }
}

impl Manager {
    /// For a command whose `workspace` is implied. It gives way to `upload` or `repository`, and is
    /// itself uploaded where the runtime cannot mount it.
    pub fn bring_project(&self, mut spec: SandboxSpec) -> Result<SandboxSpec> {
        if !spec.imports() && !self.would_have(&spec, Capability::Project)? {
            let plain = spec.workspace.as_deref().map(Path::canonicalize).transpose();
            spec.upload = plain.map_err(|error| Error::invalid("workspace", error))?;
        }
        if spec.imports() {
            (spec.workspace, spec.draft) = (None, false);
        }
        Ok(spec)
    }

    pub(crate) fn awaits_project(&self, id: &str) -> bool {
        self.folder(id).join(AWAITED).exists()
    }

    /// Checks what [`add_with_project`](Self::add_with_project) will need.
    pub(crate) fn admit_import(&self, spec: &SandboxSpec) -> Result<()> {
        let given = [spec.workspace.is_some(), spec.upload.is_some(), spec.repository.is_some()];
        if given.into_iter().filter(|given| *given).count() > 1 {
            let field = if spec.upload.is_some() { "upload" } else { "repository" };
            let cause = "give only one of `workspace`, `upload` and `repository`";
            return Err(Error::invalid(field, cause));
        }
        spec.upload.iter().try_for_each(|folder| self.0.protected.admit_upload(folder))?;
        spec.repository.iter().try_for_each(courier::admit)
    }

    /// Makes a sandbox with `given`, or else with what its spec names. If the project does not
    /// arrive whole, nothing of the sandbox stays.
    pub(crate) async fn add_with_project(
        &self,
        record: SandboxRecord,
        given: Option<Archive>,
    ) -> Result<SandboxInfo> {
        let (id, spec) = (record.id.clone(), record.spec.clone());
        let archive = match given {
            None => self.pack(&spec).await?,
            given => given,
        };
        let info = self.add(record, Seed::Awaited).await?;
        // An idempotency key may have led to an earlier one.
        if info.id == id
            && let Err(error) = self.fill(&id, &spec, archive).await
        {
            self.delete(&id, true).await.ok();
            return Err(error);
        }
        Ok(info)
    }

    async fn fill(&self, id: &str, spec: &SandboxSpec, archive: Option<Archive>) -> Result<()> {
        match archive {
            Some(archive) => self.unpack(id, archive).await?,
            None => self.clone_into(id, spec).await?,
        }
        // The checkpoint `start` now holds the project. If it cannot be taken, the first step asks.
        self.call(id, Settle::default()).await.ok();
        std::fs::remove_file(self.folder(id).join(AWAITED)).map_err(Error::failed)?;
        let resolved = Resolved::new(spec, self.settings(), &self.0.protected)?;
        if policies::load(self.home(), &resolved.policy)?.is_read_only()
            || lifecycle_hooks::are_in(&resolved.env)
        {
            self.finish(id).await;
            self.resume(id).await?;
        }
        Ok(())
    }

    async fn unpack(&self, id: &str, archive: Archive) -> Result<()> {
        let unpack = async |bytes| {
            let answer = self.open(id, Unpack {}, Some(bytes)).await?;
            wire::read_json::<serde::de::IgnoredAny>(answer.into_body()).await.map(drop)
        };
        archive.deliver(unpack).await
    }
}
