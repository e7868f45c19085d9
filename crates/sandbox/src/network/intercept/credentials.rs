//! Replaces placeholders in a request's headers.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue};

use crate::secrets::Usable;

/// Part of the name of a header that carries credentials. A server guards those, whereas it may
/// keep, publish or quote in pieces what it finds in any other.
const SIGNS: &[&str] = &["auth", "cookie", "credential", "key", "pass", "secret", "token"];

/// Returns the names of the secrets that it put in.
pub fn fill<'a>(headers: &mut HeaderMap, secrets: &'a [Usable]) -> BTreeSet<&'a str> {
    let mut used = BTreeSet::new();
    let mut replace = |text: &str| {
        let mut filled = text.to_owned();
        for secret in secrets.iter().filter(|it| it.may_be_sent && text.contains(&it.placeholder)) {
            used.insert(&*secret.name);
            filled = filled.replace(&secret.placeholder, &secret.value);
        }
        (filled != text).then_some(filled)
    };
    for (name, value) in headers.iter_mut() {
        let is_credential = SIGNS.iter().any(|sign| name.as_str().contains(sign));
        let Some(text) = value.to_str().ok().filter(|_| is_credential) else { continue };
        let filled = match basic(text) {
            Some(pair) => {
                replace(&pair).map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)))
            }
            None => replace(text),
        };
        if let Some(filled) = filled.and_then(|filled| HeaderValue::try_from(filled).ok()) {
            *value = filled;
        }
    }
    used
}

/// The `user:password` of Basic credentials.
fn basic(text: &str) -> Option<String> {
    let (_, encoded) =
        text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}
