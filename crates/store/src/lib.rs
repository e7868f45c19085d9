//! Belljar's state, in one SQLite database that several processes use at once.

mod approvals;
mod events;
mod keys;
mod sandboxes;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use belljar_protocol::{Error, Result};
pub use events::{Header, Link, NewEvent};
use jiff::Timestamp;
pub use keys::Key;
use rusqlite::{Connection, Row, TransactionBehavior, config::DbConfig, types::Type};
pub use sandboxes::{Role, SandboxRecord};
use serde::de::DeserializeOwned;

/// The format's version is the number of these that were applied.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

pub struct Store {
    connection: Mutex<Connection>,
    path: PathBuf,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format_args!("cannot open {}: {cause}", path.display()))
        };
        let mut connection = connect(path).map_err(|error| failed(&error))?;
        match migrate(&mut connection).map_err(|error| failed(&error))? {
            version if version > MIGRATIONS.len() => Err(failed(&format_args!(
                "a newer Belljar wrote it (format {version}; this one reads up to {})",
                MIGRATIONS.len()
            ))),
            _ => Ok(Self { connection: Mutex::new(connection), path: path.into() }),
        }
    }

    /// Waits until the disk has all that was committed.
    pub fn sync(&self) -> Result<()> {
        let mut journal = self.path.clone().into_os_string();
        journal.push("-wal");
        File::open(journal)
            .and_then(|journal| journal.sync_data())
            .map_err(|error| Error::unavailable(format_args!("cannot sync the log: {error}")))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut connection)
            .map_err(|error| Error::unavailable(format_args!("the state database failed: {error}")))
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;")?;
    // A checkpoint syncs the disk, which would take longer than all of a short command.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

/// Returns the version that the database had.
fn migrate(connection: &mut Connection) -> rusqlite::Result<usize> {
    let version = |connection: &Connection| {
        connection
            .pragma_query_value(None, "user_version", |row| row.get::<_, u16>(0).map(usize::from))
    };
    let found = version(connection)?;
    if found < MIGRATIONS.len() {
        // Another process may be doing the same, so the version is read again under the lock.
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (index, migration) in MIGRATIONS.iter().enumerate().skip(version(&transaction)?) {
            transaction
                .execute_batch(&format!("{migration} PRAGMA user_version = {};", index + 1))?;
        }
        transaction.commit()?;
    }
    // SQLite refuses this at once, without waiting, if another process is changing the mode.
    match connection.pragma_update(None, "journal_mode", "WAL") {
        Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {
            Ok(found)
        }
        result => result.map(|()| found),
    }
}

fn time_column(row: &Row<'_>, name: &str) -> rusqlite::Result<Timestamp> {
    Timestamp::from_millisecond(row.get(name)?).map_err(unreadable)
}

fn json_column<T: DeserializeOwned>(row: &Row<'_>, name: &str) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(name)?.as_str()?).map_err(unreadable)
}

fn to_json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn unreadable(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into())
}

#[test]
fn a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    Store::open(&path).unwrap().with(|db| db.pragma_update(None, "user_version", 999)).unwrap();
    let error = Store::open(&path).err().unwrap();
    assert!(error.message.contains("a newer Belljar wrote it"), "{error}");
}
