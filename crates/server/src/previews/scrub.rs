//! What must not pass between a caller and a server in a sandbox, in either direction.

use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    header::{
        AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, COOKIE, REFERER,
        REFERRER_POLICY, SET_COOKIE, TRANSFER_ENCODING,
    },
};

use super::{PORT_HEADER, cookies};
use crate::{app::App, auth::QUERY_NAMES};

const HOP_BY_HOP: &[&str] = &[
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// The beginnings of headers that a proxy in front of the server would obey.
const FOR_PROXIES: &[&str] = &["x-accel-redirect", "x-sendfile"];
/// The beginnings of headers that act on a whole origin, or open it to others.
const FOR_THE_ORIGIN: &[&str] = &[
    "accept-ch",
    "access-control-",
    "alt-svc",
    "clear-site-data",
    "nel",
    "refresh",
    "report-to",
    "reporting-endpoints",
    "service-worker-allowed",
    "set-cookie",
    "strict-transport-security",
    "use-as-dictionary",
    "www-authenticate",
];

/// Whose origin a request came to.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// Every credential and cookie there is the server's, or that of a proxy in front of it.
    Server,
    /// The application there may have credentials and cookies of its own.
    Preview,
}

/// The query of `uri` without credentials, with its `?` unless nothing is left.
pub fn query(app: &App, origin: Origin, uri: &Uri) -> String {
    let Some(query) = uri.query() else { return String::new() };
    let is_credential = |pair: &str| {
        form_urlencoded::parse(pair.as_bytes()).any(|(name, value)| {
            QUERY_NAMES.contains(&&*name) && (origin == Origin::Server || app.knows_secret(&value))
        })
    };
    let kept: Vec<_> = query.split('&').filter(|pair| !is_credential(pair)).collect();
    if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) }
}

pub fn request(app: &App, origin: Origin, headers: &mut HeaderMap) {
    hop_by_hop(headers);
    headers.remove(PORT_HEADER);
    headers.remove("x-aio-api-key");
    headers.remove("x-belljar-session");
    for name in [AUTHORIZATION, HeaderName::from_static("x-api-key")] {
        edit(headers, &name, |value| {
            let is_foreign = origin == Origin::Preview && !app.knows_header(&name, value);
            is_foreign.then(|| value.clone())
        });
    }
    edit(headers, &COOKIE, |value| {
        cookies::without_ours(value).filter(|_| origin == Origin::Preview)
    });
    // The address of the page that made the request.
    edit(headers, &REFERER, |value| {
        let uri = Uri::try_from(value.as_bytes()).ok()?;
        let whole = uri.query().map_or(0, |query| 1 + query.len());
        (query(app, origin, &uri).len() == whole).then(|| value.clone())
    });
}

pub fn reply(origin: Origin, headers: &mut HeaderMap) {
    hop_by_hop(headers);
    remove_starting(headers, FOR_PROXIES);
    match origin {
        Origin::Preview => edit(headers, &SET_COOKIE, cookies::confined),
        Origin::Server => {
            remove_starting(headers, FOR_THE_ORIGIN);
            headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
            // The URL may hold a key.
            headers.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
        }
    }
}

fn hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let lists = headers.get_all(CONNECTION).into_iter().filter_map(|list| list.to_str().ok());
    let named: Vec<HeaderName> =
        lists.flat_map(|list| list.split(',')).filter_map(|it| it.trim().parse().ok()).collect();
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP.iter().copied()) {
        headers.remove(name);
    }
}

fn remove_starting(headers: &mut HeaderMap, starts: &[&str]) {
    let is_listed = |name: &&HeaderName| starts.iter().any(|it| name.as_str().starts_with(it));
    for name in headers.keys().filter(is_listed).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Replaces each value of the header `name` by what `change` makes of it.
fn edit(
    headers: &mut HeaderMap,
    name: &HeaderName,
    change: impl Fn(&HeaderValue) -> Option<HeaderValue>,
) {
    let changed: Vec<_> = headers.get_all(name).into_iter().filter_map(change).collect();
    headers.remove(name);
    headers.extend(changed.into_iter().map(|value| (name.clone(), value)));
}
