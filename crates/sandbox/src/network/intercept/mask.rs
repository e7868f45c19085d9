//! Overwrites secrets in what a server sends. Lengths stay, so `Content-Length` and ranges hold.

use std::{io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use belljar_protocol::wire::{self, Body};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::HeaderValue;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::secrets::MIN_LENGTH;

const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone)]
pub struct Mask(Arc<[Finder<'static>]>);

impl Mask {
    pub fn new<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let mut all: Vec<_> = values.filter(|it| it.len() >= MIN_LENGTH).flat_map(forms).collect();
        all.sort();
        all.dedup();
        Self(all.iter().map(|form| Finder::new(form).into_owned()).collect())
    }

    pub fn apply(&self, bytes: &mut [u8]) {
        for finder in &*self.0 {
            let mut from = 0;
            while let Some(found) = finder.find(&bytes[from..]) {
                let start = from + found;
                from = start + finder.needle().len();
                bytes[start..from].fill(b'*');
            }
        }
    }

    pub fn in_header(&self, value: &mut HeaderValue) {
        let mut bytes = value.as_bytes().to_vec();
        self.apply(&mut bytes);
        *value = HeaderValue::from_bytes(&bytes).expect("a header may have asterisks");
    }

    /// Trailers are dropped.
    pub fn in_body(self, body: Incoming) -> Body {
        if body.is_end_stream() {
            return wire::full("");
        }
        let start = Some((self, body.into_data_stream(), BytesMut::new()));
        wire::streamed(stream::unfold(start, |state| async {
            let (mask, mut chunks, mut held) = state?;
            match chunks.next().await {
                Some(Ok(chunk)) => {
                    Some((Ok(mask.pass(&mut held, &chunk)), Some((mask, chunks, held))))
                }
                Some(Err(error)) => {
                    // An error discards what hyper has not had a turn to write.
                    tokio::task::yield_now().await;
                    Some((Err(io::Error::other(error)), None))
                }
                None => Some((Ok(held.freeze()), None)),
            }
        }))
    }

    /// Holds back only an end that a secret begins with, so that a stream's events are not delayed.
    fn pass(&self, held: &mut BytesMut, chunk: &[u8]) -> Bytes {
        held.extend_from_slice(chunk);
        self.apply(held);
        let begun = self.0.iter().map(Finder::needle).filter_map(|needle| {
            let earliest = held.len().saturating_sub(needle.len() - 1);
            (earliest..held.len()).find(|start| needle.starts_with(&held[*start..]))
        });
        let safe = begun.min().unwrap_or(held.len());
        held.split_to(safe).freeze()
    }
}

/// As it is, in JSON, in a URL, and in Base64 after a user's name of any length.
fn forms(value: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(value).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let mut forms = vec![value.into(), in_json.into(), in_json.replace('/', "\\/")];
    forms.push(utf8_percent_encode(value, IN_URL).to_string());
    for before in 0..3 {
        let encoded = BASE64_STANDARD.encode([&[0; 2][..before], value.as_bytes()].concat());
        // Only the digits that the value alone decides.
        forms.push(encoded[(before * 8).div_ceil(6)..(before + value.len()) * 8 / 6].into());
    }
    forms
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "sk-a/b+c\"0123456789";

    #[test]
    fn a_value_is_found_however_the_stream_is_cut() {
        let (mask, text) = (Mask::new([VALUE].into_iter()), format!("sk {VALUE}{VALUE} s\n"));
        for size in 1..=text.len() {
            let mut held = BytesMut::new();
            let passed = text.as_bytes().chunks(size).flat_map(|chunk| mask.pass(&mut held, chunk));
            let expected = text.replace(VALUE, &"*".repeat(VALUE.len()));
            assert_eq!(passed.collect::<Vec<_>>(), expected.as_bytes());
        }
    }

    #[test]
    fn basic_credentials_are_found() {
        for user in ["a:", "ab:", "abc:"] {
            let mut encoded = BASE64_STANDARD.encode(format!("{user}{VALUE}")).into_bytes();
            Mask::new([VALUE].into_iter()).apply(&mut encoded);
            assert!(
                encoded.iter().filter(|byte| **byte == b'*').count() >= VALUE.len() * 4 / 3 - 1
            );
        }
    }
}
