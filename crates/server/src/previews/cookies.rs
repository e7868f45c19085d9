//! Belljar's cookies, among those of the applications in a sandbox.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, header::COOKIE};

/// Then comes the server's port, as cookies ignore it and two servers can have sandboxes of one id.
const PREFIX: &str = "belljar-";

pub struct Cookie<'a> {
    pub port: u16,
    pub value: &'a str,
    pub path: &'a str,
    pub lifetime: Duration,
    pub secure: bool,
    /// For a frame in another site's page, which gets no other kind.
    pub framed: bool,
}

impl Cookie<'_> {
    pub fn header(&self) -> String {
        let Self { port, value, path, lifetime, secure, framed } = self;
        let reach = match (framed, secure) {
            (true, _) => "SameSite=None; Secure; Partitioned",
            (false, true) => "SameSite=Lax; Secure",
            (false, false) => "SameSite=Lax",
        };
        let age = lifetime.as_secs();
        format!("{PREFIX}{port}={value}; Path={path}; Max-Age={age}; HttpOnly; {reach}")
    }
}

/// The values of Belljar's cookies. A page can add to them, so each needs checking.
pub fn ours(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let all = headers.get_all(COOKIE).into_iter().flat_map(parts);
    all.filter(|pair| is_ours(pair))
        .filter_map(|pair| Some(str::from_utf8(pair).ok()?.split_once('=')?.1))
}

pub fn without_ours(cookies: &HeaderValue) -> Option<HeaderValue> {
    joined(parts(cookies).filter(|pair| !is_ours(pair)))
}

/// An application's `Set-Cookie`, kept to its own host name. `None` if it would replace Belljar's.
pub fn confined(cookie: &HeaderValue) -> Option<HeaderValue> {
    let is_domain = |part: &[u8]| {
        let name = part.split(|byte| *byte == b'=').next().unwrap_or_default();
        name.trim_ascii().eq_ignore_ascii_case(b"domain")
    };
    let mut parts = parts(cookie);
    let pair = parts.next().filter(|pair| !is_ours(pair))?;
    joined([pair].into_iter().chain(parts.filter(|part| !is_domain(part))))
}

fn is_ours(pair: &[u8]) -> bool {
    pair.starts_with(PREFIX.as_bytes())
}

/// As bytes, since applications put UTF-8 in cookies.
fn parts(header: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    header.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii)
}

fn joined<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Option<HeaderValue> {
    let text = parts.collect::<Vec<_>>().join(&b"; "[..]);
    HeaderValue::from_bytes(&text).ok().filter(|value| !value.is_empty())
}
