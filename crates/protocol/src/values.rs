//! Values that are checked as they are read, so that an error names their field.

use std::{borrow::Cow, fmt, ops::Deref, path::Path, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// For `#[serde(default = ..)]`.
pub fn yes() -> bool {
    true
}

/// `bytes` random bytes from the kernel, in hexadecimal.
pub fn random_id(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the kernel provides random bytes");
    to_hex(&random)
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A path that starts with `/`.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct AbsolutePath(String);

impl AbsolutePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for AbsolutePath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        if path.contains('\0') {
            Err("a path cannot contain a NUL character".into())
        } else if !path.starts_with('/') {
            Err(format!("{path:?} is not an absolute path"))
        } else {
            Ok(Self(path))
        }
    }
}

impl FromStr for AbsolutePath {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        path.to_owned().try_into()
    }
}

impl Deref for AbsolutePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl AsRef<Path> for AbsolutePath {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl fmt::Display for AbsolutePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Keeps `now + duration` representable.
const MAX_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

/// A number of seconds, possibly fractional.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(inline)]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        if seconds >= 0.0 {
            Ok(Self(Duration::from_secs_f64(seconds.min(MAX_SECONDS))))
        } else {
            Err(format!("expected zero or more seconds, got {seconds}"))
        }
    }
}

impl From<Seconds> for f64 {
    fn from(seconds: Seconds) -> f64 {
        seconds.0.as_secs_f64()
    }
}

/// A length of time: seconds, or text such as `90s`, `15m`, `2h` or `7d`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span(pub Duration);

const TIME_UNITS: &[(&str, u64)] = &[("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)];

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = scaled(text, TIME_UNITS).ok_or_else(|| {
            format!("{text:?} is not a length of time such as 90s, 15m, 2h or 7d")
        })?;
        Ok(Self(Seconds::try_from(seconds)?.0))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match exact_unit(self.0.as_secs(), TIME_UNITS) {
            Some((count, unit)) if self.0.subsec_nanos() == 0 => write!(f, "{count}{unit}"),
            _ => write!(f, "{}s", self.0.as_secs_f64()),
        }
    }
}

/// An amount of data: bytes, or text such as `512M` or `2GiB`. Units are powers of 1024.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

const SIZE_UNITS: &[(&str, u64)] =
    &[("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)];

impl ByteSize {
    /// For people: `1.5 GiB`.
    pub fn rounded(self) -> String {
        match SIZE_UNITS.iter().find(|(_, size)| self.0 >= *size) {
            Some((unit, size)) => format!("{:.1} {unit}iB", self.0 as f64 / *size as f64),
            None => format!("{} B", self.0),
        }
    }
}

impl FromStr for ByteSize {
    type Err = String;

    #[expect(clippy::cast_possible_truncation, reason = "a fraction of a byte is dropped")]
    fn from_str(text: &str) -> Result<Self, String> {
        let short = text.trim().trim_end_matches(['b', 'B']).trim_end_matches(['i', 'I']);
        scaled(short, SIZE_UNITS)
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("{text:?} is not a size such as 512M or 2G"))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = exact_unit(self.0, SIZE_UNITS).unwrap_or((self.0, ""));
        write!(f, "{count}{unit}")
    }
}

fn scaled(text: &str, units: &[(&str, u64)]) -> Option<f64> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text[number.len()..] {
        "" => 1,
        unit => units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?.1,
    };
    let number: f64 = number.trim().parse().ok()?;
    (number >= 0.0).then_some(number * scale as f64)
}

fn exact_unit(value: u64, units: &[(&'static str, u64)]) -> Option<(u64, &'static str)> {
    let (unit, size) = units.iter().find(|(_, size)| value > 0 && value.is_multiple_of(*size))?;
    Some((value / size, unit))
}

/// Written as text, read from text or a bare number.
macro_rules! number_or_text {
    ($type:ident, $description:literal) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match serde_json::Value::deserialize(deserializer)? {
                    serde_json::Value::String(text) => text.parse(),
                    other => other.to_string().parse(),
                }
                .map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "description": $description })
            }
        }
    };
}
number_or_text!(Span, "Seconds, or text such as 90s, 15m, 2h or 7d.");
number_or_text!(ByteSize, "Bytes, or text such as 512M or 2G (powers of 1024).");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for text in ["512M", "512m", "512 MiB", "512MB", "512Mi", "0.5G", "536870912"] {
            assert_eq!(text.parse(), Ok(ByteSize(512 << 20)), "{text}");
        }
        for text in ["", "M", "-1", "12X", "lots", "inf"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
        assert_eq!(ByteSize(1536 << 20).to_string(), "1536M");
    }

    #[test]
    fn spans_survive_a_round_trip() {
        for text in ["90s", "15m", "2h", "7d", "0.25s", "0s"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
        assert_eq!(serde_json::from_str::<Span>("120").unwrap().to_string(), "2m");
    }
}
