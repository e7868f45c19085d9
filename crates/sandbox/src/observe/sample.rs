//! One measurement: the guest's view of processes and disks, and the cgroup's totals.

use std::{collections::HashMap, fs, path::PathBuf, time::Duration};

use belljar_linux::cgroup::Cgroup;
use belljar_protocol::{
    Error, Reply, Result,
    observe::{DiskUsage, GetUsage, ProcessUsage, TotalUsage, Usage, percent},
    wire,
};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::timeout;

use crate::{door, owner::Owned};

/// Samples are kept, so a guest must not make them large. An honest row has under 300 bytes.
const ROW_SIZE: usize = 512;
const FIXED_SIZE: usize = 2048;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize)]
pub struct Sample {
    pub captured_at: Timestamp,
    pub cgroup: TotalUsage,
    pub disk: Vec<DiskUsage>,
    pub top_processes: Vec<ProcessUsage>,
}

impl Sample {
    /// Processor shares are those since `before`.
    pub async fn take(sandbox: &Owned, rows: usize, before: Option<&Self>) -> Result<Self> {
        let answer = async {
            let body = door::send(sandbox.guest(), GetUsage { rows }, None).await?.into_body();
            Limited::new(body, FIXED_SIZE + rows * ROW_SIZE).collect().await.map_err(Error::failed)
        };
        let silent = |_| Error::failed("the sandbox did not answer");
        let answer = wire::full(timeout(PATIENCE, answer).await.map_err(silent)??.to_bytes());
        let usage: Usage = wire::read_json::<Reply<_>>(answer).await?.data;
        let mut sample = Self {
            captured_at: Timestamp::now(),
            cgroup: totals(&sandbox.cgroup, &usage),
            disk: usage.disks,
            top_processes: usage.processes,
        };
        if let Some(before) = before {
            let passed = sample.captured_at.duration_since(before.captured_at).as_micros();
            let share =
                |now: u64, then| percent(now.saturating_sub(then), passed.try_into().unwrap_or(1));
            let total = &mut sample.cgroup;
            total.cpu_usage_pct = Some(share(total.cpu_usage_usec, before.cgroup.cpu_usage_usec));
            for process in &mut sample.top_processes {
                let same = before.top_processes.iter().find(|old| old.pid == process.pid);
                process.cpu_pct = same.map(|old| share(process.cpu_usage_usec, old.cpu_usage_usec));
            }
        }
        Ok(sample)
    }
}

fn totals(cgroup: &Cgroup, usage: &Usage) -> TotalUsage {
    let read =
        |folder: &Option<PathBuf>, file| fs::read_to_string(folder.as_ref()?.join(file)).ok();
    let number = |file| read(&cgroup.memory, file)?.trim().parse::<u64>().ok();
    let table = |folder, file| -> HashMap<String, u64> {
        let row = |line: &str| {
            let (name, value) = line.split_once(' ')?;
            Some((name.into(), value.parse().ok()?))
        };
        read(folder, file).unwrap_or_default().lines().filter_map(row).collect()
    };
    // Each name as cgroup v2 has it, then as v1 does.
    let either = |v2, v1| if cgroup.unified { v2 } else { v1 };
    let (cpu, memory) = (table(&cgroup.cpu, "cpu.stat"), table(&cgroup.memory, "memory.stat"));
    let events = table(&cgroup.memory, either("memory.events", "memory.oom_control"));
    let current = number(either("memory.current", "memory.usage_in_bytes"));
    let (current, most) =
        (current.unwrap_or(usage.rss_bytes), number(either("memory.max", "memory.limit_in_bytes")));
    let throttled_v1 = || Some(cpu.get("throttled_time")? / 1000);
    TotalUsage {
        cpu_usage_pct: None,
        cpu_usage_usec: cpu.get("usage_usec").copied().unwrap_or(usage.cpu_usage_usec),
        cpu_nr_periods: cpu.get("nr_periods").copied(),
        cpu_nr_throttled: cpu.get("nr_throttled").copied(),
        cpu_throttled_usec: cpu.get("throttled_usec").copied().or_else(throttled_v1),
        mem_current_bytes: current,
        mem_max_bytes: most,
        mem_usage_pct: most.map(|most| percent(current, most)),
        oom: events.get("oom").copied(),
        oom_kill: events.get("oom_kill").copied(),
        memory_anon_bytes: memory.get(either("anon", "total_rss")).copied(),
        memory_file_bytes: memory.get(either("file", "total_cache")).copied(),
        memory_shmem_bytes: memory.get(either("shmem", "total_shmem")).copied(),
        memory_slab_bytes: memory.get("slab").copied(),
    }
}
