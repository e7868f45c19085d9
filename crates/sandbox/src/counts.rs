//! Limits on the number of things that stay until someone deletes them.

use belljar_protocol::{Error, Result};
use belljar_store::{Counted, Role, SandboxRecord};

use crate::{Manager, disk};

/// Of each kind that has no limit of its own.
const USUAL: usize = 1000;
const MAX_VOLUMES: usize = 10_000;

/// Refuses one more of `what`, if there are `present` already.
pub fn room_among(present: usize, what: &str) -> Result<()> {
    within(present + 1, USUAL, what, "delete one first")
}

fn within(wanted: usize, limit: usize, what: &str, remedy: &str) -> Result<()> {
    if wanted <= limit {
        return Ok(());
    }
    Err(Error::refused(format_args!("the limit on {what} is {limit}; {remedy}")))
}

impl Manager {
    /// Refuses one more, if the limit is reached.
    pub fn room_for(&self, counted: Counted) -> Result<()> {
        let (present, budget) = (self.store().count(counted)?, &self.settings().budget);
        let adjustable = |limit, what| match limit {
            0 => Ok(()),
            _ => within(present + 1, limit, what, &format!("delete one, or raise budget.{what}")),
        };
        match counted {
            Counted::Sandboxes => adjustable(budget.sandboxes, "sandboxes"),
            Counted::Conversations => adjustable(budget.conversations, "conversations"),
            Counted::Secrets => room_among(present, "secrets"),
            Counted::Automations => room_among(present, "automations"),
            Counted::Machines => room_among(present, "paired machines"),
            Counted::Peers => room_among(present, "peers and invitations"),
        }
    }

    /// One that ends with its process always has room: deleting a draft can need such a one.
    pub(crate) fn room_for_sandbox(&self, record: &SandboxRecord) -> Result<()> {
        if record.role == Role::Lasting {
            self.room_for(Counted::Sandboxes)?;
        }
        let folder = self.home().volumes();
        match record.spec.volumes.iter().filter(|it| !folder.join(&it.name).exists()).count() {
            0 => Ok(()),
            new => {
                let wanted = disk::children(&folder).count() + new;
                within(wanted, MAX_VOLUMES, "volumes", "`belljar gc --volumes` removes unused ones")
            }
        }
    }
}
