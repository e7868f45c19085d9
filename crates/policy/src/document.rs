//! A policy as it is written, and the built-in profiles.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use belljar_protocol::format::{Version, Versioned};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    model::Program,
    network::{Destination, NetworkMode, Otherwise},
    rule::Rule,
    text::wildcard,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// Allows what is contained and can be undone, and stops the rest.
    #[default]
    Dev,
    /// Allows reading, and asks for all else.
    Strict,
    /// Allows reading, and denies all else.
    ReadOnly,
    /// Allows everything. The kernel boundary and the log remain.
    Off,
}

macro_rules! profile_files {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../profiles/", $name, ".yaml")),
            include_str!(concat!(env!("OUT_DIR"), "/", $name, ".json")),
        )
    };
}

impl Profile {
    pub const ALL: [Self; 4] = [Self::Dev, Self::Strict, Self::ReadOnly, Self::Off];

    fn files(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Dev => profile_files!("dev"),
            Self::Strict => profile_files!("strict"),
            Self::ReadOnly => profile_files!("read-only"),
            Self::Off => profile_files!("off"),
        }
    }

    pub fn name(self) -> &'static str {
        self.files().0
    }

    /// The profile's rule file.
    pub fn source(self) -> &'static str {
        self.files().1
    }

    pub(crate) fn document(self) -> Document {
        serde_json::from_str(self.files().2).expect("the built-in profiles are valid")
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|profile| profile.name() == name).ok_or_else(|| {
            format!("`{name}` is not a profile; choose dev, strict, read-only or off")
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a sandbox may do.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "Belljar policy")]
pub struct Document {
    /// The format of this file.
    pub version: Version,
    /// The profile whose rules follow these, and so decide what these do not.
    pub extends: Profile,
    /// The first rule that matches decides.
    pub rules: Vec<Rule>,
    /// What programs do, by name. Several names share a key when separated by spaces.
    pub programs: BTreeMap<String, Program>,
    /// Paths or globs, relative to the workspace, that the sandbox cannot open.
    pub hide: Vec<HiddenPath>,
    pub network: NetworkSection,
}

impl Document {
    /// A rule with a misspelt hazard would never match. `text` is the source, for the error's line.
    pub fn check_hazards(&self, text: &str) -> Result<(), LoadError> {
        let dev = Profile::Dev.document();
        let built_in = dev.hazards().filter(|name| *name != "*");
        let known: BTreeSet<_> =
            built_in.chain(self.programs.values().flat_map(Program::hazards)).collect();
        let Some(name) = self.hazards().find(|name| !known.iter().any(|own| wildcard(name, own)))
        else {
            return Ok(());
        };
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        let mut lines = lines.skip_while(|(line, _)| !line.contains("hazard"));
        let (line, column) = lines
            .find_map(|(line, number)| {
                Some((number, line[..line.rfind(name)?].chars().count() + 1))
            })
            .unwrap_or((1, 1));
        let cause =
            format!("`{name}` is not a hazard; choose from {}", Vec::from_iter(known).join(", "));
        Err(LoadError::at(text, line, column, cause))
    }

    fn hazards(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().flat_map(|rule| rule.conditions.hazard.iter().map(String::as_str))
    }
}

/// What is left out comes from the profile, but an `allow` list without a `mode` means `allow-list`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct NetworkSection {
    pub mode: Option<NetworkMode>,
    pub allow: Vec<Destination>,
    pub deny: Vec<Destination>,
    /// What happens, under `allow-list`, to a destination that is not listed.
    pub otherwise: Option<Otherwise>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct HiddenPath(pub String);

impl TryFrom<String> for HiddenPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        crate::many::check_plain(&text)?;
        let path = crate::scope::below(belljar_protocol::WORKSPACE, &text).unwrap_or(&text);
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if path.starts_with(['/', '~']) || parts.is_empty() || parts.contains(&"..") {
            return Err(format!("`{text}` is not a path inside the workspace"));
        }
        Ok(Self(parts.join("/")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {cause}\n{snippet}")]
pub struct LoadError {
    pub line: usize,
    pub column: usize,
    pub cause: String,
    /// The line, with a mark under the column.
    pub snippet: String,
}

impl LoadError {
    fn at(text: &str, line: usize, column: usize, cause: String) -> Self {
        let source = text.trim_start_matches('\u{feff}').lines().nth(line - 1).unwrap_or("");
        let snippet = format!("{line:>4} | {source}\n     | {}^", " ".repeat(column - 1));
        Self { line, column, cause, snippet }
    }
}

/// Reads YAML, with an error that points at the fault.
pub fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T, LoadError> {
    // Text that was copied from a web page has no-break spaces, which YAML takes for letters.
    let text = &text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        if let Some(cause) = serde_saphyr::from_str(text).ok().and_then(Versioned::too_new) {
            let line = text.lines().position(|line| line.starts_with("version")).unwrap_or(0);
            return LoadError::at(text, line + 1, 1, cause.to_string());
        }
        let number = |n: u64| usize::try_from(n).unwrap_or(1).max(1);
        let (line, column) =
            error.location().map_or((1, 1), |at| (number(at.line()), number(at.column())));
        let cause =
            error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause).to_owned();
        LoadError::at(text, line, column, cause)
    })
}
