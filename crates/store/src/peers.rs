//! The machines that may run sandboxes on this one, their invitations, and what each has made.

use std::collections::HashSet;

use belljar_protocol::{Code, Error, Result};
use jiff::Timestamp;
use rusqlite::{OptionalExtension, TransactionBehavior};
use serde::Serialize;

use crate::{Store, time_column};

#[derive(Debug, Clone, Serialize)]
pub struct PeerRecord {
    pub name: String,
    /// Of its certificate.
    pub fingerprint: String,
    pub paired_at: Timestamp,
}

impl Store {
    /// Replaces any earlier invitation for that name.
    pub fn add_invitation(&self, name: &str, hash: &str, expires_at: Timestamp) -> Result<()> {
        let values = (name, hash, expires_at.as_millisecond());
        self.with(|db| db.execute("INSERT OR REPLACE INTO invitations VALUES (?, ?, ?)", values))
            .map(drop)
    }

    /// Uses an invitation up, and returns the name that it gives to `fingerprint`.
    pub fn redeem_invitation(&self, hash: &str, fingerprint: &str) -> Result<String> {
        let now = Timestamp::now().as_millisecond();
        self.with(|db| {
            let step = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let take = "DELETE FROM invitations WHERE hash = ? AND expires_at > ? RETURNING name";
            let name = step.query_one(take, (hash, now), |row| row.get::<_, String>(0));
            let Some(name) = name.optional()? else {
                let cause = "the invitation was used already, has expired, or was withdrawn";
                return Ok(Err(Error::new(Code::Forbidden, cause)));
            };
            let add = "INSERT OR IGNORE INTO peers VALUES (?, ?, ?)";
            if step.execute(add, (&name, fingerprint, now))? == 0 {
                let cause = "this machine is paired with it already; revoke that there first";
                return Ok(Err(Error::new(Code::Conflict, cause)));
            }
            step.commit().map(|()| Ok(name))
        })?
    }

    /// Ordered by name.
    pub fn peers(&self) -> Result<Vec<PeerRecord>> {
        self.with(|db| {
            db.prepare_cached("SELECT * FROM peers ORDER BY name")?
                .query_map([], |row| {
                    Ok(PeerRecord {
                        name: row.get("name")?,
                        fingerprint: row.get("fingerprint")?,
                        paired_at: time_column(row, "paired_at")?,
                    })
                })?
                .collect()
        })
    }

    /// Returns whether there was a peer or an invitation of that name.
    pub fn remove_peer(&self, name: &str) -> Result<bool> {
        self.with(|db| {
            let invited = db.execute("DELETE FROM invitations WHERE name = ?", [name])?;
            Ok(invited + db.execute("DELETE FROM peers WHERE name = ?", [name])? > 0)
        })
    }

    pub fn add_tenancy(&self, sandbox: &str, peer: &str) -> Result<()> {
        self.with(|db| db.execute("INSERT OR IGNORE INTO tenancies VALUES (?, ?)", [sandbox, peer]))
            .map(drop)
    }

    pub fn is_tenant(&self, sandbox: &str, peer: &str) -> Result<bool> {
        self.with(|db| {
            db.prepare_cached("SELECT 1 FROM tenancies WHERE sandbox = ? AND peer = ?")?
                .exists([sandbox, peer])
        })
    }

    /// The ids of all that it has made, deleted ones too.
    pub fn tenancies(&self, peer: &str) -> Result<HashSet<String>> {
        self.with(|db| {
            db.prepare_cached("SELECT sandbox FROM tenancies WHERE peer = ?")?
                .query_map([peer], |row| row.get(0))?
                .collect()
        })
    }
}
