//! What callers have asked to be done to requests: headers, routes and blocked pages.

use std::{collections::BTreeMap, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use belljar_protocol::{
    Error, Result,
    browser::{AddRoute, RouteResponse, SetScopedHeaders},
};
use futures_util::future::join_all;
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    cdp::text,
    chromium::Chromium,
    patterns::{self, Address, Filter},
    tab::Tab,
};

type Headers = BTreeMap<String, String>;

const MOST_ROUTES: usize = 256;
/// A tab that is busy for longer takes new rules once it is free.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Rules {
    headers: Headers,
    scoped: Vec<(Address, Headers)>,
    routes: Vec<AddRoute>,
    blocked: Vec<Filter>,
    allowed: Vec<Filter>,
}

fn check(field: &str, headers: &Headers) -> Result<()> {
    let is_bad = |(name, value): &(&String, &String)| {
        HeaderName::try_from(*name).is_err() || HeaderValue::try_from(*value).is_err()
    };
    match headers.iter().find(is_bad) {
        Some((name, _)) => Err(Error::invalid(field, format_args!("{name:?} is no valid header"))),
        None => Ok(()),
    }
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && !self.intercepts()
    }

    fn intercepts(&self) -> bool {
        !(self.scoped.is_empty() && self.routes.is_empty() && self.blocked.is_empty())
    }

    /// Drops all but the lists, and replaces those that are given.
    pub fn restart(
        &mut self,
        block: Option<Vec<String>>,
        allow: Option<Vec<String>>,
    ) -> Result<()> {
        let block = block.map(|list| Filter::list("url_blocklist", &list)).transpose()?;
        let allow = allow.map(|list| Filter::list("url_allowlist", &list)).transpose()?;
        let Self { blocked, allowed, .. } = std::mem::take(self);
        (self.blocked, self.allowed) = (block.unwrap_or(blocked), allow.unwrap_or(allowed));
        Ok(())
    }

    pub fn set_headers(&mut self, headers: Headers) -> Result<()> {
        check("headers", &headers)?;
        self.headers = headers;
        Ok(())
    }

    pub fn set_scoped(
        &mut self,
        SetScopedHeaders { origin, headers }: SetScopedHeaders,
    ) -> Result<()> {
        check("headers", &headers)?;
        let mut origin = Address::read(&origin)
            .filter(|origin| !origin.host.is_empty() && !origin.host.contains('*'))
            .ok_or_else(|| Error::invalid("origin", "expected one such as https://example.com"))?;
        if origin.scheme.is_empty() {
            origin.scheme = "https".into();
        }
        self.scoped.retain(|(other, _)| other.origin() != origin.origin());
        self.scoped.extend((!headers.is_empty()).then_some((origin, headers)));
        Ok(())
    }

    pub fn add_route(&mut self, route: AddRoute) -> Result<()> {
        if let Some(RouteResponse { status, headers, .. }) = &route.response {
            headers.iter().try_for_each(|headers| check("response.headers", headers))?;
            if status.is_some_and(|status| !(200..600).contains(&status)) {
                return Err(Error::invalid("response.status", "expected 200 to 599"));
            }
        }
        self.routes.retain(|other| other.url_pattern != route.url_pattern);
        if self.routes.len() >= MOST_ROUTES {
            return Err(Error::refused(format_args!("there are {MOST_ROUTES} routes; remove one")));
        }
        self.routes.push(route);
        Ok(())
    }

    pub fn remove_route(&mut self, pattern: &str) -> Result<()> {
        let at = self.routes.iter().position(|route| route.url_pattern == pattern);
        let missing = || Error::not_found(format_args!("no route has the pattern {pattern:?}"));
        self.routes.remove(at.ok_or_else(missing)?);
        Ok(())
    }

    pub fn blocks(&self, url: &str) -> bool {
        let address = Address::read(url).filter(|address| !address.scheme.is_empty());
        let best = |list: &[Filter]| list.iter().filter_map(|it| it.fit(address.as_ref()?)).max();
        best(&self.blocked) > best(&self.allowed)
    }

    /// The command that lets a paused request go on.
    fn decide(&self, paused: &Value) -> (&'static str, Value) {
        let request = &paused["request"];
        let url = text(&request["url"]);
        let fail = |reason: &str| ("Fetch.failRequest", json!({ "errorReason": reason }));
        if paused["resourceType"] == "Document" && self.blocks(url) {
            return fail("BlockedByClient");
        }
        match self.routes.iter().rev().find(|route| patterns::matches(&route.url_pattern, url)) {
            Some(AddRoute { abort: true, .. }) => return fail("Failed"),
            Some(AddRoute { response: Some(response), .. }) => {
                return ("Fetch.fulfillRequest", answer(response, request));
            }
            _ => {}
        }
        let address = Address::read(url).unwrap_or_default();
        let scoped = self.scoped.iter().find(|(origin, _)| origin.origin() == address.origin());
        // Chromium drops them at a redirect, which is paused and decided anew.
        let params = scoped.map_or(json!({}), |(_, added)| {
            let own = serde_json::from_value(request["headers"].clone()).unwrap_or_default();
            json!({ "headers": merged(own, added) })
        });
        ("Fetch.continueRequest", params)
    }
}

/// As the protocol lists them.
fn merged(mut headers: Headers, over: &Headers) -> Vec<Value> {
    headers.retain(|name, _| over.keys().all(|other| !other.eq_ignore_ascii_case(name)));
    headers
        .iter()
        .chain(over)
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect()
}

/// A route's answer is readable from any origin, as the caller means the page to have it.
fn answer(response: &RouteResponse, request: &Value) -> Value {
    let asked = |name: &str| request["headers"][name].as_str().map(String::from);
    let content_type = response.content_type.clone().unwrap_or("text/plain".into());
    let mut headers = Headers::from([("Content-Type".into(), content_type)]);
    let mut allow = |what: &str, value: Option<String>| {
        headers.extend(value.map(|value| (format!("Access-Control-Allow-{what}"), value)));
    };
    allow("Origin", asked("Origin"));
    allow("Credentials", asked("Origin").map(|_| "true".into()));
    allow("Methods", asked("Access-Control-Request-Method"));
    allow("Headers", asked("Access-Control-Request-Headers"));
    let is_preflight = asked("Access-Control-Request-Method").is_some();
    let status = response.status.filter(|_| !is_preflight).unwrap_or(200);
    let phrase = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    json!({
        "responseCode": status,
        "responsePhrase": phrase.unwrap_or("Unknown"),
        "responseHeaders": merged(headers, &response.headers.clone().unwrap_or_default()),
        "body": BASE64_STANDARD.encode(response.body.as_deref().unwrap_or_default()),
    })
}

pub fn decide(chromium: &Chromium, tab: &Tab, session: &str, paused: &Value) {
    let (method, mut params) = if tab.is_scratch.get() {
        let headers = [json!({ "name": "Content-Type", "value": "text/html" })];
        (
            "Fetch.fulfillRequest",
            json!({ "responseCode": 200, "responseHeaders": headers, "body": "" }),
        )
    } else {
        chromium.memory.rules.borrow().decide(paused)
    };
    params["requestId"] = paused["requestId"].clone();
    chromium.cdp.tell(session, method, params);
}

/// Sends the rules to one target. Requests are paused only while a rule needs that.
pub fn apply(chromium: &Chromium, session: &str) -> impl Future + use<> {
    let (rules, cdp) = (chromium.memory.rules.borrow(), &chromium.cdp);
    let intercepts = rules.intercepts();
    join_all([
        cdp.call(session, "Network.setExtraHTTPHeaders", json!({ "headers": rules.headers })),
        cdp.call(session, "Network.setBypassServiceWorker", json!({ "bypass": intercepts })),
        cdp.call(session, "Network.setCacheDisabled", json!({ "cacheDisabled": intercepts })),
        cdp.call(session, if intercepts { "Fetch.enable" } else { "Fetch.disable" }, json!({})),
    ])
}

pub async fn apply_everywhere(chromium: &Chromium) {
    let sent = Vec::from_iter(chromium.live_sessions().iter().map(|it| apply(chromium, it)));
    timeout(PATIENCE, join_all(sent)).await.ok();
}
