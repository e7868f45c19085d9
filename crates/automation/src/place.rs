//! Where an answer goes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `github:owner/name#12`, `github:owner/name@COMMIT`, `slack:CHANNEL[/THREAD]` or
/// `linear:ISSUE[/COMMENT]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum Place {
    /// Or a pull request.
    Issue {
        repository: String,
        number: u64,
    },
    Commit {
        repository: String,
        sha: String,
    },
    Slack {
        channel: String,
        thread: Option<String>,
    },
    Linear {
        issue: String,
        parent: Option<String>,
    },
}

impl Place {
    /// Each part is checked, as it goes into a URL.
    pub fn parse(text: &str) -> Option<Self> {
        let (service, rest) = text.split_once(':')?;
        let (first, second) = rest.split_once('/').map_or((rest, None), |(a, b)| (a, Some(b)));
        if !is_word(first) || service != "github" && !second.is_none_or(is_word) {
            return None;
        }
        let (first, second) = (first.into(), second.map(String::from));
        match service {
            "slack" => Some(Self::Slack { channel: first, thread: second }),
            "linear" => Some(Self::Linear { issue: first, parent: second }),
            "github" => {
                let (repository, item) = rest.split_at(rest.find(['#', '@'])?);
                let repository = is_repository(repository).then(|| repository.into())?;
                match item.split_at(1) {
                    ("#", number) => Some(Self::Issue { repository, number: number.parse().ok()? }),
                    (_, sha) => is_word(sha).then(|| Self::Commit { repository, sha: sha.into() }),
                }
            }
            _ => None,
        }
    }
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| {
            format!("{text:?} is not github:owner/name#12, slack:CHANNEL_ID or linear:ISSUE")
        })
    }
}

impl From<Place> for String {
    fn from(place: Place) -> Self {
        place.to_string()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let within = |part: &Option<String>| part.as_ref().map(|it| format!("/{it}"));
        match self {
            Self::Issue { repository, number } => write!(f, "github:{repository}#{number}"),
            Self::Commit { repository, sha } => write!(f, "github:{repository}@{sha}"),
            Self::Slack { channel, thread } => {
                write!(f, "slack:{channel}{}", within(thread).unwrap_or_default())
            }
            Self::Linear { issue, parent } => {
                write!(f, "linear:{issue}{}", within(parent).unwrap_or_default())
            }
        }
    }
}

/// Whether it is `owner/name`.
pub fn is_repository(text: &str) -> bool {
    text.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name))
}

pub fn is_word(text: &str) -> bool {
    !text.trim_matches('.').is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[test]
fn a_place_reads_back_and_cannot_leave_its_path() {
    for text in ["github:a/b.js#1", "github:a/b@0f", "slack:C1", "slack:C1/1.2", "linear:ENG-1"] {
        assert_eq!(Place::parse(text).unwrap().to_string(), text);
    }
    for text in ["", "github:a/..#1", "github:a/b/c#1", "github:a/b", "slack:#all", "mail:a"] {
        assert_eq!(Place::parse(text), None, "{text}");
    }
}
