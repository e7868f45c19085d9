//! Rules, and which effects of a command each one decides.

use std::borrow::Cow;

use belljar_protocol::verdict::{EffectKind, Risk, Verdict};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    finding::{Cause, Effect, Finding, Stage},
    many::Many,
    scope::{Place, Scope, below},
    text::{HOLES, OPEN, WILDCARDS, wildcard},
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
    /// The program's name, without its folder. Takes wildcards, and subcommands after a space.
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
    effect: Many<EffectKind>,
    /// A path that is read, written or deleted. `*` crosses folders, `~` is the sandbox's home,
    /// and a relative path starts at the workspace.
    target_path: Many<String>,
    place: Many<Place>,
    /// A host that the command names.
    host: Many<String>,
    pub hazard: Many<String>,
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

impl Rule {
    /// Whether the conditions on the command as a whole hold.
    pub fn concerns(&self, finding: &Finding, scope: &Scope, stage: Stage) -> bool {
        let on = &self.conditions;
        let leads = |words: &str| {
            let mut operands = finding.operands.iter();
            words.split_whitespace().all(|word| operands.next().is_some_and(|o| wildcard(word, o)))
        };
        on.stage.admits(|own| *own == stage)
            && on.command.admits(|command| {
                let (name, subcommand) = command.split_once(' ').unwrap_or((command, ""));
                let path = finding.argv.first().filter(|_| name.contains('/'));
                wildcard(name, path.map_or(finding.program(), String::as_str)) && leads(subcommand)
            })
            && on.subcommand.admits(|words| leads(words))
            && on.flags.admits(|flag| {
                let dashless = |given: &String| given.trim_start_matches('-') == flag;
                finding.flags.iter().any(|given| given == flag || dashless(given))
            })
            && on.folder.admits(|folder| path_matches(folder, &finding.folder, scope, false))
            && on.pattern.as_ref().is_none_or(|pattern| pattern.0.is_match(&finding.argv.join(" ")))
    }

    /// Whether the rule decides `effect` of a command that it [concerns](Self::concerns).
    pub fn decides(
        &self,
        finding: &Finding,
        effect: &Effect,
        place: Option<Place>,
        scope: &Scope,
    ) -> bool {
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
                });
            return by_paths || self.matches_effect(effect, place, scope);
        }
        let reach = if !on.flags.is_empty() || on.pattern.is_some() {
            Cause::Flag
        } else if !on.subcommand.is_empty() || on.command.iter().any(|name| name.contains(' ')) {
            Cause::Subcommand
        } else {
            Cause::Program
        };
        self.action != Action::Allow
            || !self.names_programs()
            || effect.cause <= reach
            || effect.kind == EffectKind::Read
    }

    fn matches_effect(&self, effect: &Effect, place: Option<Place>, scope: &Scope) -> bool {
        let on = &self.conditions;
        let (kind, target) = (effect.kind, effect.target.as_str());
        let stops = self.action != Action::Allow;
        on.effect
            .admits(|own| *own == kind || (*own, kind) == (EffectKind::Write, EffectKind::Create))
            && on.place.admits(|own| place == Some(*own))
            && on.hazard.admits(|name| kind == EffectKind::Hazard && wildcard(name, target))
            && on.host.admits(|host| kind == EffectKind::Network && wildcard(host, target))
            && on.target_path.admits(|pattern| {
                place.is_some()
                    && (path_matches(pattern, target, scope, stops)
                        || stops && kind == EffectKind::Delete && holds(target, pattern, scope))
                    && (stops || !target.contains(OPEN))
            })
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
    }

    /// Whether it decides commands that have no effect of their own, such as `cd` or `timeout`.
    pub fn decides_bare_command(&self) -> bool {
        self.names_programs() && !self.names_effects()
    }

    pub fn is_catch_all(&self) -> bool {
        !self.names_programs() && !self.names_effects() && self.conditions.folder.is_empty()
    }
}

/// The absolute forms of a rule's path. One in the workspace applies under each of its paths.
fn absolute<'a>(pattern: &'a str, scope: &Scope) -> Vec<Cow<'a, str>> {
    let pattern = if pattern == "/" { pattern } else { pattern.trim_end_matches('/') };
    let relative = scope.workspaces.first().and_then(|root| below(root, pattern));
    match (pattern.strip_prefix('~'), relative) {
        (Some(rest), _) => vec![format!("{}{rest}", scope.home).into()],
        (_, None) if pattern.starts_with(['/', '*']) => vec![pattern.into()],
        _ => {
            let rest = relative.unwrap_or(pattern);
            scope.workspaces.iter().map(|root| crate::scope::resolve(root, rest).into()).collect()
        }
    }
}

/// Whether `path` is, or is below, what `pattern` names; with `maybe`, whether its glob could be.
fn path_matches(pattern: &str, path: &str, scope: &Scope, maybe: bool) -> bool {
    absolute(pattern, scope).iter().any(|pattern| {
        let could_name = || {
            let mut parts = path.split('/');
            pattern.split('/').all(|name| {
                parts.next().is_some_and(|part| {
                    let hidden = name.starts_with('.') && !part.starts_with('.');
                    wildcard(name, part)
                        || !hidden && !name.contains(WILDCARDS) && wildcard(part, name)
                })
            })
        };
        wildcard(pattern, path)
            || wildcard(&format!("{}/*", pattern.trim_end_matches('/')), path)
            || maybe && path.contains(WILDCARDS) && could_name()
    })
}

/// Whether deleting `path` takes along what `pattern` names.
fn holds(path: &str, pattern: &str, scope: &Scope) -> bool {
    !path.contains(HOLES)
        && absolute(pattern, scope).iter().any(|named| below(path, named).is_some())
}
