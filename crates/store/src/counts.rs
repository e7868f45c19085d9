//! How many there are of the things whose number has a limit.

use belljar_protocol::Result;

use crate::Store;

#[derive(Debug, Clone, Copy)]
pub enum Counted {
    Sandboxes,
    Conversations,
    Secrets,
    Automations,
    Machines,
    /// With those that are invited.
    Peers,
}

impl Store {
    pub fn count(&self, counted: Counted) -> Result<usize> {
        let select = match counted {
            Counted::Sandboxes => "SELECT count(*) FROM sandboxes",
            Counted::Conversations => "SELECT count(*) FROM conversations",
            Counted::Secrets => "SELECT count(*) FROM secrets",
            Counted::Automations => "SELECT count(*) FROM automations",
            Counted::Machines => "SELECT count(*) FROM machines",
            Counted::Peers => {
                "SELECT count(*) FROM (SELECT name FROM peers UNION
                 SELECT name FROM invitations WHERE expires_at > unixepoch() * 1000)"
            }
        };
        self.with(|db| db.prepare_cached(select)?.query_one([], |row| row.get(0)))
    }
}
