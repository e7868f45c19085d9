//! What programs do, as data. The built-in descriptions are in `programs/*.yaml`.

mod arguments;
pub mod code;
mod selector;
pub mod sql;

use std::{collections::BTreeMap, sync::OnceLock};

pub use arguments::Arguments;
use arguments::{Flags, Style};
use schemars::JsonSchema;
pub use selector::{Selector, Surroundings};
use serde::Deserialize;

use crate::{
    finding::Cause,
    text::{OPEN, any_of, base_name, unversioned},
};

include!(concat!(env!("OUT_DIR"), "/programs.rs"));
static PARSED: [OnceLock<Box<Program>>; COUNT] = [const { OnceLock::new() }; COUNT];

/// A program, or one case of it. Conditions take alternatives and wildcards: `rm|delete-*`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Program {
    /// Condition: the next operands are this subcommand. Selectors then count from after it.
    sub: Option<String>,
    /// Condition: some operand is this word.
    word: Option<String>,
    /// Condition: one of these flags is given.
    flag: Option<String>,
    /// Condition: none of these flags is given.
    unless: Option<String>,
    /// Condition: each selector picks a value that matches, in either case.
    value: BTreeMap<Selector, String>,

    /// Spellings and arity, such as `-r|-R|--recursive -o|--output=`.
    flags: Flags,
    style: Option<Style>,

    pub reads: Selector,
    pub creates: Selector,
    pub writes: Selector,
    pub deletes: Selector,
    /// What it writes becomes a symbolic link to this.
    pub links_to: Selector,
    /// Hosts or URLs. What it prints or writes then counts as downloaded.
    pub connects: Selector,
    /// It talks to a service that its configuration names.
    pub network: bool,
    /// Its paths may be `host:path` or URLs.
    pub remote_paths: bool,
    pub hazard: Option<String>,
    /// It does more than is described here, as a build does. A case can override this.
    pub opaque: Option<bool>,
    /// The folder that it changes to first.
    pub folder: Selector,
    /// What it prints, for substitutions and pipes.
    pub prints: Selector,

    /// The command that it starts.
    pub runs: Selector,
    /// The command that it turns into without starting a process, as `python -m` does.
    pub becomes: Selector,
    /// Lines that it adds to the command it runs, as `xargs` does.
    pub feeds: Selector,
    /// The word that each of those lines replaces.
    pub placeholder: Selector,
    /// Shell text that it runs.
    pub shell: Selector,
    /// `$0`, `$1`... of that text.
    pub parameters: Selector,
    /// What it runs, runs on another machine or in a container.
    pub remote: bool,
    /// That container is thrown away, so only the hazards of what runs in it count.
    pub disposable: bool,
    /// Python, JavaScript, Perl, Ruby or similar source that it runs.
    pub code: Selector,
    /// Database statements that it runs.
    pub sql: Selector,

    /// The first whose conditions hold applies too.
    cases: Vec<Program>,
}

/// A program or a case that applies to a command, with the arguments as it sees them.
pub struct Layer<'a> {
    pub program: &'a Program,
    pub arguments: Arguments<'a>,
    pub cause: Cause,
}

impl Program {
    /// The program itself, then each nested case that applies.
    pub fn layers<'a>(&'a self, words: &'a [String]) -> Vec<Layer<'a>> {
        let arguments = Arguments::parse(words, &self.flags, self.style.unwrap_or_default());
        let mut layers = vec![Layer { program: self, arguments, cause: Cause::Program }];
        while let Some(next) = layers
            .last()
            .and_then(|outer| outer.program.cases.iter().find_map(|case| case.applied(outer)))
        {
            layers.push(next);
        }
        layers
    }

    fn applied<'a>(&'a self, outer: &Layer<'a>) -> Option<Layer<'a>> {
        let operands = &outer.arguments.operands;
        let arguments = match &self.sub {
            Some(alternatives) => {
                let words = alternatives.split('|').map(str::split_whitespace).find(|words| {
                    let mut given = operands.iter();
                    words.clone().all(|word| given.next().is_some_and(|o| any_of(word, o)))
                })?;
                outer.arguments.after(words.count(), &self.flags, self.style)
            }
            None => outer.arguments.clone(),
        };
        let has_word = |words: &String| arguments.operands.iter().any(|o| any_of(words, o));
        let has_value = |(selector, patterns): (&Selector, &String)| {
            let patterns = patterns.to_lowercase();
            let values = selector.pick(&arguments, &selector::Nothing);
            values.iter().any(|value| any_of(&patterns, &value.to_lowercase()))
        };
        let holds = self.word.as_ref().is_none_or(has_word)
            && self.flag.as_ref().is_none_or(|flags| arguments.has(flags))
            && !self.unless.as_ref().is_some_and(|flags| arguments.has(flags))
            && self.value.iter().all(has_value);
        let cause = if self.flag.is_some() || !self.value.is_empty() {
            Cause::Flag
        } else if self.sub.is_some() || self.word.is_some() {
            Cause::Subcommand
        } else {
            Cause::Program
        };
        holds.then(|| Layer { program: self, arguments, cause: cause.max(outer.cause) })
    }

    fn has_subcommands(&self) -> bool {
        self.cases.iter().any(|case| case.sub.is_some() || case.word.is_some())
    }

    /// The hazards that it or its cases name.
    pub fn hazards(&self) -> Vec<&str> {
        self.hazard
            .as_deref()
            .into_iter()
            .chain(self.cases.iter().flat_map(Self::hazards))
            .collect()
    }
}

impl<'a> Layer<'a> {
    /// Its arguments, with the flags of a subcommand that no case describes told from operands.
    pub fn all_arguments(&self) -> Arguments<'a> {
        static UNDECLARED: Flags = Flags::NONE;
        if self.program.has_subcommands() && !self.arguments.operands.is_empty() {
            self.arguments.after(1, &UNDECLARED, None)
        } else {
            self.arguments.clone()
        }
    }

    /// Whether an unknown word stands where it could choose the subcommand or bring a hazard about.
    pub fn hinges_on_unknown(&self) -> bool {
        let operands = &self.arguments.operands;
        let Some(at) = operands.iter().position(|word| word.starts_with(OPEN)) else {
            return false;
        };
        let could_apply = |case: &&Program| match &case.sub {
            Some(alternatives) => alternatives.split('|').map(str::split_whitespace).any(|words| {
                words.clone().count() > at
                    && words.zip(&operands[..at]).all(|(word, given)| any_of(word, given))
            }),
            None => case.flag.is_some() || case.word.is_some(),
        };
        let mut open_cases = self.program.cases.iter().filter(could_apply);
        at == 0 && self.program.has_subcommands()
            || open_cases.any(|case| !case.hazards().is_empty())
    }
}

/// The user's descriptions, which replace built-in ones of the same name.
#[derive(Clone, Debug)]
pub struct Programs(BTreeMap<String, Program>);

impl Programs {
    pub fn with(described: BTreeMap<String, Program>) -> Self {
        let each = described.iter().flat_map(|(names, program)| {
            names.split_whitespace().map(|name| (name.to_owned(), program.clone()))
        });
        Self(each.collect())
    }

    /// `python3.12` falls back to `python`, `mkfs.ext4` to `mkfs.*`, `git-lfs` to `git-*`, and
    /// `init.d/ssh` to `init.d/*`.
    pub fn get(&self, path: &str) -> Option<&Program> {
        let name = base_name(path);
        let folder = path.rsplit_once('/').map(|(folder, _)| format!("{}/*", base_name(folder)));
        let family = name.find(['.', '-']).map(|at| format!("{}*", &name[..=at]));
        folder
            .as_deref()
            .into_iter()
            .chain([name, unversioned(name)])
            .chain(family.as_deref())
            .find_map(|name| {
                self.0.get(name).or_else(|| {
                    let found = INDEX.binary_search_by_key(&name, |(name, _)| name).ok()?;
                    Some(built_in(INDEX[found].1))
                })
            })
    }
}

fn built_in(number: usize) -> &'static Program {
    PARSED[number].get_or_init(|| {
        let source = SOURCES[number];
        serde_json::from_str(source).unwrap_or_else(|error| panic!("{error} in {source}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(program: &Program, name: &str) {
        for case in &program.cases {
            assert!(case.sub.is_some() || case.flags.is_empty(), "{name}: flags need a `sub`");
            check(case, name);
        }
    }

    #[test]
    fn every_built_in_description_loads() {
        for (name, number) in INDEX {
            check(built_in(*number), name);
        }
    }
}
