//! Sandboxes that begin with files: drafts, forks, and those made from a template. See
//! `docs/drafts.md`.

mod base;
mod copy;
mod fork;
mod keeper;
mod progress;
mod templates;

use std::{
    fs,
    path::{Path, PathBuf},
};

use belljar_protocol::{
    Code, Error, Result,
    draft::{Applied, Apply},
    sandbox::{SandboxInfo, SandboxSpec},
    tracker::Settle,
};
use belljar_store::{Role, SandboxRecord};

pub use self::{base::remove as remove_base, fork::Seed, keeper::Keepers, progress::DraftProgress};
use crate::{
    Manager, blocking,
    checkpoints::{Unapplied, literal_pattern},
    home::resolve_existing,
};

/// In a draft's folder: a link to its base.
const BASE: &str = "base";
/// In a draft's folder: the project's cache folders, as JSON.
const CACHES: &str = "caches";
/// The workspace's subfolder in a draft's layer store.
pub const LAYER: &str = "workspace";

/// What the draft in `folder` shows under its own changes.
pub fn lower(folder: &Path) -> PathBuf {
    resolve_existing(&folder.join(BASE)).join(base::FILES)
}

impl Manager {
    /// Makes a draft, with a copy of the home and packages that runs in its project share.
    pub async fn create_draft_for_run(
        &self,
        spec: SandboxSpec,
        fresh: bool,
    ) -> Result<SandboxInfo> {
        let record = self.new_record(Role::Lasting, SandboxSpec { draft: true, ..spec })?;
        let seed = if fresh { Seed::Nothing } else { Seed::ProjectHome };
        self.add(record, seed).await
    }

    /// What a draft has now that its project lacks, at or below `paths`.
    pub async fn unapplied(&self, id: &str, paths: Vec<String>) -> Result<Unapplied> {
        let draft = self.draft_record(id)?;
        // Also if it has stopped: an owner that was killed leaves changes that no checkpoint holds.
        self.call(id, Settle::default()).await?;
        let manager = self.clone();
        blocking(move || manager.read_unapplied(&draft, &paths)).await
    }

    /// Brings a draft's changes to its project.
    pub async fn apply(&self, id: &str, apply: Apply) -> Result<Applied> {
        let (draft, dry_run) = (self.draft_record(id)?, apply.dry_run);
        let unapplied = self.unapplied(id, apply.paths.clone()).await?;
        if unapplied.is_empty() {
            return Ok(Applied::default());
        }
        // One of its own, whose end is the git guard's last word.
        let (manager, spec) = (self.clone(), draft.spec.clone());
        let keeper = blocking(move || manager.start_keeper(&spec)).await?;
        let applied = keeper.checkpoints.apply(&keeper.visit, (id, unapplied), apply).await;
        let notices = self.finish(&keeper.id).await.notices;
        if applied.is_ok() && !dry_run {
            self.record_change(&draft, "applied");
        }
        Ok(Applied { notices, ..applied? })
    }

    /// [`evict`](Self::evict), unless the draft has changes that its project lacks.
    pub(crate) async fn evict_if_applied(&self, record: SandboxRecord) -> Result<fs::File> {
        let id = &record.id.clone();
        let check = |unapplied: Result<Unapplied>| {
            let reason = match unapplied {
                Ok(unapplied) if unapplied.is_empty() => return Ok(()),
                Ok(_) => {
                    "has changes that are not applied; apply them, or delete it by force".into()
                }
                Err(error) if error.code == Code::NotFound => return Err(error),
                Err(error) => {
                    format!("may have changes that are not applied ({error}); force deletes it")
                }
            };
            Err(Error::new(Code::Conflict, format_args!("draft {id} {reason}")))
        };
        check(self.unapplied(id, Vec::new()).await)?;
        let (lock, manager) = (self.evict(id).await?, self.clone());
        // Its processes could write until just now.
        check(blocking(move || manager.read_unapplied(&record, &[])).await)?;
        Ok(lock)
    }

    /// Checks what [`furnish`](Self::furnish) will need.
    pub(crate) fn admit_draft(&self, spec: &SandboxSpec) -> Result<()> {
        if !spec.draft {
            Ok(())
        } else if spec.workspace.is_none() {
            Err(Error::invalid("draft", "it needs a `workspace` to be a draft of"))
        } else if spec.lifetime.is_some() {
            Err(Error::invalid("lifetime", "a draft has none, as its end would lose its changes"))
        } else if !self.settings().checkpoints.enabled {
            Err(Error::refused("drafts need checkpoints, which are off (checkpoints.enabled)"))
        } else {
            Ok(())
        }
    }

    /// The project's cache folders, which a draft has its own of and never applies.
    fn caches(&self, record: &SandboxRecord) -> Vec<String> {
        let text = record.spec.draft.then(|| fs::read(self.folder(&record.id).join(CACHES)).ok());
        text.flatten().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
    }

    /// In the syntax of `.gitignore`.
    pub(crate) fn cache_patterns(&self, record: &SandboxRecord) -> Vec<String> {
        self.caches(record).iter().map(|path| format!("/{}/", literal_pattern(path))).collect()
    }

    pub(crate) fn cache_warning(&self, record: &SandboxRecord) -> Option<String> {
        const NAMED: usize = 5;
        let mut caches = self.caches(record);
        caches.sort_by_key(|path| (path.matches('/').count(), path.clone()));
        let more = if caches.len() > NAMED { ", …" } else { "" };
        caches.truncate(NAMED);
        let names = caches.join(", ").replace(char::is_control, "?");
        (!caches.is_empty())
            .then(|| format!("the draft starts without the project's cache folders: {names}{more}"))
    }

    fn draft_record(&self, id: &str) -> Result<SandboxRecord> {
        Some(self.record(id)?)
            .filter(|record| record.spec.draft)
            .ok_or_else(|| Error::refused(format_args!("sandbox {id} is not a draft")))
    }
}
