//! `/v1/sandbox/observe`. The owner serves it, as a sandbox cannot see its own cgroup.

mod reports;
mod sample;
mod series;

use std::{
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use belljar_protocol::{
    Code, Error, Result, Seconds,
    observe::*,
    random_id,
    wire::{self, Body},
};
use http::Response;
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    time::{MissedTickBehavior, interval, sleep},
};

use self::{reports::Reports, sample::Sample, series::Series};
use crate::{Manager, blocking, door::Visit, owner::Owned};

const USUAL_ROWS: usize = 10;
const RECENT_EVENTS: usize = 20;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// A processor's share is measured over this long.
const GLANCE: Duration = Duration::from_millis(200);
/// So that one busy sandbox does not hold up the figures of the others.
const PROMPT: Duration = Duration::from_secs(2);
const MAX_KEY: usize = 128;
const MAX_REASON: usize = 1000;

pub struct Observer {
    latest: Mutex<Option<Series>>,
    reports: Arc<Reports>,
}

impl Observer {
    /// `folder` is the sandbox's.
    pub fn new(folder: &Path) -> Self {
        Self { latest: Mutex::default(), reports: Arc::new(Reports::new(folder.join("reports"))) }
    }

    /// Stops the latest observation, if it has this `id` or none is given.
    pub async fn finish(&self, id: Option<&str>, reason: &str) -> Result<ObserveStopped> {
        let mut latest = self.latest.lock().await;
        let series = latest.as_mut().filter(|series| has_id(series, id)).ok_or_else(unknown)?;
        let stopped = std::mem::take(&mut series.running);
        if stopped {
            series.note("stopped", reason.into());
        }
        if stopped && series.about.mode == ObserveMode::Capture {
            let (contents, reason) = (series::contents(Some(series), None), reason.to_owned());
            self.on_disk(|reports| reports.add(contents, reason, None)).await?;
            series.has_report = true;
        }
        let session_id = series.about.session_id.clone();
        Ok(ObserveStopped { session_id, stopped, report_ready: series.has_report })
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reports) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reports = self.reports.clone();
        blocking(move || work(&reports)).await
    }
}

impl Manager {
    /// What each sandbox that this process runs uses now. It holds no lease, so idle ones still stop.
    pub async fn usage(&self) -> Vec<(String, TotalUsage)> {
        let owned = self.all_owned().clone();
        let samples = owned.into_iter().map(|(id, sandbox)| async move {
            let sample = tokio::time::timeout(PROMPT, Sample::take(&sandbox, 0, None)).await;
            Some((id, sample.ok()?.ok()?.cgroup))
        });
        futures_util::future::join_all(samples).await.into_iter().flatten().collect()
    }
}

fn has_id(series: &Series, id: Option<&str>) -> bool {
    id.is_none_or(|id| id == series.about.session_id)
}

fn unknown() -> Error {
    Error::not_found("there is no such observation; only the latest one is kept")
}

fn at_most(field: &str, text: Option<&str>, most: usize) -> Result<()> {
    match text.is_some_and(|text| text.chars().count() > most) {
        true => Err(Error::invalid(field, format_args!("it has over {most} characters"))),
        false => Ok(()),
    }
}

pub async fn status(visit: Visit, _: GetObserveStatus) -> Result<ObserveStatus> {
    let observer = &visit.lease.observer;
    let latest = observer.latest.lock().await;
    let running = latest.as_ref().filter(|series| series.running);
    let about = running.map(|series| &series.about);
    Ok(ObserveStatus {
        mode: about.map_or(ObserveMode::Off, |about| about.mode),
        running: running.is_some(),
        session_id: about.map(|about| about.session_id.clone()),
        started_at: about.map(|about| about.started_at),
        ends_at: about.and_then(|about| about.ends_at),
        interval_seconds: about.map(|about| about.interval_seconds),
        last_sample_at: running.and_then(|series| Some(series.samples.back()?.captured_at)),
        report_count: observer.on_disk(|reports| Ok(reports.list().len())).await?,
    })
}

pub async fn live(visit: Visit, call: ObserveLive) -> Result<Snapshot> {
    let rows = call.top_rows.unwrap_or(USUAL_ROWS);
    if rows > MAX_ROWS {
        return Err(Error::invalid("top_rows", format_args!("expected at most {MAX_ROWS}")));
    }
    let Sample { captured_at, cgroup, disk, top_processes } = glance(&visit.lease, rows).await?;
    let latest = visit.lease.observer.latest.lock().await;
    let running = latest.as_ref().filter(|series| series.running);
    let recent = latest.iter().flat_map(|series| {
        series.events.iter().skip(series.events.len().saturating_sub(RECENT_EVENTS))
    });
    Ok(Snapshot {
        captured_at,
        mode: running.map_or(ObserveMode::Off, |series| series.about.mode),
        cgroup,
        disk,
        top_processes,
        recent_events: recent.cloned().collect(),
    })
}

async fn glance(sandbox: &Owned, rows: usize) -> Result<Sample> {
    let before = Sample::take(sandbox, MAX_ROWS, None).await?;
    sleep(GLANCE).await;
    Sample::take(sandbox, rows, Some(&before)).await
}

pub async fn start(visit: Visit, call: ObserveStart) -> Result<Observation> {
    let is_capture = call.mode == ObserveMode::Capture;
    let usual = Duration::from_secs(if is_capture { 1 } else { 5 });
    let period = call.interval_seconds.map_or(usual, |seconds| seconds.0);
    at_most("idempotency_key", call.idempotency_key.as_deref(), MAX_KEY)?;
    if call.mode == ObserveMode::Off {
        return Err(Error::invalid("mode", "expected guardrail or capture"));
    }
    if period < MIN_INTERVAL {
        return Err(Error::invalid("interval_seconds", "expected at least 0.1"));
    }
    let mut latest = visit.lease.observer.latest.lock().await;
    match latest.as_ref() {
        Some(same) if same.key.is_some() && same.key == call.idempotency_key => {
            return Ok(same.about.clone());
        }
        Some(Series { running: true, about, .. }) => {
            let message =
                format_args!("observation {} is running; stop it first", about.session_id);
            return Err(Error::new(Code::Conflict, message));
        }
        _ => {}
    }
    let (started_at, duration) = (Timestamp::now(), call.duration_seconds.map(|seconds| seconds.0));
    let about = Observation {
        session_id: random_id(8),
        mode: call.mode,
        started_at,
        ends_at: duration.map(|duration| started_at + duration),
        interval_seconds: Seconds(period),
        runtime_dir: String::new(),
    };
    let sampler = Sampler {
        sandbox: visit.lease.weak(),
        id: about.session_id.clone(),
        rows: if call.include_processes.unwrap_or(is_capture) { USUAL_ROWS } else { 0 },
        disks: call.include_disk.unwrap_or(true),
    };
    let mut series = Series::new(about.clone(), call.idempotency_key);
    series.add(sampler.take(&visit.lease, None).await?);
    *latest = Some(series);
    tokio::spawn(sampler.run(period, duration));
    Ok(about)
}

/// It holds no lease, so it keeps no sandbox awake.
struct Sampler {
    sandbox: Weak<Owned>,
    id: String,
    rows: usize,
    disks: bool,
}

impl Sampler {
    async fn run(self, period: Duration, duration: Option<Duration>) {
        let repeat = async {
            let mut ticks = interval(period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks.reset();
            loop {
                ticks.tick().await;
                if self.add_sample().await.is_none() {
                    return;
                }
            }
        };
        let reason = tokio::select! {
            () = repeat => "the sandbox did not answer",
            () = sleep(duration.unwrap_or(Duration::MAX)) => "its duration passed",
        };
        if let Some(sandbox) = self.sandbox.upgrade() {
            _ = sandbox.observer.finish(Some(&self.id), reason).await;
        }
    }

    /// `None` once the observation is over.
    async fn add_sample(&self) -> Option<()> {
        let sandbox = self.sandbox.upgrade()?;
        let is_ours = |series: &&mut Series| series.running && has_id(series, Some(&self.id));
        let latest = &sandbox.observer.latest;
        let before = latest.lock().await.as_mut().filter(is_ours)?.samples.back().cloned();
        let sample = self.take(&sandbox, before.as_ref()).await.ok()?;
        latest.lock().await.as_mut().filter(is_ours)?.add(sample);
        Some(())
    }

    async fn take(&self, sandbox: &Owned, before: Option<&Sample>) -> Result<Sample> {
        let mut sample = Sample::take(sandbox, self.rows, before).await?;
        sample.disk.retain(|_| self.disks);
        Ok(sample)
    }
}

pub async fn stop(visit: Visit, call: ObserveStop) -> Result<ObserveStopped> {
    visit.lease.observer.finish(call.session_id.as_deref(), "it was stopped").await
}

pub async fn export(visit: Visit, call: ObserveExport) -> Result<UsageReport> {
    let ObserveExport { idempotency_key, session_id, reason } = call;
    at_most("idempotency_key", idempotency_key.as_deref(), MAX_KEY)?;
    at_most("reason", reason.as_deref(), MAX_REASON)?;
    let (observer, now) = (&visit.lease.observer, glance(&visit.lease, USUAL_ROWS).await?);
    let latest = observer.latest.lock().await;
    let series = latest.as_ref().filter(|series| has_id(series, session_id.as_deref()));
    if series.is_none() && session_id.is_some() {
        return Err(unknown());
    }
    let (contents, reason) =
        (series::contents(series, Some(&now)), reason.unwrap_or("manual".into()));
    observer.on_disk(|reports| reports.add(contents, reason, idempotency_key)).await
}

pub async fn list(visit: Visit, _: ListUsageReports) -> Result<Vec<UsageReport>> {
    visit.lease.observer.on_disk(|reports| Ok(reports.list())).await
}

pub async fn download(visit: Visit, call: GetUsageReport) -> Result<Response<Body>> {
    let archive =
        visit.lease.observer.on_disk(move |reports| reports.read(&call.report_id)).await?;
    Ok(wire::response("application/gzip", wire::full(archive)))
}

pub async fn delete(visit: Visit, call: DeleteUsageReport) -> Result<UsageReport> {
    visit.lease.observer.on_disk(move |reports| reports.delete(&call.report_id)).await
}
