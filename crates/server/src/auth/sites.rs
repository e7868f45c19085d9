//! Keeps web pages out: those that point their own name at this server (DNS rebinding), and those
//! that open a WebSocket or post a form to it from another site.

use std::net::IpAddr;

use belljar_protocol::{Code, Error, Result};
use http::{
    HeaderMap, HeaderValue, Uri,
    header::{ACCEPT_LANGUAGE, HOST, ORIGIN, USER_AGENT},
    uri::Authority,
};
use tower_http::cors::{AllowHeaders, AllowMethods, CorsLayer, ExposeHeaders};

use crate::https::FORWARDED_HOST;

pub struct Sites {
    hosts: Vec<Authority>,
    origins: Vec<HeaderValue>,
}

impl Sites {
    pub fn new(hosts: &[String], origins: &[String]) -> Result<Self> {
        let hosts = hosts.iter().map(|text| {
            text.parse().ok().filter(|_| !text.contains('*')).ok_or_else(|| {
                let cause = format_args!("{text:?} is not a host name such as belljar.example.com");
                Error::invalid("server.allowed_hosts", cause)
            })
        });
        let origins = origins.iter().map(|text| {
            origin(text).ok_or_else(|| {
                let cause = format_args!("{text:?} is not an origin such as https://example.com");
                Error::invalid("server.allowed_origins", cause)
            })
        });
        Ok(Self { hosts: hosts.collect::<Result<_>>()?, origins: origins.collect::<Result<_>>()? })
    }

    /// Makes `Host` the name that the client used. A rebound page can claim any name in
    /// `X-Forwarded-Host`, but its real one comes after that, there or in `Host`. So the names are
    /// followed back only as far as the first that is not this server's.
    pub fn follow_proxies(&self, headers: &mut HeaderMap) {
        if !headers.contains_key(FORWARDED_HOST) {
            return;
        }
        let lines = headers.get_all(FORWARDED_HOST).iter().chain(headers.get(HOST));
        let names = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
        let mut names = names.map(<[u8]>::trim_ascii);
        let is_ours =
            |name: &[u8]| Authority::try_from(name).is_ok_and(|it| self.serves(it.host()));
        let first = names.next();
        let used = names.rfind(|name| !is_ours(name)).or(first);
        if let Some(host) = used.and_then(|name| HeaderValue::from_bytes(name).ok()) {
            headers.insert(HOST, host);
        }
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<()> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.ok_or_else(|| Error::refused("the Host header is missing or malformed"))?;
        if !self.serves(host.host()) {
            return Err(unlisted("host", &host.host(), "allowed_hosts"));
        }
        match headers.get(ORIGIN) {
            Some(origin) if !same_origin(origin, &host) && !self.origins.contains(origin) => {
                Err(unlisted("origin", origin, "allowed_origins"))
            }
            _ => Ok(()),
        }
    }

    /// Whether a page that is neither the server's nor listed could have had a browser send this.
    /// A link or an image makes a request with no `Origin`.
    pub fn may_be_from_another_site(&self, headers: &HeaderMap) -> bool {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        match (headers.get(ORIGIN), headers.get("sec-fetch-site")) {
            (Some(origin), _) if self.origins.contains(origin) => false,
            (_, Some(site)) => site != "same-origin" && site != "none",
            (Some(origin), None) => !host.is_some_and(|host| same_origin(origin, &host)),
            // Browsers say where a request is from only to secure and local addresses. Headless
            // ones may name no language, and media players no browser. Node's `fetch` sends `*`.
            (None, None) => {
                let agent = headers.get(USER_AGENT);
                agent.is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"))
                    || headers.get(ACCEPT_LANGUAGE).is_some_and(|it| it != "*")
            }
        }
    }

    pub fn origins(&self) -> &[HeaderValue] {
        &self.origins
    }

    /// Lets pages on the listed origins read replies.
    pub fn cors(&self) -> Option<CorsLayer> {
        (!self.origins.is_empty()).then(|| {
            CorsLayer::new()
                .allow_origin(self.origins.clone())
                .allow_methods(AllowMethods::mirror_request())
                .allow_headers(AllowHeaders::mirror_request())
                .expose_headers(ExposeHeaders::any())
        })
    }

    /// Rebinding needs a name, so any address is safe.
    pub fn serves(&self, name: &str) -> bool {
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.eq_ignore_ascii_case("localhost")
            || self.hosts.iter().any(|allowed| allowed.host().eq_ignore_ascii_case(name))
    }
}

/// `text` as a browser would send it.
fn origin(text: &str) -> Option<HeaderValue> {
    let uri: Uri = text.to_ascii_lowercase().parse().ok()?;
    let (scheme, authority) = (uri.scheme_str()?, uri.authority()?);
    let site = match (scheme, authority.port_u16()) {
        ("http", Some(80)) | ("https", Some(443)) => authority.host(),
        _ => authority.as_str(),
    };
    let origin = format!("{scheme}://{site}").try_into().ok();
    origin.filter(|_| uri.path() == "/" && !site.contains('*'))
}

/// Either scheme passes, as a proxy may have ended TLS.
fn same_origin(origin: &HeaderValue, host: &Authority) -> bool {
    let origin = origin.as_bytes();
    let site = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
    site.is_some_and(|site| site.eq_ignore_ascii_case(host.as_str().as_bytes()))
}

fn unlisted(what: &str, value: &dyn std::fmt::Debug, setting: &str) -> Error {
    Error::new(
        Code::Forbidden,
        format_args!(
            "the {what} {value:?} is not allowed; if it is yours, add it to server.{setting} in \
             belljar.toml"
        ),
    )
}
