//! What outlasts a page: tabs, downloads, cookies, network rules and the browser itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::types;
use crate::AbsolutePath;

types! {
    pub struct TabsList {}

    pub struct TabsCreate {
        pub url: Option<String>,
        /// Tabs share cookies and storage only with those of the same context. A new name makes
        /// one. Without it, the tab joins the current tab's; `default` is the first.
        pub context: Option<String>,
    }

    pub struct TabsClose {
        pub index: usize,
    }

    pub struct TabsActivate {
        #[serde(deserialize_with = "number_in_path")]
        pub index: usize,
    }

    pub struct TabInfo {
        pub index: usize,
        pub url: String,
        pub title: String,
        pub is_active: bool,
        pub context: String,
    }

    pub struct DownloadsList {}

    pub struct Download {
        pub url: String,
        pub suggested_filename: String,
        /// `in_progress`, `completed` or `failed`.
        pub state: String,
        /// Set once it is complete.
        pub path: Option<String>,
        pub bytes: u64,
        pub error: Option<String>,
    }

    pub struct CookiesList {
        /// Only those that would be sent to one of these addresses, separated by commas.
        pub urls: Option<String>,
    }

    pub struct CookiesSet {
        pub cookies: Vec<Cookie>,
    }

    pub struct CookiesClear {}

    /// To set one, give `url` or `domain`.
    #[serde(rename_all = "camelCase")]
    pub struct Cookie {
        pub name: String,
        pub value: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub url: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub domain: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub path: Option<String>,
        /// Seconds since 1970, or -1 for the session.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub expires: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub http_only: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub secure: Option<bool>,
        /// `Strict`, `Lax` or `None`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub same_site: Option<String>,
    }

    pub struct StateSave {
        pub path: AbsolutePath,
    }

    pub struct StateLoad {
        pub path: AbsolutePath,
    }

    pub struct SetHeaders {
        /// They replace those set before.
        pub headers: BTreeMap<String, String>,
    }

    pub struct SetScopedHeaders {
        /// Such as `https://api.example.com`. Without a scheme, HTTPS.
        pub origin: String,
        /// They replace those set before for this origin.
        pub headers: BTreeMap<String, String>,
    }

    /// The latest route that matches is taken. With neither `response` nor `abort`, the request
    /// goes out.
    pub struct AddRoute {
        /// Part of an address, or a glob for all of it.
        pub url_pattern: String,
        pub response: Option<RouteResponse>,
        #[serde(default)]
        pub abort: bool,
    }

    pub struct RouteResponse {
        /// 200 unless given.
        pub status: Option<u16>,
        pub headers: Option<BTreeMap<String, String>>,
        pub body: Option<String>,
        /// `text/plain` unless given here or in `headers`.
        pub content_type: Option<String>,
    }

    pub struct RemoveRoute {
        pub url_pattern: String,
    }

    pub struct RequestsList {
        /// Part of an address, or a glob for all of it.
        pub filter: Option<String>,
        #[serde(default = "listed_requests")]
        pub limit: usize,
    }

    pub struct PageRequest {
        pub url: String,
        pub method: String,
        /// Such as `document`, `script` or `fetch`.
        pub resource_type: String,
        pub headers: BTreeMap<String, String>,
        pub status: Option<u16>,
        pub failure: Option<String>,
        /// Seconds since 1970.
        pub timestamp: f64,
    }

    pub struct ExportHar {
        pub save_path: AbsolutePath,
    }

    /// What is not given stays as it was.
    #[derive(Default)]
    #[serde(default)]
    pub struct BrowserRestart {
        pub mode: RestartMode,
        /// Pages that may not be opened, as `[scheme://][.]host[:port][/path]` or `*`.
        pub url_blocklist: Option<Vec<String>>,
        /// Exceptions to `url_blocklist`. The more specific entry wins.
        pub url_allowlist: Option<Vec<String>>,
        pub allow_file_selection_dialogs: Option<bool>,
        /// Such as `de-DE`.
        pub locale: Option<String>,
    }

    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum RestartMode {
        /// Keeps the process and its tabs.
        Soft,
        #[default]
        Hard,
    }

    pub struct BrowserClose {}
}

/// Where a route has a body, its path's values join that as text.
fn number_in_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let number = Value::deserialize(deserializer)?.to_string();
    number.trim_matches('"').parse().map_err(|_| de::Error::custom("expected a tab's number"))
}

fn listed_requests() -> usize {
    100
}
