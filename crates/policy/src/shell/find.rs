//! `find`, whose arguments are an expression and so fit no description.

use belljar_protocol::verdict::EffectKind;

use super::{Shell, state::State};
use crate::{
    finding::{Cause, Finding},
    text::{NAME, any_of, base_name},
};

/// Tests that take one value and leave out most files.
const NARROWING: &str =
    "-*time|-*min|-*newer*|-size|-perm|-*regex|-inum|-links|-samefile|-*lname|-used";
/// Options and tests that take one value and leave most files in.
const BROAD: &str = "-type|-xtype|-m??depth|-user|-group|-uid|-gid|-printf|-fstype|-regextype";

impl Shell<'_> {
    /// Returns what it prints: a glob for each starting point and name.
    pub(super) fn find(&mut self, finding: &mut Finding, state: &State) -> String {
        let argv = finding.argv.clone();
        let mut words =
            argv[1..].iter().map(String::as_str).skip_while(|w| any_of("-[HLP]|-O?", w)).peekable();
        let mut roots = vec![];
        while let Some(root) = words.next_if(|word| !word.starts_with(['-', '(', '!'])) {
            roots.push(root);
        }
        if roots.is_empty() {
            roots.push(".");
        }
        for root in &roots {
            self.touch(finding, EffectKind::Read, root, state, Cause::Program);
        }
        let mut filter = Filter::default();
        let mut printed = String::new();
        let mut acted = false;
        let size: usize = argv.iter().map(String::len).sum();
        while let Some(word) = words.next() {
            if !self.spend(size.saturating_mul(filter.names.len() + roots.len())) {
                return printed;
            }
            match word {
                "-delete" => {
                    for path in filter.matches(&roots).lines() {
                        self.touch(finding, EffectKind::Delete, path, state, Cause::Flag);
                    }
                }
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command = words.by_ref().take_while(|word| !matches!(*word, ";" | "+"));
                    let command: Vec<String> = command.map(String::from).collect();
                    let lines = filter.matches(&roots);
                    printed += &self.captured("".into(), |shell| {
                        if command.iter().any(|word| word.contains("{}")) {
                            shell.feed(&command, &lines, Some("{}"), state);
                        } else {
                            shell.start(command, state, false);
                        }
                    });
                    // Its exit code is a test for whatever follows.
                    (acted, filter.narrowed) = (true, true);
                }
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                    self.touch(
                        finding,
                        EffectKind::Write,
                        words.next().unwrap_or(""),
                        state,
                        Cause::Flag,
                    );
                }
                "-print" | "-print0" => acted = false,
                _ => filter.take(word, &mut words),
            }
        }
        finding.flags = argv.iter().filter(|word| word.starts_with('-')).cloned().collect();
        if acted || !self.spend(size.saturating_mul(filter.names.len() + roots.len())) {
            printed
        } else {
            filter.matches(&roots)
        }
    }
}

#[derive(Default)]
struct Filter<'a> {
    names: Vec<&'a str>,
    narrowed: bool,
    negated: bool,
    pruned: bool,
}

impl<'a> Filter<'a> {
    fn take(&mut self, word: &str, rest: &mut impl Iterator<Item = &'a str>) {
        let negated = std::mem::take(&mut self.negated);
        match word {
            "!" | "-not" => self.negated = true,
            "(" if negated => _ = rest.find(|word| *word == ")"),
            "-prune" => self.pruned = true,
            // In `-name a -prune -o ...`, the tests so far chose what to leave alone.
            "-o" | "-or" if self.pruned => *self = Self::default(),
            "-name" | "-iname" | "-path" | "-ipath" | "-wholename" => {
                let pattern = rest.next().filter(|_| !negated).map(|pattern| {
                    let named = pattern.trim_end_matches(['*', '/']);
                    if word.ends_with("name") || named.is_empty() {
                        pattern
                    } else {
                        base_name(named)
                    }
                });
                self.names.extend(pattern);
            }
            "-empty" | "-nouser" | "-executable" => self.narrowed |= !negated,
            _ if any_of(BROAD, word) => {
                let value = rest.next();
                self.narrowed |=
                    word.ends_with("type") && matches!(value, Some("l" | "p" | "s")) && !negated;
            }
            _ if any_of(NARROWING, word) => self.narrowed = rest.next().is_some(),
            _ => {}
        }
    }

    fn matches(&self, roots: &[&str]) -> String {
        let any = if self.narrowed { NAME.to_string() } else { "*".into() };
        let names = if self.names.is_empty() { &[any.as_str()][..] } else { &self.names };
        let paths = roots.iter().flat_map(|root| {
            names.iter().map(move |name| format!("{}/**/{name}\n", root.trim_end_matches('/')))
        });
        paths.collect()
    }
}
