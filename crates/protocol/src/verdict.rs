//! What the policy decided about an action, as it appears in the API and the log.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Ordered from the most lenient to the strictest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Allow,
    /// The text does not show what will run. It starts, and the exec gate judges each process.
    Defer,
    Ask,
    Deny,
}

impl Verdict {
    pub fn stops(self) -> bool {
        self >= Self::Ask
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Defer => "defer",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    #[default]
    Low,
    Medium,
    High,
}

impl Risk {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The decision on a whole command, process or file call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Judgement {
    /// The strictest verdict among `commands`.
    pub verdict: Verdict,
    /// The name of the rule that gave it.
    pub rule: Option<String>,
    /// Why it was not simply allowed, and the way forward. Empty when it was.
    pub reason: String,
    pub risk: Risk,
    /// Only a rule that matches every program stopped it: nothing is known against it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub catch_all: bool,
    pub commands: Vec<JudgedCommand>,
}

impl Judgement {
    /// The programs whose other uses, of no greater risk, an approval for the whole sandbox allows
    /// too. There are none where a rule was written against the action, or its risk is high.
    pub fn granted_programs(&self) -> Vec<&str> {
        let stopped = self.commands.iter().filter(|command| command.verdict.stops());
        let names: Option<BTreeSet<_>> = stopped
            .map(|command| {
                command.argv.first()?.rsplit('/').next().filter(|name| !name.contains('…'))
            })
            .collect();
        names.filter(|_| self.is_unremarkable()).into_iter().flatten().collect()
    }

    /// Whether it was stopped only for not being listed, and can be undone.
    pub fn is_unremarkable(&self) -> bool {
        self.catch_all && self.risk < Risk::High
    }
}

/// One simple command. In `argv` and in targets, `…` stands for text that is not known yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JudgedCommand {
    /// Empty for a file call, and for a redirection that belongs to no one program.
    pub argv: Vec<String>,
    pub verdict: Verdict,
    pub rule: Option<String>,
    pub effects: Vec<JudgedEffect>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JudgedEffect {
    pub kind: EffectKind,
    /// An absolute path or glob, a host, or a hazard's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EffectKind {
    /// Reads a file, or only computes and prints.
    Read,
    /// Makes a folder, which overwrites nothing. A rule on `write` matches this too.
    Create,
    Write,
    Delete,
    Network,
    /// Runs code whose effects are not described, such as a build or an unknown program.
    Run,
    /// A named danger, such as `force-push`.
    Hazard,
}

impl EffectKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Create => "create",
            Self::Write => "write",
            Self::Delete => "delete",
            Self::Network => "network",
            Self::Run => "run",
            Self::Hazard => "hazard",
        }
    }

    pub fn is_on_file(self) -> bool {
        matches!(self, Self::Read | Self::Create | Self::Write | Self::Delete)
    }
}
