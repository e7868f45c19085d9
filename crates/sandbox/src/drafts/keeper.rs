//! The guests that read and write a project for its drafts, as the host opens no path in it.
//!
//! A keeper runs no command. It has the draft's policy, so what that hides is in no base. It stays
//! for a minute and watches the project, so that a further draft needs no scan.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use belljar_protocol::{
    Error, Result, Span, lock,
    sandbox::{Network, SandboxSpec},
};
use belljar_store::Role;

use super::Seed;
use crate::{Checkpoints, Manager, door::Visit};

const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

/// Those that this process has started, by id.
#[derive(Default)]
pub struct Keepers(Mutex<Vec<(String, SandboxSpec)>>);

pub struct Keeper {
    pub id: String,
    pub visit: Visit,
    pub checkpoints: Arc<Checkpoints>,
}

impl Manager {
    /// Stops the guests that making drafts has left running.
    pub async fn dismiss_keepers(&self) {
        let keepers = std::mem::take(&mut *self.keepers());
        for (id, _) in keepers {
            self.finish(&id).await;
        }
    }

    /// Blocks.
    pub(super) fn keeper_for(&self, draft: &SandboxSpec) -> Result<Keeper> {
        let (wanted, mut keepers) = (spec_for(draft), self.keepers());
        keepers.retain(|(id, _)| self.runs(id));
        let mut alike = keepers.iter().filter(|(_, spec)| *spec == wanted);
        if let Some(keeper) = alike.find_map(|(id, _)| self.visit_keeper(id)) {
            return Ok(keeper);
        }
        let keeper = self.start_keeper(draft)?;
        keepers.push((keeper.id.clone(), wanted));
        Ok(keeper)
    }

    /// Blocks.
    pub(super) fn start_keeper(&self, draft: &SandboxSpec) -> Result<Keeper> {
        let record = self.new_record(Role::Keeper, spec_for(draft))?;
        self.add_and_start(&record, &Seed::Nothing)?;
        self.visit_keeper(&record.id).ok_or_else(|| {
            Error::unavailable("the guest that reads the project ended as it started")
        })
    }

    fn visit_keeper(&self, id: &str) -> Option<Keeper> {
        let lease = self.owned(id)?.lease()?;
        let checkpoints = lease.checkpoints.clone()?;
        Some(Keeper { id: id.into(), visit: self.visit(lease), checkpoints })
    }

    fn keepers(&self) -> MutexGuard<'_, Vec<(String, SandboxSpec)>> {
        lock(&self.0.keepers.0)
    }
}

fn spec_for(draft: &SandboxSpec) -> SandboxSpec {
    SandboxSpec {
        workspace: draft.workspace.clone(),
        runtime: draft.runtime.clone(),
        // It runs no program, so it needs none.
        image: Some(String::new()),
        policy: draft.policy.clone(),
        exclude: draft.exclude.clone(),
        network: Some(Network::None),
        unattended: Some(true),
        idle_timeout: Some(Span(IDLE_TIMEOUT)),
        ..SandboxSpec::default()
    }
}
