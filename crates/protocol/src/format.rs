//! The versions of what Belljar stores and of the files that users write.

use std::{borrow::Cow, fmt, num::NonZeroU64};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

/// Why something that a later Belljar wrote is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TooNew {
    found: u64,
    known: u64,
}

impl TooNew {
    pub fn check(found: u64, known: u64) -> Result<(), Self> {
        if found > known { Err(Self { found, known }) } else { Ok(()) }
    }
}

impl fmt::Display for TooNew {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { found, known } = self;
        write!(out, "it needs a newer Belljar (format {found}; this one reads up to {known})")
    }
}

impl std::error::Error for TooNew {}

/// The `version` of a settings, policy or automation file. A file that states none has the first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Version;

impl Version {
    const LATEST: u64 = 1;
}

/// Reads only a file's version. In a newer file, that explains every other error.
#[derive(Deserialize)]
pub struct Versioned {
    version: u64,
}

impl Versioned {
    pub fn too_new(self) -> Option<TooNew> {
        TooNew::check(self.version, Version::LATEST).err()
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let found = NonZeroU64::deserialize(deserializer)?.get();
        TooNew::check(found, Self::LATEST).map(|()| Self).map_err(D::Error::custom)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(Self::LATEST)
    }
}

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": 1, "maximum": Self::LATEST })
    }
}
