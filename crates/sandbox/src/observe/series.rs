//! One observation: its samples, and what was notable in them.

use std::collections::VecDeque;

use belljar_protocol::{
    observe::{Observation, UsageEvent, percent},
    wire,
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{reports::Contents, sample::Sample};

const MAX_SAMPLES: usize = 3600;
const MAX_EVENTS: usize = 200;
/// In percent.
const HIGH: f64 = 90.0;

pub struct Series {
    pub about: Observation,
    pub key: Option<String>,
    pub samples: VecDeque<Sample>,
    pub events: VecDeque<UsageEvent>,
    pub running: bool,
    pub has_report: bool,
}

impl Series {
    pub fn new(about: Observation, key: Option<String>) -> Self {
        let (samples, events) = Default::default();
        let mut series = Self { about, key, samples, events, running: true, has_report: false };
        series.note("started", String::new());
        series
    }

    pub fn note(&mut self, kind: &str, message: String) {
        self.events.push_back(UsageEvent { ts: Timestamp::now(), kind: kind.into(), message });
        self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS));
    }

    pub fn add(&mut self, sample: Sample) {
        let before = self.samples.back();
        let kills = |sample: &Sample| sample.cgroup.oom_kill.unwrap_or(0);
        let killed = kills(&sample).saturating_sub(kills(before.unwrap_or(&sample)));
        let known = before.map(high_places).unwrap_or_default();
        if killed > 0 {
            self.note("oom_kill", format!("processes killed for lack of memory: {killed}"));
        }
        for place in high_places(&sample).into_iter().filter(|place| !known.contains(place)) {
            let kind = if place == "memory" { "memory_high" } else { "disk_high" };
            self.note(kind, format!("{place} is over {HIGH}% full"));
        }
        self.samples.push_back(sample);
        self.samples.drain(..self.samples.len().saturating_sub(MAX_SAMPLES));
    }
}

fn high_places(Sample { cgroup, disk, .. }: &Sample) -> Vec<String> {
    // Cached files fill a cgroup up to its limit, and give way when memory is needed.
    let held = [cgroup.memory_anon_bytes, cgroup.memory_shmem_bytes].into_iter().flatten().sum();
    let memory = cgroup.mem_max_bytes.map(|most| ("memory", percent(held, most)));
    let disks = disk.iter().map(|disk| (disk.path.as_str(), disk.usage_pct));
    let all = memory.into_iter().chain(disks);
    all.filter(|(_, share)| *share > HIGH).map(|(place, _)| place.into()).collect()
}

/// What a report holds.
pub fn contents(series: Option<&Series>, now: Option<&Sample>) -> Contents {
    let samples = || series.iter().flat_map(|series| &series.samples).chain(now);
    let summary = json!({
        "observation": series.map(|series| &series.about),
        "samples": samples().count(),
        "peak_memory_bytes": samples().map(|sample| sample.cgroup.mem_current_bytes).max(),
        "peak_cpu_pct": samples().filter_map(|sample| sample.cgroup.cpu_usage_pct).reduce(f64::max),
    });
    Contents {
        session_id: series.map(|series| series.about.session_id.clone()),
        files: vec![
            ("summary.json", lines([summary])),
            ("samples.jsonl", lines(samples())),
            ("events.jsonl", lines(series.iter().flat_map(|series| &series.events))),
        ],
    }
}

fn lines(values: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    values.into_iter().flat_map(|value| wire::to_json(&value).into_iter().chain(*b"\n")).collect()
}
