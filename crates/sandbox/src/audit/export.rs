//! Copies the log to an OpenTelemetry collector. The cursor moves only past what the collector has
//! accepted, so every event arrives at least once, whichever process sends it.

use std::{collections::BTreeMap, fs::File, sync::Arc, thread, time::Duration};

use belljar_protocol::{Error, Result};
use belljar_store::Selection;
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use reqwest::{Client, Url};
use serde::{Deserialize, Deserializer, de::Error as _};

use super::{EventQuery, Log, otlp};
use crate::{Manager, outbound};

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

struct Collector {
    client: Client,
    url: Url,
}

impl Manager {
    /// Sends what the collector has not got yet, and returns how many events that were.
    pub async fn export_log(&self) -> Result<usize> {
        let log = &self.0.log;
        log.export(&log.collector()?).await.map_err(|outage| outage.error)
    }
}

impl Log {
    pub(super) fn start_export(self: &Arc<Self>) {
        if self.settings.otlp_endpoint.is_some() {
            let log = self.clone();
            self.exporter.call_once(|| {
                thread::spawn(move || {
                    let runtime =
                        tokio::runtime::Builder::new_current_thread().enable_all().build();
                    let ended = runtime
                        .map_err(Error::unavailable)
                        .and_then(|runtime| runtime.block_on(log.keep_exporting()));
                    if let Err(error) = ended {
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

    fn collector(&self) -> Result<Collector> {
        let unset = || Error::invalid("log.otlp_endpoint", "it is not set in belljar.toml");
        let url = self.settings.otlp_endpoint.clone().ok_or_else(unset)?;
        let client = outbound::client_for(&url).default_headers(self.settings.otlp_headers.clone());
        Ok(Collector { client: client.timeout(TIMEOUT).build().map_err(Error::unavailable)?, url })
    }

    async fn keep_exporting(&self) -> Result<()> {
        let mut changes = self.head.watch().map_err(Error::unavailable)?;
        let (collector, mut wait) = (self.collector()?, GATHER);
        loop {
            changes.mark_unchanged();
            match self.export(&collector).await {
                Ok(_) => {
                    wait = GATHER;
                    changes.changed().await.map_err(Error::unavailable)?;
                }
                Err(Outage { error, retry_after }) => {
                    if wait == GATHER {
                        tracing::warn!("{error}; the audit log's export will catch up");
                    }
                    wait = (wait * 2).min(LONGEST_WAIT).max(retry_after);
                }
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn export(&self, collector: &Collector) -> Result<usize, Outage> {
        let lock = File::create(self.folder.join("log-export.lock"));
        let _alone =
            lock.and_then(|file| file.lock().map(|()| file)).map_err(Error::unavailable)?;
        let mut sent = 0;
        loop {
            let after = Some(self.store.cursor(CURSOR)?);
            let selection = Selection { after, ..Selection::default() };
            let page = self.page(&EventQuery { selection, text: None, limit: BATCH })?;
            if !page.events.is_empty() {
                collector.send(otlp::request(&page.events)).await?;
                self.store.set_cursor(CURSOR, page.next)?;
                sent += page.events.len();
            }
            if page.is_last {
                return Ok(sent);
            }
        }
    }
}

impl Collector {
    async fn send(&self, body: Vec<u8>) -> Result<(), Outage> {
        let failed = |cause: &dyn std::fmt::Display| {
            let host = self.url.host_str().unwrap_or_default();
            Error::unavailable(format_args!("the collector at {host} failed: {cause}"))
        };
        let request =
            self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/x-protobuf");
        let reply = request.body(body).send().await;
        let mut reply = reply.map_err(|error| failed(&outbound::root_cause(error)))?;
        // Read, so that the connection can be used again.
        while let Ok(Some(_)) = reply.chunk().await {}
        if reply.status().is_success() {
            return Ok(());
        }
        let seconds = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let seconds = seconds.and_then(|text| text.parse().ok()).unwrap_or(0).min(3600);
        Err(Outage { error: failed(&reply.status()), retry_after: Duration::from_secs(seconds) })
    }
}

/// A collector's base URL, or the whole one for logs.
pub fn collector_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let base = text.trim().trim_end_matches('/').trim_end_matches("/v1/logs");
    match format!("{base}/v1/logs").parse::<Url>() {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => {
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
