//! Programs that have no description. A guess keeps only what looks alarming, so that a wrong one
//! seldom costs a prompt.

use belljar_protocol::verdict::EffectKind;

use super::{Shell, effects::Traffic, state::State};
use crate::{
    finding::{Cause, Effect, Finding, Stage, hazard},
    scope::Place,
};

/// The description in `programs/undescribed.yaml`.
const ANY_PROGRAM: &str = "*";

impl Shell<'_> {
    pub(super) fn guess(&mut self, finding: &mut Finding, state: &State) {
        // The gate sees for itself what a process starts.
        if self.stage == Stage::Text && self.guess_wrapped(&finding.argv[1..], state) {
            return;
        }
        // The project's own program is being developed, and its words may mean anything.
        let name = &finding.argv[0];
        if name.contains('/') && self.is_projects_own(&self.resolve(name, state)) {
            return;
        }
        let Some(conventions) = self.programs.get(ANY_PROGRAM) else { return };
        let mut guessed = Finding::default();
        // A relative word may not be a path at all.
        let nowhere = State::at(None);
        for layer in conventions.layers(&finding.argv[1..]) {
            self.file_effects(&layer, false, &nowhere, &mut guessed, &mut Traffic::default());
        }
        finding.effects.extend(guessed.effects.into_iter().filter(|effect| self.alarms(effect)));
    }

    /// Follows a described command among the words, as in `retry -t 3 kubectl delete ns prod`.
    /// Returns whether it was alarming.
    fn guess_wrapped(&mut self, words: &[String], state: &State) -> bool {
        let is_command = |word: &String| {
            word != ANY_PROGRAM && !word.contains('/') && self.programs.get(word).is_some()
        };
        let dashes = words.windows(2).position(|pair| pair[0] == "--" && is_command(&pair[1]));
        let Some(start) = dashes.map(|at| at + 1).or_else(|| words.iter().position(is_command))
        else {
            return false;
        };
        let (first, problem) = (self.findings.len(), self.problem.clone());
        self.captured(self.input.clone(), |shell| shell.start(words[start..].into(), state, false));
        self.problem = problem;
        // Without `--`, a word such as `init` is more likely a subcommand than that program.
        let sure = |effect: &Effect| {
            dashes.is_some() || effect.kind == EffectKind::Delete || effect.cause > Cause::Program
        };
        let mut wrapped = self.findings.split_off(first);
        // What is dropped as harmless may not be so once the folder is known.
        if wrapped
            .iter()
            .any(|found| found.touches_unknown(&[EffectKind::Write, EffectKind::Delete]))
        {
            self.assumed.set(true);
        }
        wrapped.retain(|found| found.effects.iter().any(|e| self.alarms(e) && sure(e)));
        self.findings.extend(wrapped);
        self.findings.len() > first
    }

    fn alarms(&self, effect: &Effect) -> bool {
        let place = || self.scope.place(&effect.target);
        match effect.kind {
            EffectKind::Hazard => {
                ![hazard::UNPARSED, hazard::UNSEEN_CODE].contains(&&*effect.target)
            }
            EffectKind::Write => matches!(place(), Place::Outside | Place::Device),
            EffectKind::Delete => {
                matches!(
                    place(),
                    Place::Outside | Place::Device | Place::Git | Place::WorkspaceRoot
                )
            }
            _ => false,
        }
    }
}
