//! Each sender's signature, and what its payloads mean.

mod github;
mod linear;
mod slack;
mod webhook;

use aws_lc_rs::hmac;
use belljar_protocol::{Code, Error, Result};
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;

use crate::{Source, event::Event};

/// A request whose signature holds.
pub struct Delivery {
    pub event: Event,
    /// It is a repeat if any of these was seen. At least one lies within the signed bytes.
    pub keys: Vec<Vec<u8>>,
    /// What Slack wants back when it checks the URL.
    pub challenge: Option<String>,
}

impl Delivery {
    fn new(event: Event, keys: impl IntoIterator<Item = String>) -> Self {
        let keys = keys.into_iter().filter(|key| !key.is_empty()).map(Vec::from).collect();
        Self { event, keys, challenge: None }
    }
}

/// Nothing is parsed before the signature is checked.
pub fn open(source: Source, secret: &str, headers: &HeaderMap, body: &[u8]) -> Result<Delivery> {
    let request = Request { headers, body };
    match source {
        Source::Github => github::open(secret, &request),
        Source::Slack => slack::open(secret, &request),
        Source::Linear => linear::open(secret, &request),
        Source::Webhook | Source::Cron | Source::Manual => webhook::open(secret, &request),
    }
}

pub fn read(source: Source, kind: &str, payload: Value) -> Event {
    match source {
        Source::Github => github::read(kind, payload),
        Source::Slack => slack::read(payload),
        Source::Linear => linear::read(payload),
        Source::Webhook | Source::Cron | Source::Manual => webhook::read(payload),
    }
}

struct Request<'a> {
    headers: &'a HeaderMap,
    body: &'a [u8],
}

impl Request<'_> {
    /// Empty if it is absent.
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Whether `tag` is the HMAC-SHA256 of `before` and the body, compared in constant time.
    fn is_signed(&self, key: &[u8], before: &str, tag: &[u8]) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, key);
        hmac::verify(&key, &[before.as_bytes(), self.body].concat(), tag).is_ok()
    }

    fn check_hex(&self, header: &str, scheme: &str, secret: &str, before: &str) -> Result<()> {
        let tag = self.header(header).strip_prefix(scheme).and_then(|tag| hex::decode(tag).ok());
        let holds = tag.is_some_and(|tag| self.is_signed(secret.as_bytes(), before, &tag));
        holds.then_some(()).ok_or_else(|| unsigned(header))
    }
}

fn unsigned(header: &str) -> Error {
    Error::new(
        Code::Unauthorized,
        format_args!("{header} is missing, or does not match the secret"),
    )
}

fn check_time(seconds: Option<i64>, window: u64) -> Result<()> {
    match seconds.is_some_and(|sent| sent.abs_diff(Timestamp::now().as_second()) <= window) {
        true => Ok(()),
        false => Err(Error::new(
            Code::Unauthorized,
            format_args!(
                "its timestamp is missing, or more than {window} s from this server's clock"
            ),
        )),
    }
}

fn json(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::refused(format_args!("the body is not JSON: {error}")))
}

#[test]
fn githubs_published_signature_holds() {
    let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    let headers = HeaderMap::from_iter([("x".parse().unwrap(), signature.parse().unwrap())]);
    let check = |body| {
        Request { headers: &headers, body }.check_hex(
            "x",
            "sha256=",
            "It's a Secret to Everybody",
            "",
        )
    };
    assert!(check(b"Hello, World!").is_ok() && check(b"Hello, World?").is_err());
}
