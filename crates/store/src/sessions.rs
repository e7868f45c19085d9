//! The console's sign-ins. An id opens nothing by itself.

use belljar_protocol::Result;
use jiff::Timestamp;

use crate::Store;

const MAX_SESSIONS: u32 = 1000;

impl Store {
    /// Also forgets those that have expired, and the oldest if there are too many.
    pub fn add_session(&self, id: &str, expires_at: Timestamp) -> Result<()> {
        self.with(|db| {
            db.execute("DELETE FROM sessions WHERE expires_at <= ?", [now()])?;
            db.execute(
                "DELETE FROM sessions
                 WHERE id IN (SELECT id FROM sessions ORDER BY expires_at DESC LIMIT -1 OFFSET ?)",
                [MAX_SESSIONS - 1],
            )?;
            db.execute("INSERT INTO sessions VALUES (?, ?)", (id, expires_at.as_millisecond()))
                .map(drop)
        })
    }

    pub fn has_session(&self, id: &str) -> Result<bool> {
        self.with(|db| {
            db.prepare_cached("SELECT 1 FROM sessions WHERE id = ? AND expires_at > ?")?
                .exists((id, now()))
        })
    }

    pub fn remove_session(&self, id: &str) -> Result<()> {
        self.with(|db| db.execute("DELETE FROM sessions WHERE id = ?", [id]).map(drop))
    }
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
