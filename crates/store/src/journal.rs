//! SQLite's write-ahead log. A commit only writes to it; syncing and emptying it happen here.

use std::{fs::File, path::PathBuf};

use belljar_protocol::{Error, Result};
use rusqlite::Connection;

use crate::Store;

/// Past this size, writers are made to wait so that the journal can start over.
const OVERGROWN: u64 = 32 << 20;

impl Store {
    /// Waits until the disk has all that was committed. SQLite holds no lock on this file, so
    /// closing it releases none.
    pub fn sync(&self) -> Result<()> {
        File::open(self.journal())
            .and_then(|journal| journal.sync_data())
            .map_err(|error| Error::unavailable(format_args!("cannot sync it: {error}")))
    }

    pub fn journal_size(&self) -> u64 {
        self.journal().metadata().map_or(0, |journal| journal.len())
    }

    /// Copies the journal into the database while writers go on, and starts it over if no
    /// writer came in between.
    pub fn checkpoint(&self) -> Result<()> {
        let overgrown = self.journal_size() > OVERGROWN;
        self.aside(|db| {
            let copied = checkpoint(db, "PASSIVE")?
                && (checkpoint(db, "PASSIVE")? | (overgrown && checkpoint(db, "RESTART")?));
            if copied {
                // The commit that starts a journal over syncs its header. Better this one than
                // an event's.
                db.execute(
                    "INSERT INTO cursors VALUES ('checkpoints', 1)
                     ON CONFLICT DO UPDATE SET seq = seq + 1",
                    [],
                )?;
            }
            Ok(())
        })
    }

    fn journal(&self) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push("-wal");
        path.into()
    }
}

/// Whether all that the journal held at the start was copied.
fn checkpoint(db: &Connection, mode: &str) -> rusqlite::Result<bool> {
    db.query_one(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| {
        Ok(!row.get::<_, bool>(0)? && row.get::<_, i64>(1)? == row.get::<_, i64>(2)?)
    })
}
