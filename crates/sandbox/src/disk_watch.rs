//! Bounds what a sandbox adds to the host's disks, where the kernel offers a user no quota.
//!
//! Nothing signals that a disk fills, so its free space is read as often as the room that is left
//! could be used up. Files are measured only once the disk has grown by that much.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use belljar_protocol::{ByteSize, control::StopWriting};
use jiff::Timestamp;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{disk, runtime::Launch};

/// A sandbox may take this many times what it leaves free.
const SHARE: u64 = 9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

struct Unit {
    /// Whoever has written less is not why the disk is full.
    blameless: u64,
    /// What may be written after a stop, to clean up.
    grace: u64,
    per_second: u64,
}

const BYTES: Unit = Unit { blameless: 32 << 20, grace: 4 << 20, per_second: 2 << 30 };
const FILES: Unit = Unit { blameless: 10_000, grace: 1000, per_second: 200_000 };

pub struct DiskWatch {
    folders: Vec<PathBuf>,
    limit: Option<ByteSize>,
    since: Timestamp,
}

/// One filesystem.
struct Disk {
    folders: Vec<PathBuf>,
    /// Of bytes, and of files.
    gauges: [Gauge; 2],
}

struct Gauge {
    unit: Unit,
    limit: u64,
    free: u64,
    /// As last measured, plus all that the disk has grown by since.
    used: u64,
    /// Where the sandbox was last stopped.
    stopped_at: Option<u64>,
}

impl DiskWatch {
    pub fn new(launch: &Launch<'_>) -> Self {
        let Launch { resolved, storage, volumes, .. } = launch;
        let project = resolved.workspace.clone().filter(|_| !resolved.draft);
        let mounts = resolved.mounts.iter().filter(|mount| mount.writable);
        let shared = resolved.volumes.iter().filter(|volume| !volume.read_only);
        let mut folders = vec![launch.own_workspace(), storage.home.clone()];
        folders.extend(storage.layer_stores.first().cloned());
        folders.extend(project.filter(|_| resolved.writable_workspace));
        folders.extend(mounts.map(|mount| mount.source.clone()));
        folders.extend(shared.map(|volume| volumes.join(&volume.name)));
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        Self { folders, limit: resolved.limits.disk, since: Timestamp::now() }
    }

    /// Calls `stop` each time that the sandbox has written too much. Never returns.
    pub async fn keep<F: Future>(&self, stop: impl Fn(StopWriting) -> F) {
        let mut by_device = BTreeMap::<u64, Vec<PathBuf>>::new();
        for folder in &self.folders {
            if let Ok(found) = folder.metadata() {
                by_device.entry(found.dev()).or_default().push(folder.clone());
            }
        }
        let mut disks = Vec::from_iter(by_device.into_values().map(|it| Disk::new(it, self.limit)));
        loop {
            let began = Instant::now();
            for disk in &mut disks {
                disk.look();
                if disk.excess().is_some() {
                    disk.measure(self.since).await;
                }
                if let Some(reason) = disk.excess() {
                    stop(StopWriting { reason, written: disk.gauges[0].used }).await;
                    disk.measure(self.since).await;
                    disk.gauges.iter_mut().for_each(|gauge| gauge.stopped_at = Some(gauge.used));
                }
            }
            let safe = disks.iter().flat_map(|disk| &disk.gauges).map(Gauge::safe_for).min();
            let pause = safe.unwrap_or(LONGEST_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            sleep(pause.max(began.elapsed())).await;
        }
    }
}

impl Disk {
    fn new(folders: Vec<PathBuf>, limit: Option<ByteSize>) -> Self {
        let gauge = |unit, limit| Gauge { unit, limit, free: 0, used: 0, stopped_at: None };
        let bytes = gauge(BYTES, limit.map_or(u64::MAX, |limit| limit.0));
        Self { folders, gauges: [bytes, gauge(FILES, u64::MAX)] }
    }

    fn look(&mut self) {
        let Ok(found) = rustix::fs::statvfs(&self.folders[0]) else { return };
        // A filesystem without a fixed number of either says that it has none.
        let free = [
            (found.f_blocks > 0).then(|| found.f_bavail.saturating_mul(found.f_frsize)),
            (found.f_files > 0).then_some(found.f_favail),
        ];
        for (gauge, free) in self.gauges.iter_mut().zip(free) {
            let free = free.unwrap_or(u64::MAX);
            gauge.used = gauge.used.saturating_add(gauge.free.saturating_sub(free));
            gauge.free = free;
        }
    }

    async fn measure(&mut self, since: Timestamp) {
        self.look();
        let folders = self.folders.clone();
        let measure = move || {
            let changed = folders.iter().flat_map(|folder| disk::walk(folder)).filter(|found| {
                (found.ctime(), found.ctime_nsec())
                    >= (since.as_second(), since.subsec_nanosecond().into())
            });
            changed.fold([0, 0], |[bytes, files], found| [bytes + disk::share(&found), files + 1])
        };
        let measured = spawn_blocking(measure).await.unwrap_or_default();
        for (gauge, used) in self.gauges.iter_mut().zip(measured) {
            gauge.used = used;
            gauge.stopped_at.take_if(|stopped_at| used < *stopped_at / 2);
        }
    }

    fn excess(&self) -> Option<String> {
        let [bytes, files] = &self.gauges;
        let [used, free, limit] =
            [bytes.used, bytes.free, bytes.limit].map(|size| ByteSize(size).rounded());
        let cause = match (bytes.room(), files.room()) {
            (0, _) if bytes.used >= bytes.limit => format!("{used}, and its limit is {limit}"),
            (0, _) => format!("{used}, which leaves the disk only {free}"),
            (_, 0) => {
                format!("{} files, and the disk can take only {} more", files.used, files.free)
            }
            _ => return None,
        };
        Some(format!(
            "The sandbox has written {cause} (limits.disk), so processes were killed. Delete files \
             before writing more."
        ))
    }
}

impl Gauge {
    /// How much more the sandbox may write.
    fn room(&self) -> u64 {
        let until = |bound: u64| bound.saturating_sub(self.used);
        let share = until(self.free.saturating_mul(SHARE)) / (SHARE + 1);
        let grace = self.stopped_at.map_or(0, |stopped_at| until(stopped_at + self.unit.grace));
        share.max(until(self.unit.blameless)).min(until(self.limit)).max(grace)
    }

    fn safe_for(&self) -> Duration {
        Duration::from_millis(self.room() / (self.unit.per_second / 1000))
    }
}
