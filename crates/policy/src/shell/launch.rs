//! Follows the start of a program: its own effects, then the commands and code that it runs.

use std::{mem, rc::Rc, sync::LazyLock};

use belljar_protocol::verdict::EffectKind;

use super::{
    Shell, builtins,
    effects::{Around, Traffic},
    state::State,
};
use crate::{
    finding::{Cause, Finding, Stage, hazard},
    model::{
        Layer, Program, Selector,
        code::{self, Deed},
        sql,
    },
    scope::Place,
    syntax::is_name,
    text::{DOWNLOADED, HOLES, OPEN, SECRET, UNKNOWN, WILDCARDS, base_name},
};

static UNDESCRIBED: LazyLock<Program> = LazyLock::new(Program::default);

/// The working folder on a machine that the text says nothing about.
const REMOTE_FOLDER: &str = "/remote";

/// The holes that `text` starts with.
fn leading_holes(text: &str) -> &str {
    let text = text.trim_start();
    &text[..text.len() - text.trim_start_matches(OPEN).len()]
}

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
        if argv[0].contains('/')
            && let Some(text) = self.written(&self.resolve(&argv[0], &state))
        {
            state.parameters = Some(argv.as_slice().into());
            return self.written_program(finding, &text, state);
        }
        let described = self.programs.get(&argv[0]);
        let layers = described.unwrap_or(&UNDESCRIBED).layers(&argv[1..]);
        let innermost = &layers[layers.len() - 1];
        let arguments = &innermost.arguments;
        finding.flags = arguments.spellings().cloned().collect();
        finding.operands =
            arguments.path.iter().chain(&arguments.operands).map(|w| (*w).into()).collect();
        finding.unseen = innermost.program.has_subcommands()
            && arguments.operands.first().is_some_and(|word| word.starts_with(OPEN));
        let only_explains =
            described.is_some() && (arguments.has("--help") || argv[1..] == ["--version"]);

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
        } else if !only_explains {
            let remote_paths = layers.iter().any(|layer| layer.program.remote_paths);
            for layer in &layers {
                for folder in self.pick(&layer.program.folder, layer, &state) {
                    self.enter(&folder, &mut state);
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
        let place = self.scope.place(&self.resolve(&finding.argv[0], state));
        if matches!(place, Place::Workspace | Place::Scratch) {
            finding.effects.retain(|effect| {
                effect.cause != Cause::Program
                    || !matches!(effect.kind, EffectKind::Hazard | EffectKind::Run)
            });
            finding.add(EffectKind::Run, "", Cause::Program);
        }
    }

    fn pick(&mut self, selector: &Selector, layer: &Layer, state: &State) -> Vec<String> {
        let values = selector.pick(&layer.arguments, &Around::new(self, state));
        if self.spend(values.iter().map(String::len).sum()) { values } else { vec![] }
    }

    /// A program that the same command has just written.
    fn written_program(&mut self, finding: &mut Finding, text: &str, state: State) {
        finding.add(EffectKind::Run, "", Cause::Program);
        let interpreter = text.strip_prefix("#!").and_then(|rest| rest.lines().next());
        if interpreter.is_some_and(|line| !line.contains("sh")) {
            self.code(finding, text, &state);
        } else if !text.starts_with(UNKNOWN) || text.contains(DOWNLOADED) {
            self.shell_text(finding, text, state);
        }
    }

    /// Follows what a layer runs. Returns whether that is a command, which is judged by itself.
    fn started(&mut self, layer: &Layer, state: &State, finding: &mut Finding) -> bool {
        let program = layer.program;
        let statements = self.pick(&program.sql, layer, state);
        if statements.iter().any(|text| sql::destroys(text)) || sql::destroys(&statements.join(" "))
        {
            finding.hazard(hazard::DATABASE_DELETE);
        }
        finding.unseen |=
            layer.cause == Cause::Flag && statements.iter().any(|text| text.starts_with(OPEN));
        for source in self.pick(&program.code, layer, state) {
            self.code(finding, &source, state);
        }
        let inner = if program.remote { State::at(Some(REMOTE_FOLDER)) } else { state.clone() };
        let text = self.pick(&program.shell, layer, state).join(" ");
        let parameters = self.pick(&program.parameters, layer, state);
        let runs = self.pick(&program.runs, layer, state);
        let becomes = self.pick(&program.becomes, layer, state);
        let fed =
            (!program.feeds.is_empty()).then(|| self.pick(&program.feeds, layer, state).join("\n"));
        let placeholder = self.pick(&program.placeholder, layer, state).pop();
        let wraps = !(text.is_empty() && runs.is_empty() && becomes.is_empty());
        if !wraps && !program.shell.is_empty() {
            finding.add(EffectKind::Run, "", Cause::Program);
        }

        let was_remote = self.remote;
        self.remote |= program.remote;
        if !text.is_empty() {
            let parameters =
                Some(Rc::from(parameters)).filter(|all: &Rc<[String]>| !all.is_empty());
            self.shell_text(finding, &text, State { parameters, ..inner.clone() });
        }
        self.start(becomes, &inner, true);
        match fed {
            Some(lines) => self.feed(&runs, &lines, placeholder.as_deref(), &inner),
            None => self.start(runs, &inner, false),
        }
        self.remote = was_remote;
        wraps
    }

    /// Starts a command, after the `NAME=value` words that `env` and `sudo` accept.
    pub(super) fn start(&mut self, mut argv: Vec<String>, state: &State, in_process: bool) {
        let mut state = state.clone();
        let assignments =
            argv.iter().map_while(|word| word.split_once('=').filter(|(name, _)| is_name(name)));
        let count = assignments.map(|(name, value)| state.set(name, vec![value.into()])).count();
        argv.drain(..count);
        if !argv.is_empty() {
            let finding = Finding { argv, folder: state.folder.to_string(), ..Finding::default() };
            self.launch(finding, &state, in_process && self.depth == 1);
        }
    }

    /// Starts a command with lines as arguments, as `xargs` and `find -exec` do.
    pub(super) fn feed(
        &mut self,
        command: &[String],
        lines: &str,
        placeholder: Option<&str>,
        state: &State,
    ) {
        if command.is_empty() {
            return;
        }
        let unknown = UNKNOWN.to_string();
        let lines = if lines.trim().is_empty() { &unknown } else { lines };
        let outer = mem::replace(&mut self.input, "".into());
        let uses = |mark: &&str| !mark.is_empty() && command.iter().any(|word| word.contains(mark));
        if let Some(mark) = placeholder.filter(uses) {
            let size: usize = command.iter().map(|word| word.len() + 1).sum();
            for line in lines.lines() {
                if !self.spend(size.saturating_mul(line.len() + 1)) {
                    break;
                }
                self.start(
                    command.iter().map(|word| word.replace(mark, line)).collect(),
                    state,
                    false,
                );
            }
        } else {
            let added = lines.split_whitespace().map(String::from);
            self.start(command.iter().cloned().chain(added).collect(), state, false);
        }
        self.input = outer;
    }

    /// `eval` and `source`, which change the shell that runs them.
    pub(super) fn evaluate(
        &mut self,
        mut finding: Finding,
        text: &str,
        state: State,
    ) -> Vec<State> {
        let slot = self.findings.len();
        self.findings.push(Finding::default());
        let states = self.shell_text(&mut finding, text, state);
        self.findings[slot] = finding;
        states
    }

    fn shell_text(&mut self, finding: &mut Finding, text: &str, state: State) -> Vec<State> {
        let holes = leading_holes(text);
        if !holes.is_empty() {
            finding.hazard(if holes.contains(DOWNLOADED) {
                hazard::DOWNLOAD_RUN
            } else {
                hazard::UNSEEN_CODE
            });
        }
        if text.trim() == holes {
            return vec![state];
        }
        // A script that came on standard input has used it up.
        let outer = Rc::clone(&self.input);
        if *outer == *text {
            self.input = "".into();
        }
        let states = self.script(text, state);
        self.input = outer;
        states
    }

    fn code(&mut self, finding: &mut Finding, source: &str, state: &State) {
        if !self.spend(source.len() * 16) {
            return;
        }
        let summary = code::summarize(source, &self.scope.home);
        let holes = leading_holes(source);
        finding.unseen |= !holes.is_empty();
        let gets_download = summary.connects || self.input.contains(DOWNLOADED);
        let mut has_secret = self.input.contains(SECRET);
        for deed in summary.deeds {
            let (kind, path) = match deed {
                Deed::Read(path) => (EffectKind::Read, path),
                Deed::Write(path) => (EffectKind::Write, path),
                Deed::Delete(path) => (EffectKind::Delete, path),
                Deed::Sql(text) => {
                    // A database that is a file in the workspace can be restored.
                    if sql::destroys(&text)
                        && !source.contains("sqlite")
                        && !source.contains("duckdb")
                    {
                        finding.hazard(hazard::DATABASE_DELETE);
                    }
                    continue;
                }
                Deed::Shell(text) => {
                    if crate::syntax::parse(&text, self.depth).is_ok() {
                        self.captured("".into(), |shell| _ = shell.script(&text, state.clone()));
                    }
                    continue;
                }
            };
            // The gate would learn no more about a computed path, so deferring gains nothing.
            if !path.starts_with(OPEN) {
                let path = self.touch(finding, kind, &path, state, Cause::Context);
                has_secret |= kind == EffectKind::Read
                    && self.scope.is_secret(&path)
                    && !path.ends_with(".env");
            }
        }
        for (found, name) in [
            (
                holes.contains(DOWNLOADED) || summary.evaluates && gets_download,
                hazard::DOWNLOAD_RUN,
            ),
            (summary.connects && has_secret, hazard::SECRET_UPLOAD),
            (summary.serves_shell, hazard::REVERSE_SHELL),
            (summary.forks_forever, hazard::FORK_BOMB),
        ] {
            if found {
                finding.hazard(name);
            }
        }
    }
}
