//! Simple commands: assignments, redirections, and what kind of thing the name is.

use std::rc::Rc;

use belljar_protocol::verdict::EffectKind;

use super::{Shell, effects::is_local_host, state::State};
use crate::{
    finding::{Cause, Finding, hazard},
    syntax::{Part, Redirect, RedirectKind, Word, is_assignment},
    text::{DOWNLOADED, SECRET, UNKNOWN, any_of, derived},
};

#[derive(Default)]
pub struct Streams {
    input: Option<Rc<str>>,
    output: Option<Sink>,
}

enum Sink {
    File { path: String, append: bool },
    Socket { host: String },
}

impl Shell<'_> {
    pub(super) fn simple(
        &mut self,
        (assignments, words): (&[Word], &[Word]),
        redirects: &[Redirect],
        mut state: State,
    ) -> Vec<State> {
        let declares = matches!(words.first().map(|word| &word[..]), Some([Part::Bare(name)])
            if any_of("export|local|declare|typeset|readonly", name));
        let mut argv = vec![];
        for word in words {
            if declares && is_assignment(word) {
                argv.push(self.assign(word, &mut state));
            } else {
                argv.extend(self.expand(word, &mut state));
            }
        }
        let mut finding = Finding { argv, folder: state.folder.to_string(), ..Finding::default() };
        let streams = self.redirect(redirects, &mut state, &mut finding);
        let lasting = (!assignments.is_empty() && !finding.argv.is_empty())
            .then(|| Rc::clone(&state.variables));
        for word in assignments {
            self.assign(word, &mut state);
        }
        let reads = finding.program() == "read";
        let slot = self.findings.len();
        let mut states = self.with_streams(streams, slot, |shell| shell.dispatch(finding, state));
        if let Some(variables) = lasting.filter(|_| !reads) {
            states.iter_mut().for_each(|state| state.variables = Rc::clone(&variables));
        }
        states
    }

    /// Follows a command whose words are expanded. Its own finding is the next to be pushed.
    pub(super) fn dispatch(&mut self, finding: Finding, state: State) -> Vec<State> {
        let name = finding.argv.first().cloned().unwrap_or_default();
        if let Some(text) = self.aliases.remove(&name) {
            let quoted =
                finding.argv[1..].iter().map(|word| format!(" '{}'", word.replace('\'', "'\\''")));
            let line = text.clone() + &quoted.collect::<String>();
            self.findings.push(finding);
            let states = self.script(&line, state);
            self.aliases.insert(name, text);
            return states;
        }
        if !self.functions.contains_key(&name) {
            return self.builtin(finding, state);
        }
        let argv = finding.argv.clone();
        // The definition may lie on a path that was not taken, so a known program still counts.
        if self.programs.get(&name).is_some() {
            self.launch(finding, &state, false);
        } else {
            self.findings.push(finding);
        }
        self.call(&name, Some(&argv), state)
    }

    /// Sets a variable, and returns the assignment as text.
    fn assign(&mut self, word: &Word, state: &mut State) -> String {
        let text = self.expand_text(word, state);
        let (target, value) = text.split_once('=').unwrap_or((&text, ""));
        let name = target.split(['[', '+']).next().unwrap_or(target);
        let mut values = match word.last() {
            Some(Part::Array(items)) => self.expand_all(items, state),
            _ => vec![value.into()],
        };
        if target != name {
            let old = self.variable(name, state).unwrap_or_else(|| vec![UNKNOWN.into()]);
            let is_text = !target.contains('[') && !matches!(word.last(), Some(Part::Array(_)));
            values = if is_text { vec![old.concat() + value] } else { [old, values].concat() };
        }
        self.spend(state.variables.size() * 8);
        state.set(name, values);
        text
    }

    pub(super) fn redirect(
        &mut self,
        redirects: &[Redirect],
        state: &mut State,
        finding: &mut Finding,
    ) -> Streams {
        let mut streams = Streams::default();
        for Redirect { standard, kind } in redirects {
            let word = match kind {
                RedirectKind::Here(body) => {
                    let text = body.get().map(|body| self.expand_text(body, state));
                    streams.input = Some(text.unwrap_or_default().into());
                    continue;
                }
                RedirectKind::Read(word)
                | RedirectKind::Write(word)
                | RedirectKind::Append(word)
                | RedirectKind::Duplicate(word) => word,
            };
            for target in self.expand(word, state) {
                let descriptor = target.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
                let socket = target.strip_prefix("/dev/tcp/").or(target.strip_prefix("/dev/udp/"));
                if matches!(kind, RedirectKind::Duplicate(_)) && descriptor {
                    if self.has_socket && *standard {
                        streams.input = Some(DOWNLOADED.to_string().into());
                    }
                } else if let Some(address) = socket {
                    let host = address.split('/').next().unwrap_or(address);
                    finding.add(EffectKind::Network, host, Cause::Context);
                    self.has_socket = true;
                    streams.input = Some(DOWNLOADED.to_string().into());
                    streams.output = Some(Sink::Socket { host: host.into() });
                } else if matches!(kind, RedirectKind::Read(_)) {
                    let path =
                        self.touch(finding, EffectKind::Read, &target, state, Cause::Context);
                    streams.input = Some(self.content(&path));
                } else {
                    let path =
                        self.touch(finding, EffectKind::Write, &target, state, Cause::Context);
                    if *standard {
                        let append = matches!(kind, RedirectKind::Append(_));
                        streams.output = Some(Sink::File { path, append });
                    }
                }
            }
        }
        streams
    }

    /// Follows a command under its redirections. `slot` is the index of its finding.
    pub(super) fn with_streams(
        &mut self,
        streams: Streams,
        slot: usize,
        follow: impl FnOnce(&mut Self) -> Vec<State>,
    ) -> Vec<State> {
        let input = streams.input.unwrap_or_else(|| Rc::clone(&self.input));
        let mut states = vec![];
        let output = self.captured(input, |shell| states = follow(shell));
        match streams.output {
            None => self.print(&output),
            Some(Sink::File { path, append }) => {
                let old = self.files.get(&path).filter(|_| append).map_or("", |old| old);
                self.store(path.clone(), &format!("{old}{output}"));
            }
            Some(Sink::Socket { host }) => {
                if derived([output.as_str()]).contains(SECRET)
                    && !is_local_host(&host)
                    && let Some(finding) = self.findings.get_mut(slot)
                {
                    finding.hazard(hazard::SECRET_UPLOAD);
                }
            }
        }
        states
    }
}
