//! `/v1/sandbox/observe`: what a sandbox uses of memory, processors and disks.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Seconds, operation::operations, subject::no_step};

operations! {
    /// Tell whether samples are being taken.
    "observe.status": GetObserveStatus => ObserveStatus, Reads, Json,
        Get "/v1/sandbox/observe/status";
    /// Measure memory, processor time, disks and the largest processes now.
    "observe.live": ObserveLive => Snapshot, Reads, Json, Get "/v1/sandbox/observe/live";
    /// Begin to take samples.
    "observe.start": ObserveStart => Observation, Changes, Json, Post "/v1/sandbox/observe/start";
    /// Stop taking samples. A capture leaves a report.
    "observe.stop": ObserveStop => ObserveStopped, Changes, Json, Post "/v1/sandbox/observe/stop";
    /// Write a report of the latest observation's samples, and of the present moment.
    "observe.export": ObserveExport => UsageReport, Changes, Json,
        Post "/v1/sandbox/observe/export";
    /// List the reports, oldest first.
    "observe.reports": ListUsageReports => Vec<UsageReport>, Reads, Json,
        Get "/v1/sandbox/observe/reports";
    /// Fetch a report, as a .tar.gz.
    "observe.download": GetUsageReport => (), Reads, Download,
        Get "/v1/sandbox/observe/reports/{report_id}";
    /// Delete a report.
    "observe.delete": DeleteUsageReport => UsageReport, Changes, Json,
        Delete "/v1/sandbox/observe/reports/{report_id}";
    /// Tell what only the guest sees: processes and disks.
    "control.usage": GetUsage => Usage, Reads, Json;
}

no_step!(
    DeleteUsageReport,
    GetObserveStatus,
    GetUsage,
    GetUsageReport,
    ListUsageReports,
    ObserveExport,
    ObserveLive,
    ObserveStart,
    ObserveStop
);

/// The most processes in one answer.
pub const MAX_ROWS: usize = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ObserveMode {
    Off,
    /// By default a sample every 5 seconds, without processes.
    Guardrail,
    /// By default a sample every second, with the ten largest processes.
    #[default]
    Capture,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetObserveStatus {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ObserveStatus {
    pub mode: ObserveMode,
    pub running: bool,
    pub session_id: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ends_at: Option<Timestamp>,
    pub interval_seconds: Option<Seconds>,
    pub last_sample_at: Option<Timestamp>,
    pub report_count: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ObserveLive {
    /// How many processes to list: 10 by default, and at most 100.
    pub top_rows: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    pub captured_at: Timestamp,
    pub mode: ObserveMode,
    pub cgroup: TotalUsage,
    pub disk: Vec<DiskUsage>,
    /// The largest in memory first.
    pub top_processes: Vec<ProcessUsage>,
    pub recent_events: Vec<UsageEvent>,
}

/// Where the sandbox has no cgroup, its processes are summed and the rest is null.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct TotalUsage {
    /// 100 is one core.
    pub cpu_usage_pct: Option<f64>,
    pub cpu_usage_usec: u64,
    pub cpu_nr_periods: Option<u64>,
    pub cpu_nr_throttled: Option<u64>,
    pub cpu_throttled_usec: Option<u64>,
    pub mem_current_bytes: u64,
    pub mem_max_bytes: Option<u64>,
    pub mem_usage_pct: Option<f64>,
    pub oom: Option<u64>,
    pub oom_kill: Option<u64>,
    pub memory_anon_bytes: Option<u64>,
    pub memory_file_bytes: Option<u64>,
    pub memory_shmem_bytes: Option<u64>,
    pub memory_slab_bytes: Option<u64>,
}

/// Of the whole filesystem that holds `path`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DiskUsage {
    pub path: String,
    pub used_bytes: u64,
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub usage_pct: f64,
    pub inode_used: u64,
    pub inode_total: u64,
    pub inode_usage_pct: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProcessUsage {
    pub pid: i32,
    pub ppid: i32,
    pub user: String,
    pub comm: String,
    pub state: String,
    pub rss_bytes: u64,
    pub rss_mib: f64,
    pub cpu_usage_usec: u64,
    /// Since the sample before, if that had it. 100 is one core.
    pub cpu_pct: Option<f64>,
    pub threads: u64,
    pub fds: Option<usize>,
    pub uptime_sec: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct UsageEvent {
    pub ts: Timestamp,
    /// `started`, `stopped`, `oom_kill`, `memory_high` or `disk_high`.
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ObserveStart {
    #[serde(default)]
    pub mode: ObserveMode,
    /// With the latest observation's key, the answer is that observation.
    pub idempotency_key: Option<String>,
    /// Until it is stopped by default.
    pub duration_seconds: Option<Seconds>,
    /// At least 0.1.
    pub interval_seconds: Option<Seconds>,
    pub include_processes: Option<bool>,
    /// True by default.
    pub include_disk: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    pub session_id: String,
    pub mode: ObserveMode,
    pub started_at: Timestamp,
    pub ends_at: Option<Timestamp>,
    pub interval_seconds: Seconds,
    /// Empty: samples are kept outside the sandbox.
    pub runtime_dir: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ObserveStop {
    /// The latest observation by default.
    pub session_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ObserveStopped {
    pub session_id: String,
    /// False if it had ended before.
    pub stopped: bool,
    pub report_ready: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ObserveExport {
    /// With an earlier report's key, the answer is that report.
    pub idempotency_key: Option<String>,
    /// The latest observation by default.
    pub session_id: Option<String>,
    /// `manual` by default.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    pub report_id: String,
    pub session_id: Option<String>,
    pub reason: String,
    pub created_at: Timestamp,
    /// The route that fetches it.
    pub path: String,
    pub size_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListUsageReports {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetUsageReport {
    pub report_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DeleteUsageReport {
    pub report_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetUsage {
    /// How many of the largest processes to describe.
    pub rows: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Of all processes, also ended ones.
    pub cpu_usage_usec: u64,
    pub rss_bytes: u64,
    pub processes: Vec<ProcessUsage>,
    pub disks: Vec<DiskUsage>,
}

/// `part` in hundredths of `whole`, to one decimal.
pub fn percent(part: u64, whole: u64) -> f64 {
    (part as f64 * 1000.0 / whole.max(1) as f64).round() / 10.0
}
