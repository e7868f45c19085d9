//! The builtins that change the shell itself, or whose output is worth knowing.

use std::rc::Rc;

use belljar_protocol::verdict::EffectKind;

use super::{Shell, state::State};
use crate::{
    finding::{Cause, Finding, Stage},
    syntax::{is_name, parse, unescape},
    text::{HOLES, UNKNOWN, any_of, derived},
};

/// Builtins that have no effect to judge.
const INERT: &str = "|export|local|declare|typeset|readonly|shopt|umask|ulimit|wait|break|continue|\
    let|getopts|hash|unalias|disown|jobs|fg|bg|:|deactivate|complete|enable";

fn operands(argv: &[String]) -> impl Iterator<Item = &String> {
    argv.iter().skip(1).filter(|word| *word == "-" || !word.starts_with('-'))
}

impl Shell<'_> {
    pub(super) fn builtin(&mut self, mut finding: Finding, mut state: State) -> Vec<State> {
        let argv = finding.argv.clone();
        match argv.first().map_or("", String::as_str) {
            "eval" => return self.evaluate(finding, &argv[1..].join(" "), state),
            "source" | "." => {
                let file = argv.get(1).map_or("", String::as_str);
                let path = self.touch(&mut finding, EffectKind::Read, file, &state, Cause::Program);
                let text = self.written(&path).unwrap_or_default();
                if text.is_empty() && self.stage == Stage::Text {
                    finding.add(EffectKind::Run, "", Cause::Program);
                }
                return self.evaluate(finding, &text, state);
            }
            "builtin" | "command" | "exec"
                if argv.get(1).is_none_or(|word| !word.starts_with('-')) =>
            {
                finding.argv.remove(0);
                let followed = self.nested(|shell| shell.builtin(finding, state.clone()));
                return followed.unwrap_or_else(|| vec![state]);
            }
            "trap" => {
                let text = operands(&argv).next().filter(|text| *text != "-");
                self.evaluate(finding, text.map_or("", String::as_str), state.clone());
                return vec![state];
            }
            "alias" => {
                self.findings.push(finding);
                self.alias(&argv, &state);
                return vec![state];
            }
            "cd" | "pushd" | "popd" => self.change_folder(&argv, &mut state),
            "exit" | "return" => state.ended = true,
            "read" | "mapfile" | "readarray" => self.read(&argv, &mut state),
            "unset" => operands(&argv).for_each(|name| state.set(name, vec![])),
            "set"
                if argv
                    .get(1)
                    .is_some_and(|word| word == "--" || !word.starts_with(['-', '+'])) =>
            {
                state.parameters = Some(argv[usize::from(argv[1] == "--")..].into());
            }
            "shift" => {
                let count = argv.get(1).and_then(|count| count.parse().ok()).unwrap_or(1);
                state.parameters = state.parameters.and_then(|all| Some(all.get(count..)?.into()));
            }
            "printf" if argv.len() > 3 && argv[1] == "-v" => {
                state.set(&argv[2], vec![printf(&argv[3..])])
            }
            name if name == "set" || any_of(INERT, name) => {}
            _ => {
                self.launch(finding, &state, false);
                return vec![state];
            }
        }
        self.findings.push(finding);
        vec![state]
    }

    fn change_folder(&mut self, argv: &[String], state: &mut State) {
        let variable =
            |name| self.variable(name, state).map_or(UNKNOWN.into(), |value| value.concat());
        let target = match (argv[0].as_str(), operands(argv).next()) {
            ("popd", _) => state.pushed.pop().map_or(UNKNOWN.into(), |folder| folder.to_string()),
            (_, None) => variable("HOME"),
            (_, Some(target)) if target == "-" => variable("OLDPWD"),
            // A glob names one folder here, whichever it is.
            (_, Some(target)) => target.replace('*', &crate::text::NAME.to_string()),
        };

        self.spend(state.pushed.len() * 64);
        let old = Rc::clone(&state.folder);
        self.enter(&target, state);
        state.set("OLDPWD", vec![old.to_string()]);
        if argv[0] == "pushd" {
            state.pushed.push(old);
        }
    }

    fn read(&mut self, argv: &[String], state: &mut State) {
        let input = Rc::clone(&self.input);
        let takes_value =
            |flag: &String| flag.starts_with('-') && flag.ends_with(['d', 'p', 'n', 'u']);
        let pairs = argv.windows(2).filter(|pair| is_name(&pair[1]) && !takes_value(&pair[0]));
        let mut names: Vec<&str> = pairs.map(|pair| pair[1].as_str()).collect();
        if names.is_empty() {
            names.push("REPLY");
        }
        let values: Vec<String> = match names[..] {
            _ if input.is_empty() => vec![UNKNOWN.into()],
            [_] if argv[0] == "read" => input.lines().take(1).map(String::from).collect(),
            [_] => input.lines().map(String::from).collect(),
            _ => vec![derived([&*input])],
        };
        self.spend(input.len() * 8);
        names.into_iter().for_each(|name| state.set(name, values.clone()));
    }

    /// An alias stays defined in a lasting shell, so its text is judged now as well.
    fn alias(&mut self, argv: &[String], state: &State) {
        for (name, text) in operands(argv).filter_map(|word| word.split_once('=')) {
            if !text.contains(HOLES) && parse(text, self.depth).is_ok() {
                self.captured("".into(), |shell| _ = shell.script(text, state.clone()));
            }
            self.aliases.insert(name.into(), text.into());
        }
    }
}

/// What the programs that only print their arguments, or the folder, would print.
pub fn printed(argv: &[String], state: &State) -> Option<String> {
    match crate::text::base_name(&argv[0]) {
        "pwd" => Some(format!("{}\n", state.folder)),
        "printf" => Some(printf(&argv[1..])),
        "echo" => {
            let flags =
                argv[1..].iter().take_while(|word| any_of("-[neE]|-[neE][neE]", word)).count();
            let text = argv[1 + flags..].join(" ");
            let has = |letter| argv[1..=flags].iter().any(|flag| flag.contains(letter));
            Some(if has('e') { unescape(&text) } else { text } + if has('n') { "" } else { "\n" })
        }
        _ => None,
    }
}

fn printf(arguments: &[String]) -> String {
    let Some((format, values)) = arguments.split_first() else { return String::new() };
    let format = unescape(format).replace('\0', "\n");
    let mut values = values.iter().peekable();
    let mut out = String::new();
    while out.len() < 1 << 20 {
        let mut pieces = format.split('%');
        out.extend(pieces.next());
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| !c.is_alphabetic()).get(1..);
            out.extend(rest.and_then(|_| values.next()).map(String::as_str));
            out.push_str(rest.unwrap_or(piece));
        }
        if values.peek().is_none()
            || !format.contains(|c: char| c.is_alphabetic())
            || !format.contains('%')
        {
            return out;
        }
    }
    derived(arguments.iter().map(String::as_str))
}
