//! What goes on unasked: cleaning up after killed owners, and deleting sandboxes as they expire.

use std::time::Duration;

use belljar_linux::heap;
use belljar_protocol::Result;
use belljar_store::{Role, SandboxRecord};
use jiff::Timestamp;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{Manager, blocking, runtime::native};

/// Other processes make sandboxes too, and nothing announces theirs.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

/// By then a stopped sandbox's last work is done. Sooner, the next one would use the same pages.
const SETTLED: Duration = Duration::from_secs(3);

/// How often runtimes are asked for what they keep of deleted sandboxes.
const SWEEP_PERIOD: Duration = Duration::from_hours(1);

impl Manager {
    /// Reaps what killed owners left, and deletes sandboxes as they expire. Never returns.
    pub async fn maintain(&self) {
        let pools = self.0.runtimes.keep_warm(&self.settings().sandbox);
        tokio::join!(self.reap_forever(), self.sweep_forever(), self.trim_forever(), pools);
    }

    /// Returns freed memory to the machine: now and then, and when sandboxes have ceased to stop.
    async fn trim_forever(&self) {
        let freed = &self.0.budget.freed;
        loop {
            timeout(LONGEST_SLEEP, freed.notified()).await.ok();
            let settled = async { while timeout(SETTLED, freed.notified()).await.is_ok() {} };
            timeout(LONGEST_SLEEP, settled).await.ok();
            spawn_blocking(heap::trim).await.ok();
        }
    }

    async fn sweep_forever(&self) {
        loop {
            let manager = self.clone();
            blocking(move || Ok(manager.sweep_runtimes(false))).await.ok();
            sleep(SWEEP_PERIOD).await;
        }
    }

    pub(crate) fn sweep_runtimes(&self, dry_run: bool) -> Vec<String> {
        let exists = |id: &str| Ok(self.store().sandbox(id)?.is_some());
        self.0.runtimes.collect(self.home(), &exists, dry_run)
    }

    async fn reap_forever(&self) {
        loop {
            let next = self.reap(None).await.unwrap_or_else(|error| {
                tracing::warn!("{error}");
                None
            });
            self.0.log.tend();
            let until = |end| Timestamp::now().duration_until(end).try_into().unwrap_or_default();
            let pause = next.map_or(LONGEST_SLEEP, |end| LONGEST_SLEEP.min(until(end)));
            timeout(pause, self.0.new_deadline.notified()).await.ok();
        }
    }

    /// Cleans up after sandboxes that nobody owns. Returns when the next one expires.
    pub(crate) async fn reap(&self, role: Option<Role>) -> Result<Option<Timestamp>> {
        let records = self.store().sandboxes(role)?;
        let next = records
            .iter()
            .filter(|record| !record.expired())
            .filter_map(SandboxRecord::expires_at)
            .min();
        for record in records {
            let folder = self.folder(&record.id);
            if (is_over(&record) || native::left_traces(&folder))
                && let Some(lock) = self.try_lock(&record.id)?
            {
                let manager = self.clone();
                blocking(move || {
                    native::reap(&folder)?;
                    if is_over(&record) { manager.erase_now(&record.id, &lock) } else { Ok(()) }
                })
                .await?;
            }
        }
        Ok(next)
    }
}

/// Whether the sandbox is to be removed once nobody owns it.
pub fn is_over(record: &SandboxRecord) -> bool {
    record.role != Role::Lasting || record.expired()
}
