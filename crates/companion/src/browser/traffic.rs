//! The latest requests of all tabs, and their export as an HTTP archive.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use belljar_protocol::browser::PageRequest;
use futures_util::future::join_all;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    cdp::{Message, text},
    chromium::Chromium,
    patterns,
};

const KEPT: usize = 1000;
const BODY_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Traffic {
    entries: VecDeque<Entry>,
    /// Counts the actions, so that a wait finds the request that the last one has already made.
    actions: u64,
}

/// The parts of a request's events.
#[derive(Default)]
struct Entry {
    /// Emptied when a redirect takes it over.
    id: String,
    session: String,
    action: u64,
    /// Whether a wait has returned it as a request, and as a response.
    claimed: [bool; 2],
    kind: String,
    wall_time: f64,
    /// On Chromium's steady clock: sent, answered and ended.
    times: [f64; 3],
    request: Value,
    response: Value,
    size: Value,
    failure: Option<String>,
}

impl Traffic {
    pub fn mark_action(&mut self) {
        self.actions += 1;
    }

    pub fn last_action(&self) -> u64 {
        self.actions
    }

    pub fn hear(&mut self, Message { session_id: session, method, params, .. }: &Message) {
        let Some(event) = method.strip_prefix("Network.") else { return };
        let (id, now) = (text(&params["requestId"]), params["timestamp"].as_f64().unwrap_or(0.0));
        match (event, self.entries.iter_mut().rev().find(|entry| entry.id == id)) {
            ("requestWillBeSent", earlier)
                if !text(&params["request"]["url"]).starts_with("data:") =>
            {
                if let (Some(earlier), Some(redirect)) = (earlier, params.get("redirectResponse")) {
                    earlier.id.clear();
                    earlier.response = redirect.clone();
                    earlier.times[1..].fill(now);
                }
                if self.entries.len() == KEPT {
                    self.entries.pop_front();
                }
                self.entries.push_back(Entry {
                    id: id.into(),
                    session: session.clone(),
                    action: self.actions,
                    kind: text(&params["type"]).to_lowercase(),
                    wall_time: params["wallTime"].as_f64().unwrap_or(0.0),
                    times: [now; 3],
                    request: params["request"].clone(),
                    ..Entry::default()
                });
            }
            ("responseReceived", Some(entry)) => {
                entry.response = params["response"].clone();
                entry.times[1..].fill(now);
            }
            ("loadingFinished" | "loadingFailed", Some(entry)) => {
                entry.session.clone_from(session);
                entry.size = params["encodedDataLength"].clone();
                entry.failure = params["errorText"].as_str().map(String::from);
                entry.times[2] = now;
            }
            _ => {}
        }
    }

    pub fn list(&self, filter: Option<&str>, limit: usize) -> Vec<PageRequest> {
        let fits = |entry: &&Entry| filter.is_none_or(|it| patterns::matches(it, entry.url()));
        let latest = self.entries.iter().rev().filter(fits).take(limit).map(Entry::summary);
        Vec::from_iter(latest).into_iter().rev().collect()
    }

    /// The first that fits among those made since `action` began, and that no wait has returned.
    pub fn claim(&mut self, action: u64, pattern: &str, answered: bool) -> Option<PageRequest> {
        let stage = usize::from(answered);
        let entry = self.entries.iter_mut().find(|entry| {
            entry.action >= action
                && !entry.claimed[stage]
                && !(answered && entry.response.is_null())
                && patterns::matches(pattern, entry.url())
        })?;
        entry.claimed[stage] = true;
        Some(entry.summary())
    }

    /// The addresses of a few of these requests.
    pub fn urls(&self, ids: &HashMap<String, String>) -> Vec<String> {
        let named = self.entries.iter().filter(|entry| ids.contains_key(&entry.id));
        named.take(3).map(|entry| entry.url().into()).collect()
    }
}

impl Entry {
    fn url(&self) -> &str {
        text(&self.request["url"])
    }

    fn summary(&self) -> PageRequest {
        PageRequest {
            url: self.url().into(),
            method: text(&self.request["method"]).into(),
            resource_type: self.kind.clone(),
            headers: headers(&self.request),
            status: self.response["status"].as_u64().and_then(|status| status.try_into().ok()),
            failure: self.failure.clone(),
            timestamp: self.wall_time,
        }
    }

    fn archived(&self) -> Value {
        let Self { request, response, times: [sent, answered, ended], .. } = self;
        let named = |(name, value): (String, String)| json!({ "name": name, "value": value });
        let listed = |message| Vec::from_iter(headers(message).into_iter().map(named));
        let header = |message, wanted: &str| {
            let found = headers(message).into_iter().find(|it| it.0.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value).unwrap_or_default()
        };
        let decoded = |part: &str| {
            percent_decode_str(&part.replace('+', " ")).decode_utf8_lossy().into_owned()
        };
        let query = self.url().split_once('?').map_or("", |(_, query)| query).split_terminator('&');
        let query = query.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let query = query.map(|(name, value)| named((decoded(name), decoded(value))));
        let started =
            Timestamp::UNIX_EPOCH + Duration::try_from_secs_f64(self.wall_time).unwrap_or_default();
        let (wait, receive) = ((answered - sent).max(0.0) * 1e3, (ended - answered).max(0.0) * 1e3);
        let version = text(&response["protocol"]).to_uppercase();
        let mut entry = json!({
            "startedDateTime": format!("{started:.3}"),
            "time": wait + receive,
            "request": {
                "method": request["method"], "url": request["url"], "httpVersion": version,
                "cookies": [], "headers": listed(request), "queryString": Vec::from_iter(query),
                "headersSize": -1, "bodySize": text(&request["postData"]).len(),
            },
            "response": {
                "status": response["status"].as_u64().unwrap_or(0),
                "statusText": text(&response["statusText"]), "httpVersion": version,
                "cookies": [], "headers": listed(response),
                "content": { "size": 0, "mimeType": text(&response["mimeType"]) },
                "redirectURL": header(response, "location"), "headersSize": -1, "bodySize": -1,
                "_transferSize": self.size, "_error": self.failure,
            },
            "cache": {},
            "timings": { "send": 0, "wait": wait, "receive": receive },
            "_resourceType": self.kind,
        });
        if let Some(posted) = request.get("postData") {
            let media_type = header(request, "content-type");
            entry["request"]["postData"] = json!({ "mimeType": media_type, "text": posted });
        }
        entry
    }
}

fn headers(message: &Value) -> BTreeMap<String, String> {
    serde_json::from_value(message["headers"].clone()).unwrap_or_default()
}

/// HAR 1.2, with the bodies that Chromium still holds, and its number of entries.
pub async fn archive(chromium: &Chromium) -> (Value, usize) {
    let with_body = |entry: &Entry| {
        let mut archived = entry.archived();
        let params = json!({ "requestId": entry.id });
        let body = chromium.cdp.call(&entry.session, "Network.getResponseBody", params);
        async move {
            if let Ok(Ok(mut reply)) = timeout(BODY_PATIENCE, body).await {
                let content = &mut archived["response"]["content"];
                let mut size = text(&reply["body"]).len();
                if reply["base64Encoded"] == true {
                    content["encoding"] = "base64".into();
                    size = text(&reply["body"]).trim_end_matches('=').len() * 3 / 4;
                }
                content["size"] = size.into();
                content["text"] = reply["body"].take();
            }
            archived
        }
    };
    let pending = Vec::from_iter(chromium.memory.traffic.borrow().entries.iter().map(with_body));
    let entries = join_all(pending).await;
    let (count, creator) =
        (entries.len(), json!({ "name": "Belljar", "version": env!("CARGO_PKG_VERSION") }));
    (json!({ "log": { "version": "1.2", "creator": creator, "entries": entries } }), count)
}
