//! Belljar's state, in one SQLite database that several processes use at once.

mod approvals;
mod automations;
pub mod content;
mod conversations;
mod counts;
mod events;
mod format;
mod journal;
mod keys;
mod machines;
mod peers;
mod sandboxes;
mod secrets;
mod sessions;

use std::{
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::Duration,
};

pub use automations::{Enqueued, RunRecord, Stage};
use belljar_protocol::{Error, Result, format::TooNew, lock};
pub use conversations::ConversationRecord;
pub use counts::Counted;
pub use events::{
    Header, Limits, Link, NewEvent, News, Renumber, Selection, StoredEvent, Verification,
};
pub use format::Format;
use jiff::Timestamp;
pub use keys::Key;
pub use machines::MachineRecord;
pub use peers::PeerRecord;
use rusqlite::{Connection, Row, TransactionBehavior, config::DbConfig, types::Type};
pub use sandboxes::{Role, SandboxRecord};
pub use secrets::SealedSecret;
use serde::de::DeserializeOwned;

/// The format's version is the number of these that were applied.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

pub struct Store {
    connection: Mutex<Connection>,
    spare: Mutex<Option<Connection>>,
    path: PathBuf,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format_args!("cannot open {}: {cause}", path.display()))
        };
        let mut connection = connect(path).map_err(|error| failed(&error))?;
        let found = version(&connection).map_err(|error| failed(&error))?;
        TooNew::check(found as u64, MIGRATIONS.len() as u64).map_err(|error| failed(&error))?;
        migrate(&mut connection, found).map_err(|error| failed(&error))?;
        Ok(Self { connection: Mutex::new(connection), spare: Mutex::default(), path: path.into() })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut lock(&self.connection)).map_err(failure)
    }

    /// For slow work, which must not hold up those who write events.
    fn aside<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let spare = || lock(&self.spare);
        let taken = spare().take();
        let mut connection = taken.map_or_else(|| connect(&self.path), Ok).map_err(failure)?;
        let outcome = work(&mut connection).map_err(failure);
        *spare() = Some(connection);
        outcome
    }
}

fn failure(error: rusqlite::Error) -> Error {
    Error::unavailable(format_args!("the state database failed: {error}"))
}

/// Writers hold the lock for microseconds, and SQLite's own handler sleeps for milliseconds.
/// Gives up after about ten seconds.
fn wait_for_lock(attempts: i32) -> bool {
    match attempts {
        ..20 => thread::yield_now(),
        20..200 => thread::sleep(Duration::from_micros(50)),
        _ => thread::sleep(Duration::from_millis(1)),
    }
    attempts < 10_000
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(wait_for_lock))?;
    // Each event writes at least two whole pages. No commit makes a checkpoint: see `journal`.
    connection.execute_batch(
        "PRAGMA page_size = 2048; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 0;",
    )?;
    // A checkpoint syncs the disk, which would take longer than all of a short command.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| row.get::<_, u16>(0).map(usize::from))
}

fn migrate(connection: &mut Connection, found: usize) -> rusqlite::Result<()> {
    if found < MIGRATIONS.len() {
        // Lets retention give space back. It takes effect only before the first table.
        connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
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
            Ok(())
        }
        result => result,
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
    assert!(error.message.contains("needs a newer Belljar"), "{error}");
}
