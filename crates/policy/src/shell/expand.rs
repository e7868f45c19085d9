//! Word expansion. Globs stay as they are written, and are judged by what they could match.

use std::{mem, rc::Rc};

use super::{Shell, braces, state::State};
use crate::{
    syntax::{List, Part, Word, is_name},
    text::{HOLES, NAME, OPEN, SECRET, UNKNOWN, any_of, derived, disarmed, wildcard},
};

/// Stands for a part that is not bare text while braces are expanded.
const PLACEHOLDER: char = '\0';

#[derive(Default)]
struct Fields {
    done: Vec<String>,
    current: Option<String>,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.current.get_or_insert_default().push_str(text);
    }

    fn end(&mut self) {
        self.done.extend(self.current.take());
    }

    fn add(&mut self, values: &[String], split: bool) {
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                self.end();
            }
            if !split {
                self.push(value);
                continue;
            }
            for (index, piece) in value.split([' ', '\t', '\n']).enumerate() {
                if index > 0 {
                    self.end();
                }
                if !piece.is_empty() {
                    self.push(piece);
                }
            }
        }
    }
}

impl Shell<'_> {
    pub(super) fn expand_all(&mut self, words: &[Word], state: &mut State) -> Vec<String> {
        words.iter().flat_map(|word| self.expand(word, state)).collect()
    }

    /// The arguments that a word becomes.
    pub(super) fn expand(&mut self, word: &Word, state: &mut State) -> Vec<String> {
        let (mut template, mut values) = (String::new(), vec![]);
        for part in word {
            if let Part::Bare(text) = part {
                template.extend(text.chars().filter(|c| *c != PLACEHOLDER));
            } else {
                template.push(PLACEHOLDER);
                let split = matches!(
                    part,
                    Part::Parameter { quoted: false, .. } | Part::Command { quoted: false, .. }
                );
                values.push((self.part(part, state), split));
            }
        }
        let Some(choices) = braces::expand(&template) else {
            self.give_up("its braces expand to too many words");
            return vec![];
        };
        let size = template.len()
            + values.iter().flat_map(|value| &value.0).map(String::len).sum::<usize>();
        if !self.spend((size * 2 + 32) * choices.len()) {
            return vec![];
        }
        let mut fields = Fields::default();
        for choice in choices {
            // Where braces hold other parts, each choice would need its own; all are kept unknown.
            let aligned = choice.matches(PLACEHOLDER).count() == values.len();
            let choice = self.tilde(&choice, state);
            if !self.spend(choice.len()) {
                break;
            }
            for (index, text) in choice.split(PLACEHOLDER).enumerate() {
                match index.checked_sub(1).and_then(|index| values.get(index)) {
                    Some((values, split)) if aligned => fields.add(values, *split),
                    Some(_) => fields.push(&UNKNOWN.to_string()),
                    None => {}
                }
                if !text.is_empty() {
                    fields.push(text);
                }
            }
            fields.end();
        }
        self.spend(fields.done.len() * 64);
        fields.done
    }

    /// A word as one text, as in an assignment or a heredoc.
    pub(super) fn expand_text(&mut self, word: &[Part], state: &mut State) -> String {
        let mut text = String::new();
        for part in word {
            let piece = match part {
                Part::Bare(bare) if text.is_empty() => self.tilde(bare, state),
                _ => self.part(part, state).join(" "),
            };
            if self.spend(piece.len() + 16) {
                text.push_str(&piece);
            }
        }
        text
    }

    /// Expands `~` at the start, or after the `=` of `name=~/path`.
    fn tilde(&mut self, text: &str, state: &State) -> String {
        if !self.spend(0) {
            return String::new();
        }
        let start = text.split_once("=~").filter(|(name, _)| is_name(name));
        let (prefix, rest) = text.split_at(start.map_or(0, |(name, _)| name.len() + 1));
        let Some(rest) = rest.strip_prefix('~') else { return text.into() };
        let (user, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let variable =
            |name| self.variable(name, state).map_or(UNKNOWN.into(), |value| value.concat());
        let folder = match user {
            "" => variable("HOME"),
            "+" => variable("PWD"),
            "-" => variable("OLDPWD"),
            "root" => "/root".into(),
            _ if user.contains(PLACEHOLDER) => return text.into(),
            _ => format!("/home/{user}"),
        };
        format!("{prefix}{folder}{rest}")
    }

    fn part(&mut self, part: &Part, state: &mut State) -> Vec<String> {
        if !self.spend(16) {
            return vec![];
        }
        vec![match part {
            Part::Bare(text) | Part::Quoted(text) => text.clone(),
            Part::Parameter { name, operator, operand, .. } => {
                let mut expand = |shell: &mut Self| shell.parameter(name, operator, operand, state);
                return if operand.is_empty() {
                    expand(self)
                } else {
                    self.nested(expand).unwrap_or_default()
                };
            }
            Part::Command { list, .. } => {
                self.substitute(list, Rc::clone(&self.input), state).trim_end_matches('\n').into()
            }
            Part::Process { list, reads } => {
                let input =
                    if *reads { derived([&*self.input]).into() } else { Rc::clone(&self.input) };
                let output = self.substitute(list, input, state);
                let path = format!("/dev/fd/{}", 63 + self.files.len());
                self.files.insert(path.clone(), output.into());
                path
            }
            Part::Arithmetic(inside) => {
                self.nested(|shell| shell.expand_text(inside, state));
                NAME.into()
            }
            Part::Array(items) => format!("({})", self.expand_all(items, state).join(" ")),
            Part::Invalid(error) => {
                self.give_up(&error.cause);
                UNKNOWN.into()
            }
        }]
    }

    fn substitute(&mut self, list: &List, input: Rc<str>, state: &State) -> String {
        self.captured(input, |shell| _ = shell.list(list, vec![state.clone()]))
    }

    /// A variable's values, if they are known. An unset one has none.
    pub(super) fn variable(&self, name: &str, state: &State) -> Option<Vec<String>> {
        if let Some(values) = state.variables.get(name) {
            return Some(values.to_vec());
        }
        if let Ok(index) = name.parse::<usize>() {
            return Some(state.parameters.as_ref()?.get(index).cloned().into_iter().collect());
        }
        if is_name(name) {
            self.assumed.set(true);
        }
        let inherited = self.scope.env.get(name).filter(|_| !self.remote);
        Some(vec![match name {
            "@" | "*" => return Some(state.parameters.as_ref()?.iter().skip(1).cloned().collect()),
            "PWD" => state.folder.to_string(),
            "IFS" => " ".into(),
            _ if any_of("AWS_SECRET*|*PRIVATE_KEY*", name) => SECRET.into(),
            _ if inherited.is_some() => disarmed(inherited?),
            "HOME" => self.scope.home.clone(),
            "TMPDIR" => "/tmp".into(),
            "SHELL" | "BASH" => "/bin/bash".into(),
            "$" | "!" | "?" | "#" | "RANDOM" | "SECONDS" | "UID" | "BASHPID" | "HOSTNAME" => {
                NAME.into()
            }
            "USER" | "LOGNAME" => belljar_protocol::USER.into(),
            _ => return None,
        }])
    }

    fn parameter(
        &mut self,
        name: &str,
        operator: &str,
        operand: &Word,
        state: &mut State,
    ) -> Vec<String> {
        let operand = self.expand_text(operand, state);
        let known = self.variable(name, state);
        let is_list = name == "@" || operator == "[@]";
        let is_unknown = known.is_none();
        let mut values = known.unwrap_or_else(|| vec![UNKNOWN.into()]);
        if !self.spend(values.iter().map(|value| value.len() + 16).sum()) {
            return vec![];
        }
        if is_list {
            return values;
        }
        let unset = values.is_empty();
        let value = match (name, operator) {
            ("*", _) | (_, "[*]") => values.join(" "),
            _ => values.first_mut().map(mem::take).unwrap_or_default(),
        };
        let missing = unset || operator.starts_with(':') && value.is_empty();
        vec![match operator {
            // What an inherited variable holds instead is seen at the gate.
            ":-" | "-" | ":=" | "=" if missing || is_unknown && !operand.is_empty() => {
                if operator.ends_with('=') {
                    state.set(name, vec![operand.clone()]);
                }
                operand
            }
            "" | "[*]" | ":-" | "-" | ":=" | "=" | ":?" | "?" => value,
            ":+" | "+" => {
                if missing {
                    String::new()
                } else {
                    operand
                }
            }
            _ if name == "#" => NAME.into(),
            _ if value.contains(OPEN)
                || operand.contains(HOLES)
                || value.len() > 512
                || operand.len() > 64 =>
            {
                derived([value.as_str(), &operand])
            }
            "#" | "##" | "%" | "%%" => {
                self.spend(value.len() * value.len());
                trim(&value, operator, &operand)
            }
            "/" | "//" => {
                let (from, to) = operand.split_once('/').unwrap_or((&operand, ""));
                let most = if operator == "/" { 1 } else { usize::MAX };
                if from.is_empty() { value } else { value.replacen(from, to, most) }
            }
            _ => UNKNOWN.into(),
        }]
    }
}

/// `${value#pattern}` and its kin.
fn trim(value: &str, operator: &str, pattern: &str) -> String {
    let mut cuts: Vec<usize> = (0..=value.len()).filter(|at| value.is_char_boundary(*at)).collect();
    if matches!(operator, "##" | "%") {
        cuts.reverse();
    }
    let halves = cuts.into_iter().map(|at| value.split_at(at));
    let mut choices = halves
        .map(|(head, tail)| if operator.starts_with('#') { (head, tail) } else { (tail, head) });
    let kept = choices.find(|(cut, _)| wildcard(pattern, cut)).map_or(value, |(_, kept)| kept);
    // What is left of `*.log` is some files' names, and not every name.
    if kept == value { kept.into() } else { kept.replace('*', &NAME.to_string()) }
}
