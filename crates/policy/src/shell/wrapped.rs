//! The commands and shell text that a program runs in turn.

use std::{mem, rc::Rc};

use belljar_protocol::verdict::EffectKind;

use super::{Shell, state::State};
use crate::{
    finding::{Cause, Finding, hazard},
    model::{Layer, sql},
    syntax::is_name,
    text::{DOWNLOADED, OPEN, UNKNOWN, leading_holes},
};

/// The working folder on a machine that the text says nothing about.
const REMOTE_FOLDER: &str = "/remote";

impl Shell<'_> {
    /// A program that the same command has just written.
    pub(super) fn written_program(&mut self, finding: &mut Finding, text: &str, state: State) {
        finding.add(EffectKind::Run, "", Cause::Program);
        let interpreter = text.strip_prefix("#!").and_then(|rest| rest.lines().next());
        if interpreter.is_some_and(|line| !line.contains("sh")) {
            self.code(finding, text, &state);
        } else if !text.starts_with(UNKNOWN) || text.contains(DOWNLOADED) {
            self.shell_text(finding, text, state);
        }
    }

    /// Follows what a layer runs. Returns whether that is a command, which is judged by itself.
    pub(super) fn started(&mut self, layer: &Layer, state: &State, finding: &mut Finding) -> bool {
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

        let (was_remote, first) = (self.remote, self.findings.len());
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
        if program.disposable {
            let mut inside = self.findings.split_off(first);
            for found in &mut inside {
                found
                    .effects
                    .retain(|e| e.kind == EffectKind::Hazard && e.target != hazard::UNSEEN_CODE);
            }
            self.findings.extend(inside.into_iter().filter(|found| !found.effects.is_empty()));
        }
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
}
