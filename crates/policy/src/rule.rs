//! Rules, and which effects of a command each one decides.

use belljar_protocol::verdict::{EffectKind, Risk, Verdict};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    finding::{Cause, Effect, Finding, Stage, ToolCall},
    many::Many,
    paths::{holds, path_matches},
    scope::{Place, Scope},
    text::{OPEN, unversioned, wildcard},
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Shown in refusals, approvals and the log.
    pub name: String,
    #[serde(rename = "match")]
    pub conditions: Match,
    pub action: Action,
    /// Tells the agent why, and what to do instead.
    pub message: Option<String>,
    /// Shown to whoever approves. By default it follows from the effect.
    pub risk: Option<Risk>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

impl From<Action> for Verdict {
    fn from(action: Action) -> Self {
        match action {
            Action::Allow => Self::Allow,
            Action::Ask => Self::Ask,
            Action::Deny => Self::Deny,
        }
    }
}

/// Every key that is given must match. In a list, one entry must.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Match {
    /// The program's name, without its folder. Takes wildcards, then subcommands and flags after spaces.
    command: Many<String>,
    /// The first operands, such as `push` or `s3 rm`.
    subcommand: Many<String>,
    /// A flag, in any of the spellings that the program's description knows.
    flags: Many<String>,
    /// A regular expression, searched in the arguments joined by spaces, after expansion.
    pattern: Option<Pattern>,
    /// The working folder, or one above it.
    folder: Many<String>,
    stage: Many<Stage>,
    /// Whether the sandbox was made from an image.
    image: Option<bool>,
    effect: Many<EffectKind>,
    /// A path that is read, written or deleted. `*` crosses folders, `~` is the sandbox's home,
    /// and a relative path starts at the workspace.
    target_path: Many<String>,
    place: Many<Place>,
    /// A host that the command names.
    host: Many<String>,
    pub hazard: Many<String>,
    /// A third-party MCP server's name. With it, `pattern` is searched in the arguments as JSON.
    mcp_server: Many<String>,
    /// A tool, as its server names it. With it, `pattern` is searched in the arguments as JSON.
    mcp_tool: Many<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or("").trim_start_matches("error: ");
            format!("`pattern` is not a regular expression: {cause}")
        })
    }
}

/// Whether a condition holds. Of several, the least counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// It depends on something that the text does not show.
    Maybe,
    Yes,
}

impl Fit {
    fn of(holds: bool, unknown: bool) -> Self {
        match (holds, unknown) {
            (true, _) => Self::Yes,
            (false, true) => Self::Maybe,
            (false, false) => Self::No,
        }
    }
}

/// Whether `flag` was given, with or without its dashes. `-rf` also stands for `-r` and `-f`.
fn has_flag(finding: &Finding, flag: &str) -> bool {
    let given = |flag: &str| {
        finding.flags.iter().any(|given| given == flag || given.trim_start_matches('-') == flag)
    };
    let bundle =
        flag.strip_prefix('-').filter(|letters| letters.len() > 1 && !letters.contains('-'));
    given(flag) || bundle.is_some_and(|letters| letters.chars().all(|c| given(&format!("-{c}"))))
}

/// Whether the operands start with the subcommands in `words`, and the flags in it are given.
fn has_words(finding: &Finding, words: &str) -> bool {
    let mut operands = finding.operands.iter();
    words.split_whitespace().all(|word| {
        if word.starts_with('-') {
            has_flag(finding, word)
        } else {
            operands.next().is_some_and(|operand| wildcard(word, operand))
        }
    })
}

fn has_name(finding: &Finding, name: &str) -> bool {
    match finding.argv.first() {
        Some(path) if name.contains('/') => wildcard(name, path),
        _ => wildcard(name, finding.program()) || name == unversioned(finding.program()),
    }
}

impl Rule {
    /// Whether the conditions on the command as a whole hold.
    pub fn concerns(&self, finding: &Finding, scope: &Scope, stage: Stage) -> Fit {
        let on = &self.conditions;
        if on.image.is_some_and(|image| image != scope.image) {
            return Fit::No;
        }
        match &finding.tool {
            Some(call) => return Fit::of(self.concerns_tool(call), false),
            None if self.names_tools() => return Fit::No,
            None => {}
        }
        let commands = || {
            let all = on.command.iter().map(|text| text.split_once(' ').unwrap_or((text, "")));
            all.filter(|(name, _)| has_name(finding, name))
        };
        if !on.stage.admits(|own| *own == stage)
            || !on.command.is_empty() && commands().count() == 0
        {
            return Fit::No;
        }
        let words_hold = (on.command.is_empty()
            || commands().any(|(_, words)| has_words(finding, words)))
            && on.subcommand.admits(|words| has_words(finding, words))
            && on.flags.admits(|flag| has_flag(finding, flag))
            && on
                .pattern
                .as_ref()
                .is_none_or(|pattern| pattern.0.is_match(&finding.argv.join(" ")));
        let unknown_words = !words_hold && finding.argv.iter().any(|word| word.contains(OPEN));
        let in_folder =
            on.folder.admits(|folder| path_matches(folder, &finding.folder, scope, false));
        Fit::of(words_hold, unknown_words).min(Fit::of(in_folder, finding.folder.contains(OPEN)))
    }

    /// A rule about certain programs or folders says nothing of tools, whatever their names.
    fn concerns_tool(&self, call: &ToolCall) -> bool {
        let on = &self.conditions;
        on.command.admits(|name| name == "*")
            && [&on.subcommand, &on.flags, &on.folder].iter().all(|key| key.is_empty())
            && (on.pattern.is_none() || self.names_tools())
            && on.stage.admits(|own| *own == Stage::Tool)
            && on.mcp_server.admits(|name| wildcard(name, &call.server))
            && on.mcp_tool.admits(|name| wildcard(name, &call.tool))
            && on.pattern.as_ref().is_none_or(|pattern| pattern.0.is_match(&call.arguments))
    }

    fn names_tools(&self) -> bool {
        !(self.conditions.mcp_server.is_empty() && self.conditions.mcp_tool.is_empty())
    }

    /// Whether the rule decides `effect` of a command that it [concerns](Self::concerns).
    pub fn decides(
        &self,
        finding: &Finding,
        effect: &Effect,
        place: Option<Place>,
        scope: &Scope,
    ) -> Fit {
        let on = &self.conditions;
        if self.names_effects() {
            // What else a named program does is not known, so its paths are all there is to go by.
            let by_paths = effect.kind == EffectKind::Run
                && self.action == Action::Allow
                && self.names_programs()
                && on.effect.is_empty()
                && finding.effects.iter().any(|other| {
                    other.kind.is_on_file()
                        && self.matches_effect(other, Some(scope.place(&other.target)), scope)
                            == Fit::Yes
                });
            return if by_paths { Fit::Yes } else { self.matches_effect(effect, place, scope) };
        }
        // In a list, each entry reaches only as far as its own words.
        let entries = on.command.iter().filter_map(|text| text.split_once(' '));
        let mut entries =
            entries.filter(|(name, words)| has_name(finding, name) && has_words(finding, words));
        let names_flag = |(_, words): (&str, &str)| words.split(' ').any(|w| w.starts_with('-'));
        let reach =
            if !on.flags.is_empty() || on.pattern.is_some() || entries.clone().any(names_flag) {
                Cause::Flag
            } else if !on.subcommand.is_empty() || entries.next().is_some() {
                Cause::Subcommand
            } else {
                Cause::Program
            };
        let covered = self.action != Action::Allow
            || !self.names_programs()
            || effect.cause <= reach
            || effect.kind == EffectKind::Read;
        Fit::of(covered, false)
    }

    fn matches_effect(&self, effect: &Effect, place: Option<Place>, scope: &Scope) -> Fit {
        let on = &self.conditions;
        let (kind, target) = (effect.kind, effect.target.as_str());
        let is_kind = |own: &EffectKind| {
            *own == kind || (*own, kind) == (EffectKind::Write, EffectKind::Create)
        };
        if !on.effect.admits(is_kind)
            || !on.hazard.admits(|name| kind == EffectKind::Hazard && wildcard(name, target))
            || !on.host.is_empty() && kind != EffectKind::Network
            || !(on.target_path.is_empty() && on.place.is_empty()) && place.is_none()
        {
            return Fit::No;
        }
        let (stops, unknown) = (self.action != Action::Allow, target.contains(OPEN));
        let is_path = |pattern: &String| {
            (stops || !unknown) && path_matches(pattern, target, scope, stops)
                || stops && kind == EffectKind::Delete && holds(target, pattern, scope)
        };
        let named = on.target_path.admits(is_path)
            && on.host.admits(|host| wildcard(&host.to_lowercase(), target));
        let placed = on.place.admits(|own| place == Some(*own));
        // Once the folder is known, a rule that allows `place: unknown` may no longer hold.
        let unplaced = place == Some(Place::Unknown);
        let placed =
            placed && (stops || on.place.is_empty() || !unplaced || scope.folder.is_some());
        Fit::of(named, unknown).min(Fit::of(placed, unplaced))
    }

    fn names_effects(&self) -> bool {
        let on = &self.conditions;
        !(on.effect.is_empty()
            && on.target_path.is_empty()
            && on.place.is_empty()
            && on.host.is_empty()
            && on.hazard.is_empty())
    }

    fn names_programs(&self) -> bool {
        let on = &self.conditions;
        on.command.iter().any(|name| name != "*")
            || !on.subcommand.is_empty()
            || !on.flags.is_empty()
            || on.pattern.is_some()
            || self.names_tools()
    }

    /// Whether it decides commands that have no effect of their own, such as `cd` or `timeout`.
    pub fn decides_bare_command(&self) -> Fit {
        Fit::of(self.names_programs() && !self.names_effects(), false)
    }

    pub fn names_read_paths(&self) -> bool {
        let on = &self.conditions;
        !(on.target_path.is_empty() && on.place.is_empty())
            && on.effect.admits(|kind| *kind == EffectKind::Read)
    }

    pub fn may_stop_reading(&self) -> bool {
        self.action != Action::Allow && (self.names_read_paths() || self.is_catch_all())
    }

    pub fn is_catch_all(&self) -> bool {
        !self.names_programs() && !self.names_effects() && self.conditions.folder.is_empty()
    }
}
