//! Automations, and the queue and history of their runs. What their records say is the caller's.

use belljar_protocol::Result;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, TransactionBehavior::Immediate};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Store, json_column, time_column, to_json};

/// The numbers are in the table's indexes too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Queued = 0,
    Active = 1,
    Ended = 2,
}

pub trait RunRecord: Serialize + DeserializeOwned {
    fn id(&self) -> &str;
    fn automation(&self) -> &str;
    fn thread(&self) -> Option<&str>;
    fn stage(&self) -> Stage;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Enqueued {
    New,
    /// One of its keys was seen before.
    Duplicate,
    Full,
}

impl Store {
    /// Its schedule owes no run for any time up to `since`.
    pub fn put_automation(
        &self,
        name: &str,
        hook: Option<&str>,
        record: &impl Serialize,
        since: Timestamp,
    ) -> Result<()> {
        self.with(|db| {
            let row = (name, hook, to_json(record)?, since.as_millisecond());
            db.execute("INSERT OR REPLACE INTO automations VALUES (?, ?, ?, ?)", row).map(drop)
        })
    }

    /// By name, each with its `since`: all, or those that take the deliveries to `hook`.
    pub fn automations<T: DeserializeOwned>(
        &self,
        hook: Option<&str>,
    ) -> Result<Vec<(T, Timestamp)>> {
        self.with(|db| {
            db.prepare_cached(
                "SELECT record, since FROM automations WHERE ?1 IS NULL OR hook = ?1 ORDER BY name",
            )?
            .query_map([hook], |row| Ok((json_column(row, "record")?, time_column(row, "since")?)))?
            .collect()
        })
    }

    pub fn advance_schedule(&self, name: &str, since: Timestamp) -> Result<()> {
        let sql = "UPDATE automations SET since = max(since, ?) WHERE name = ?";
        self.with(|db| db.execute(sql, (since.as_millisecond(), name))).map(drop)
    }

    pub fn remove_automation(&self, name: &str) -> Result<bool> {
        self.with(|db| Ok(db.execute("DELETE FROM automations WHERE name = ?", [name])? > 0))
    }

    /// Adds a run together with the keys of its delivery, unless `room` runs are waiting.
    pub fn enqueue(
        &self,
        run: &impl RunRecord,
        input: &str,
        keys: &[[u8; 16]],
        room: usize,
    ) -> Result<Enqueued> {
        self.with(|db| {
            let db = db.transaction_with_behavior(Immediate)?;
            for key in keys {
                let sql = "INSERT OR IGNORE INTO deliveries VALUES (?)";
                if db.prepare_cached(sql)?.execute([key])? == 0 {
                    return Ok(Enqueued::Duplicate);
                }
            }
            let sql = "SELECT count(*) FROM runs WHERE stage = 0";
            if db.prepare_cached(sql)?.query_one([], |row| row.get::<_, usize>(0))? >= room {
                return Ok(Enqueued::Full);
            }
            let (stage, now) = (run.stage() as u8, Timestamp::now().as_millisecond());
            db.prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)")?.execute((
                run.id(),
                run.automation(),
                run.thread(),
                stage,
                now,
                to_json(run)?,
            ))?;
            db.prepare_cached("INSERT INTO run_inputs VALUES (last_insert_rowid(), ?)")?
                .execute([input])?;
            db.commit().map(|()| Enqueued::New)
        })
    }

    /// The oldest that waits, and whose thread has no active run.
    pub fn next_run<T: RunRecord>(&self) -> Result<Option<T>> {
        let sql = "SELECT record FROM runs AS run WHERE stage = 0 AND NOT EXISTS (
                SELECT 1 FROM runs WHERE stage = 1 AND automation = run.automation
                AND thread = run.thread
            ) ORDER BY seq LIMIT 1";
        Ok(self.select_runs(sql, [])?.pop())
    }

    /// Oldest first.
    pub fn runs_at<T: RunRecord>(&self, stage: Stage, automation: Option<&str>) -> Result<Vec<T>> {
        let sql = "SELECT record FROM runs WHERE stage = ?1 AND (?2 IS NULL OR automation = ?2)
            ORDER BY seq";
        self.select_runs(sql, (stage as u8, automation))
    }

    /// Newest first.
    pub fn runs_in<T: RunRecord>(&self, automation: &str, thread: &str) -> Result<Vec<T>> {
        let sql = "SELECT record FROM runs WHERE automation = ? AND thread = ? ORDER BY seq DESC";
        self.select_runs(sql, [automation, thread])
    }

    pub fn run<T: RunRecord>(&self, id: &str) -> Result<Option<T>> {
        Ok(self.select_runs("SELECT record FROM runs WHERE id = ?", [id])?.pop())
    }

    /// Newest first, each with the number that `before` takes.
    pub fn runs<T: RunRecord>(
        &self,
        automation: Option<&str>,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<(u64, T)>> {
        self.aside(|db| {
            db.prepare_cached(
                "SELECT seq, record FROM runs WHERE (?1 IS NULL OR automation = ?1)
                 AND seq < coalesce(?2, 9e18) ORDER BY seq DESC LIMIT ?3",
            )?
            .query_map((automation, before, limit), |row| {
                Ok((row.get("seq")?, json_column(row, "record")?))
            })?
            .collect()
        })
    }

    /// It is kept until the run ends.
    pub fn run_input<T: DeserializeOwned>(&self, id: &str) -> Result<T> {
        let sql = "SELECT input FROM run_inputs JOIN runs USING (seq) WHERE id = ?";
        self.aside(|db| db.prepare_cached(sql)?.query_one([id], |row| json_column(row, "input")))
    }

    /// In one transaction, as several processes change runs.
    pub fn change_run<T: RunRecord>(
        &self,
        id: &str,
        change: impl FnOnce(&mut T),
    ) -> Result<Option<T>> {
        self.with(|db| {
            let db = db.transaction_with_behavior(Immediate)?;
            let found: Option<(u64, T)> = db
                .prepare_cached("SELECT seq, record FROM runs WHERE id = ?")?
                .query_one([id], |row| Ok((row.get("seq")?, json_column(row, "record")?)))
                .optional()?;
            let Some((seq, mut run)) = found else { return Ok(None) };
            change(&mut run);
            db.prepare_cached("UPDATE runs SET stage = ?, record = ? WHERE seq = ?")?.execute((
                run.stage() as u8,
                to_json(&run)?,
                seq,
            ))?;
            if run.stage() == Stage::Ended {
                db.prepare_cached("DELETE FROM run_inputs WHERE seq = ?")?.execute([seq])?;
            }
            db.commit().map(|()| Some(run))
        })
    }

    /// The thread that events in `place` belong to, if the automation has a run there.
    pub fn thread(&self, automation: &str, place: &str) -> Result<Option<String>> {
        self.with(|db| {
            db.prepare_cached(
                "SELECT thread FROM thread_links WHERE automation = ?1 AND place = ?2
                 UNION ALL SELECT thread FROM runs WHERE automation = ?1 AND thread = ?2 LIMIT 1",
            )?
            .query_one([automation, place], |row| row.get(0))
            .optional()
        })
    }

    pub fn link_thread(&self, automation: &str, place: &str, thread: &str) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO thread_links VALUES (?, ?, ?)";
        self.with(|db| db.execute(sql, [automation, place, thread])).map(drop)
    }

    /// The keys of their deliveries stay, as GitHub's signatures never expire.
    pub fn forget_runs(&self, before: Timestamp) -> Result<()> {
        self.aside(|db| {
            let sql = "DELETE FROM runs WHERE stage = 2 AND created_at < ?";
            db.execute(sql, [before.as_millisecond()])?;
            db.execute_batch(
                "DELETE FROM thread_links WHERE (automation, thread) NOT IN
                 (SELECT automation, thread FROM runs WHERE thread IS NOT NULL)",
            )
        })
    }

    fn select_runs<T: RunRecord>(&self, sql: &str, with: impl rusqlite::Params) -> Result<Vec<T>> {
        self.with(|db| {
            db.prepare_cached(sql)?.query_map(with, |row| json_column(row, "record"))?.collect()
        })
    }
}
