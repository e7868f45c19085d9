//! Addresses that work from where the caller is, and for clients that cannot send a key.

use http::{HeaderMap, Uri};

use crate::{app::App, auth::Target, https, parameters::query_pairs};

pub struct Links {
    /// `s` if the caller uses TLS.
    secure: &'static str,
    /// The host, and the path that leads to the sandbox's routes.
    base: String,
    /// A query that holds the ticket.
    ticket: String,
}

impl Links {
    pub fn new(app: &App, target: &Target, headers: &HeaderMap, uri: &Uri) -> Self {
        let first = |name| https::first(headers, name);
        let (secure, host) = (https::is_secure(headers), first("host").unwrap_or_default());
        let prefix = first("x-forwarded-prefix").unwrap_or_default().trim_end_matches('/');
        // A ticket buys no other, so its holder gets the same one back.
        let own = || query_pairs(uri).find(|(name, _)| name == "ticket").map(|pair| pair.1.into());
        let ticket = target.ticket(app).ok().or_else(own).map(|ticket| ("ticket", ticket));
        Self {
            secure: if secure { "s" } else { "" },
            base: format!("{host}{prefix}{}", split_sandbox(uri).0),
            ticket: form_urlencoded::Serializer::new(String::new()).extend_pairs(ticket).finish(),
        }
    }

    /// The way to a WebSocket of the browser, given its address in the sandbox.
    pub fn devtools(&self, inner: &str) -> String {
        let Self { secure, base, ticket } = self;
        format!("ws{secure}://{base}/cdp{}?{ticket}", devtools_path(inner))
    }

    pub fn viewer(&self) -> String {
        let Self { secure, base, ticket } = self;
        format!("http{secure}://{base}/vnc/index.html?autoconnect=true&{ticket}")
    }
}

/// Nothing else of an address is used, since the sandbox chose it.
pub fn devtools_path(inner: &str) -> String {
    let rest = inner.split_once("/devtools/").unwrap_or_default().1;
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "/-".contains(*c);
    format!("/devtools/{}", rest.chars().take_while(is_plain).collect::<String>())
}

/// The path's `/s/{sandbox}`, if it has one, and the rest.
pub fn split_sandbox(uri: &Uri) -> (&str, &str) {
    let path = uri.path();
    let id = path.strip_prefix("/s/").and_then(|rest| rest.find('/'));
    path.split_at(id.map_or(0, |length| "/s/".len() + length))
}
