//! Copies the log to an OpenTelemetry collector. The cursor moves only past what the collector has
//! accepted, so every event arrives at least once, whichever process sends it.

use std::{collections::BTreeMap, fs::File, sync::Arc, thread, time::Duration};

use belljar_protocol::{Error, Result};
use belljar_store::Selection;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header::RETRY_AFTER};
use serde::{Deserialize, Deserializer, de::Error as _};
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

use super::{EventQuery, Log, otlp};
use crate::Manager;

const CURSOR: &str = "otlp";
const BATCH: usize = 500;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Events that follow each other within this time share one request. Also the first wait after a
/// failure.
const GATHER: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

struct Outage {
    error: Error,
    retry_after: Duration,
}

impl From<Error> for Outage {
    fn from(error: Error) -> Self {
        Self { error, retry_after: Duration::ZERO }
    }
}

impl Manager {
    /// Sends what the collector has not got yet, and returns how many events that were. Blocks.
    pub fn export_log(&self) -> Result<usize> {
        self.0.log.export(&agent()).map_err(|outage| outage.error)
    }
}

impl Log {
    pub(super) fn start_export(self: &Arc<Self>) {
        if self.settings.otlp_endpoint.is_some() {
            let log = self.clone();
            self.exporter.call_once(|| {
                thread::spawn(move || {
                    if let Err(error) = log.keep_exporting() {
                        tracing::warn!("the audit log is not being exported: {error}");
                    }
                });
            });
        }
    }

    pub(super) fn export_is_behind(&self) -> bool {
        self.settings.otlp_endpoint.is_some()
            && self.store.cursor(CURSOR).ok() < self.store.last_seq().ok()
    }

    fn keep_exporting(&self) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let (mut changes, agent, mut wait) = (self.head.watch()?, agent(), GATHER);
        loop {
            changes.mark_unchanged();
            match self.export(&agent) {
                Ok(_) => {
                    wait = GATHER;
                    runtime.block_on(changes.changed()).map_err(std::io::Error::other)?;
                }
                Err(Outage { error, retry_after }) => {
                    if wait == GATHER {
                        tracing::warn!("{error}; the audit log's export will catch up");
                    }
                    wait = (wait * 2).min(LONGEST_WAIT).max(retry_after);
                }
            }
            thread::sleep(wait);
        }
    }

    fn export(&self, agent: &Agent) -> Result<usize, Outage> {
        let unset = || Error::invalid("log.otlp_endpoint", "it is not set in belljar.toml");
        let endpoint = self.settings.otlp_endpoint.as_ref().ok_or_else(unset)?;
        let lock = File::create(self.folder.join("log-export.lock"));
        let _alone =
            lock.and_then(|file| file.lock().map(|()| file)).map_err(Error::unavailable)?;
        let mut sent = 0;
        loop {
            let after = Some(self.store.cursor(CURSOR)?);
            let selection = Selection { after, ..Selection::default() };
            let page = self.page(&EventQuery { selection, text: None, limit: BATCH })?;
            if !page.events.is_empty() {
                self.send(agent, endpoint, &otlp::request(&page.events))?;
                self.store.set_cursor(CURSOR, page.next)?;
                sent += page.events.len();
            }
            if page.is_last {
                return Ok(sent);
            }
        }
    }

    fn send(&self, agent: &Agent, endpoint: &Uri, body: &[u8]) -> Result<(), Outage> {
        let failed = |cause: &dyn std::fmt::Display| {
            let host = endpoint.host().unwrap_or_default();
            Error::unavailable(format_args!("the collector at {host} failed: {cause}"))
        };
        let mut request = agent.post(endpoint).content_type("application/x-protobuf");
        for (name, value) in &self.settings.otlp_headers {
            request = request.header(name, value);
        }
        let mut reply = request.send(body).map_err(|error| failed(&error))?;
        // Read, so that the connection can be used again.
        _ = reply.body_mut().read_to_vec();
        if reply.status().is_success() {
            return Ok(());
        }
        let seconds = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let seconds = seconds.and_then(|text| text.parse().ok()).unwrap_or(0).min(3600);
        Err(Outage { error: failed(&reply.status()), retry_after: Duration::from_secs(seconds) })
    }
}

fn agent() -> Agent {
    Agent::config_builder()
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        // A redirect would turn the POST into a GET, whose success says nothing.
        .max_redirects(0)
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .build()
        .into()
}

/// A collector's base URL, or the whole one for logs.
pub fn collector_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Uri>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let base = text.trim().trim_end_matches('/').trim_end_matches("/v1/logs");
    match format!("{base}/v1/logs").parse::<Uri>() {
        Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none() => {
            Ok(Some(url))
        }
        _ => Err(D::Error::custom("expected a URL such as http://localhost:4318")),
    }
}

pub fn collector_headers<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<HeaderMap, D::Error> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).map_err(D::Error::custom)?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(D::Error::custom)?, value))
    };
    BTreeMap::deserialize(deserializer)?.into_iter().map(header).collect()
}
