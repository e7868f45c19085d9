//! Follows the start of a program, by its description.

use std::sync::LazyLock;

use belljar_protocol::verdict::EffectKind;

use super::{
    Shell, builtins,
    effects::{Around, Traffic},
    state::State,
};
use crate::{
    finding::{Cause, Finding, Stage, hazard},
    model::{Layer, Program, Selector},
    scope::Place,
    text::{DOWNLOADED, HOLES, UNKNOWN, WILDCARDS, any_of, base_name},
};

static UNDESCRIBED: LazyLock<Program> = LazyLock::new(Program::default);

impl Shell<'_> {
    /// `in_process` is true when the gate will not see this program start.
    pub(super) fn launch(&mut self, mut finding: Finding, state: &State, in_process: bool) {
        let size: usize = finding.argv.iter().map(|word| word.len() + 32).sum();
        let slot = self.findings.len();
        let redirections = finding.effects.len();
        self.findings.push(Finding::default());
        if self.spend(super::STEP / 2 + size * 4 + self.input.len()) {
            self.nested(|shell| shell.program(&mut finding, state.clone()));
        }
        if self.stage == Stage::Exec && !in_process && !self.remote && finding.program() != "kill" {
            self.leave_to_gate(&mut finding, redirections);
        }
        self.findings[slot] = finding;
    }

    /// Keeps only what the process's own argv will not show: redirections, pipes and globs.
    fn leave_to_gate(&self, finding: &mut Finding, redirections: usize) {
        let own = finding.effects.split_off(redirections);
        finding.effects.extend(own.into_iter().filter(|effect| match effect.kind {
            EffectKind::Hazard => effect.cause == Cause::Context,
            EffectKind::Delete => {
                effect.target.contains(WILDCARDS)
                    && self.scope.place(&effect.target) == Place::WorkspaceRoot
            }
            _ => false,
        }));
        if finding.effects.is_empty() {
            *finding = Finding::default();
        }
    }

    fn program(&mut self, finding: &mut Finding, mut state: State) {
        let argv = finding.argv.clone();
        let name = base_name(&argv[0]);
        if name.contains(HOLES) || name != "[" && name.contains(WILDCARDS) {
            finding.unseen = true;
            if name.contains(DOWNLOADED) {
                finding.hazard(hazard::DOWNLOAD_RUN);
            }
            return self.print(&UNKNOWN.to_string());
        }
        // As in `uv run URL`.
        if any_of("http://*|https://*", &argv[0]) {
            finding.hazard(hazard::DOWNLOAD_RUN);
        }
        if argv[0].contains('/')
            && let Some(text) = self.written(&self.resolve(&argv[0], &state))
        {
            state.parameters = Some(argv.as_slice().into());
            return self.written_program(finding, &text, state);
        }
        let described = self.programs.get(&argv[0]);
        let layers = described.unwrap_or(&UNDESCRIBED).layers(&argv[1..]);
        let innermost = &layers[layers.len() - 1];
        let arguments = innermost.all_arguments();
        finding.flags = arguments.spellings().cloned().collect();
        finding.operands =
            arguments.path.iter().chain(&arguments.operands).map(|w| (*w).into()).collect();
        finding.unseen = innermost.hinges_on_unknown();
        let only_explains = innermost.arguments.has("--help") || argv[1..] == ["--version"];

        let mut traffic = Traffic::default();
        let mut known = builtins::printed(&argv, &state);
        let mut wraps = false;
        if name == "find" && described.is_none() {
            known = Some(self.find(finding, &state));
        } else if described.is_none() {
            finding.add(EffectKind::Run, "", Cause::Program);
            for path in
                arguments.operands.iter().filter(|word| word.contains('/') && !word.contains(':'))
            {
                self.touch(finding, EffectKind::Read, path, &state, Cause::Program);
            }
            if !only_explains {
                self.guess(finding, &state);
            }
        } else if !only_explains {
            let remote_paths = layers.iter().any(|layer| layer.program.remote_paths);
            for layer in &layers {
                for folder in self.pick(&layer.program.folder, layer, &state) {
                    self.enter(&folder, &mut state);
                    // With `git -C`, unlike `tar -xC`, the whole program works there.
                    if std::ptr::eq(layer, &layers[0]) {
                        finding.folder = state.folder.to_string();
                    }
                }
                self.file_effects(layer, remote_paths, &state, finding, &mut traffic);
                wraps |= self.started(layer, &state, finding);
                if !layer.program.prints.is_empty() {
                    let values = self.pick(&layer.program.prints, layer, &state);
                    known = Some(
                        values
                            .iter()
                            .map(|value| format!("{}\n", value.trim_end_matches('\n')))
                            .collect(),
                    );
                }
            }
            if layers.iter().rev().find_map(|layer| layer.program.opaque) == Some(true) {
                finding.add(EffectKind::Run, "", Cause::Program);
            }
        }
        if described.is_some() && argv[0].contains('/') {
            self.doubt_namesake(finding, &state);
        }
        if finding.effects.is_empty() && !wraps {
            finding.add(EffectKind::Read, "", Cause::Program);
        }
        let output = self.flow(traffic, known, finding);
        if !wraps || output.contains(DOWNLOADED) {
            self.print(&output);
        }
    }

    /// A project's own `./ls` may do anything, and its `./init` does not stop the machine.
    fn doubt_namesake(&self, finding: &mut Finding, state: &State) {
        let path = self.resolve(&finding.argv[0], state);
        if self.is_projects_own(&path) {
            finding.effects.retain(|effect| {
                effect.cause != Cause::Program
                    || !matches!(effect.kind, EffectKind::Hazard | EffectKind::Run)
            });
        }
        if matches!(self.scope.place(&path), Place::Workspace | Place::Scratch | Place::Unknown) {
            finding.add(EffectKind::Run, "", Cause::Program);
        }
    }

    /// Whether the program at `path` was made by the project, and not installed into it.
    pub(super) fn is_projects_own(&self, path: &str) -> bool {
        matches!(self.scope.place(path), Place::Workspace | Place::Scratch)
            && !any_of("*/node_modules/.bin/*|*venv/bin/*", path)
    }

    pub(super) fn pick(
        &mut self,
        selector: &Selector,
        layer: &Layer,
        state: &State,
    ) -> Vec<String> {
        let values = selector.pick(&layer.arguments, &Around::new(self, state));
        if self.spend(values.iter().map(String::len).sum()) { values } else { vec![] }
    }
}
