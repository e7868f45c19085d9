//! SHA-256 digests, which name every part of an image.

use std::{
    fmt,
    io::{self, Read, Write},
};

use aws_lc_rs::digest::{Context, SHA256};
use belljar_protocol::to_hex;
use serde::{Deserialize, Serialize};

use crate::malformed;

/// Its text is known to be 64 hexadecimal digits, so it is safe in a path or URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_bytes(aws_lc_rs::digest::digest(&SHA256, bytes).as_ref())
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        Self(to_hex(bytes))
    }

    pub(crate) fn from_hex(hex: &str) -> Option<Self> {
        let is_digit = |digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
        (hex.len() == 64 && hex.bytes().all(is_digit)).then(|| Self(hex.into()))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }

    /// As lists show it.
    pub fn short(&self) -> &str {
        &self.0[..12]
    }

    pub(crate) fn expect(&self, found: &Self) -> io::Result<()> {
        match self == found {
            true => Ok(()),
            false => Err(malformed(format_args!("what should have the digest {self} has {found}"))),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digest = text.strip_prefix("sha256:").and_then(Self::from_hex);
        digest.ok_or_else(|| format!("{text:.80?} is not \"sha256:\" and 64 hexadecimal digits"))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sha256:{}", self.0)
    }
}

/// Digests what is read or written through it.
pub(crate) struct Digesting<R>(R, Context);

impl<R> Digesting<R> {
    pub fn new(source: R) -> Self {
        Self(source, Context::new(&SHA256))
    }

    pub fn finish(self) -> Digest {
        Digest::from_bytes(self.1.finish().as_ref())
    }
}

impl<R: Read> Read for Digesting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(&buffer[..length]);
        Ok(length)
    }
}

impl<W: Write> Write for Digesting<W> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let length = self.0.write(buffer)?;
        self.1.update(&buffer[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
