//! Prometheus metrics. Labels hold only route patterns, so their number is bounded.

use std::time::Duration;

use http::{Method, StatusCode};
use prometheus_client::{
    encoding::{EncodeLabelSet, text},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    registry: Registry,
    requests: Family<Outcome, Counter>,
    durations: Family<Route, Histogram>,
    sandboxes: Family<[(&'static str, &'static str); 1], Gauge>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Route {
    method: &'static str,
    route: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Outcome {
    status: u16,
    #[prometheus(flatten)]
    route: Route,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("belljar");
        let (requests, sandboxes) = (Family::default(), Family::default());
        // From 0.1 ms to 105 s.
        let histogram: fn() -> _ = || Histogram::new(exponential_buckets(0.0001, 4.0, 11));
        let durations = Family::new_with_constructor(histogram);
        registry.register("http_requests", "Requests answered", requests.clone());
        registry.register_with_unit(
            "http_request_duration",
            "Time until a reply begins",
            Unit::Seconds,
            durations.clone(),
        );
        registry.register("sandboxes", "Sandboxes, by state", sandboxes.clone());
        Self { registry, requests, durations, sandboxes }
    }

    pub fn record(&self, method: &Method, route: Option<&str>, status: StatusCode, took: Duration) {
        let known = ["GET", "POST", "DELETE"].into_iter().find(|name| method == name);
        let route = route.map_or("other", |route| route.trim_start_matches("/s/{sandbox}"));
        let route = Route { method: known.unwrap_or("other"), route: route.into() };
        self.durations.get_or_create(&route).observe(took.as_secs_f64());
        self.requests.get_or_create(&Outcome { status: status.as_u16(), route }).inc();
    }

    pub fn render(&self, running: usize, stopped: usize) -> String {
        for (state, count) in [("running", running), ("stopped", stopped)] {
            self.sandboxes.get_or_create(&[("state", state)]).set(count.cast_signed() as i64);
        }
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("writing to a string cannot fail");
        page
    }
}
