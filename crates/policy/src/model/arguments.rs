//! Splits a command's words into flags and operands.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::any_of;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    /// Flags go anywhere, and `-rf` is `-r -f`.
    #[default]
    Gnu,
    /// Flags end at the first operand.
    Ordered,
    /// `-force` is one flag.
    Words,
    /// The first word holds flags even without a dash, as in `tar czf`.
    Bundled,
    /// Every word is an operand.
    Plain,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Flags(Vec<Flag>);

#[derive(Clone, Debug)]
struct Flag {
    spellings: Vec<String>,
    arity: Arity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arity {
    None,
    /// `=`
    Value,
    /// `=?`: only when attached, as in `-i.bak`.
    Attached,
    /// `=!`: a value, after which all words are operands.
    Last,
}

impl TryFrom<String> for Flags {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let flag = |entry: &str| {
            let (names, arity) = entry.split_at(entry.find('=').unwrap_or(entry.len()));
            let arity = match arity {
                _ if !names.split('|').all(|name| name.starts_with('-')) => None,
                "" => Some(Arity::None),
                "=" => Some(Arity::Value),
                "=?" => Some(Arity::Attached),
                "=!" => Some(Arity::Last),
                _ => None,
            };
            let arity =
                arity.ok_or_else(|| format!("`{entry}` is not a flag such as -o|--output="))?;
            Ok(Flag { spellings: names.split('|').map(String::from).collect(), arity })
        };
        text.split_whitespace().map(flag).collect::<Result<_, String>>().map(Self)
    }
}

impl Flags {
    pub const NONE: Self = Self(Vec::new());

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Debug)]
struct Given<'a> {
    written: String,
    declared: Option<&'a Flag>,
    value: Option<&'a str>,
}

impl Given<'_> {
    fn spellings(&self) -> &[String] {
        self.declared.map_or(std::slice::from_ref(&self.written), |flag| &flag.spellings)
    }
}

#[derive(Clone, Debug)]
pub struct Arguments<'a> {
    pub operands: Vec<&'a str>,
    /// The subcommands that came before `operands`.
    pub path: Vec<&'a str>,
    words: Vec<&'a str>,
    given: Vec<Given<'a>>,
    /// How many of `given` came before `words`.
    inherited: usize,
    declared: Vec<&'a Flags>,
    style: Style,
}

impl<'a> Arguments<'a> {
    pub fn parse(words: &'a [String], flags: &'a Flags, style: Style) -> Self {
        let words = words.iter().map(String::as_str).collect();
        let (operands, path, given) = Default::default();
        Self { operands, path, words, given, inherited: 0, declared: vec![flags], style }.scanned()
    }

    /// The arguments of the subcommand that the first `count` operands name.
    pub fn after(&self, count: usize, flags: &'a Flags, style: Option<Style>) -> Self {
        let mut next = self.clone();
        let path = &self.operands[..count];
        next.path.extend(path);
        if self.style == Style::Ordered {
            next.words = self.operands[count..].to_vec();
            next.inherited = self.given.len();
            next.declared.clear();
            next.style = Style::Gnu;
        } else {
            next.words.retain(|word| !path.iter().any(|name| std::ptr::eq(*name, *word)));
            next.given.truncate(self.inherited);
        }
        next.declared.insert(0, flags);
        next.style = style.unwrap_or(next.style);
        next.operands.clear();
        next.scanned()
    }

    fn scanned(mut self) -> Self {
        let words = std::mem::take(&mut self.words);
        let mut rest = words.iter().copied();
        let mut bundle = self.style == Style::Bundled;
        while self.style != Style::Plain
            && let Some(word) = rest.next()
        {
            if word == "--" {
                break;
            } else if word.len() > 1 && word.starts_with('-') {
                self.flag(word, &mut rest);
                let last = self.given.last().and_then(|given| given.declared);
                if last.is_some_and(|flag| flag.arity == Arity::Last) {
                    break;
                }
            } else if bundle {
                word.chars().for_each(|letter| self.give(format!("-{letter}"), None, &mut rest));
            } else {
                self.operands.push(word);
                if self.style == Style::Ordered {
                    break;
                }
            }
            bundle = false;
        }
        self.operands.extend(rest);
        self.words = words;
        self
    }

    fn flag(&mut self, word: &'a str, rest: &mut impl Iterator<Item = &'a str>) {
        let (name, value) = word.split_once('=').map_or((word, None), |(n, v)| (n, Some(v)));
        let whole = word.starts_with("--") || self.style == Style::Words;
        if whole || name.len() > 2 && self.declared(name).is_some() {
            return self.give(name.into(), value, rest);
        }
        for (at, letter) in word.char_indices().skip(1).take(16) {
            let name = format!("-{letter}");
            if self.declared(&name).is_some_and(|flag| flag.arity != Arity::None) {
                let attached =
                    Some(&word[at + letter.len_utf8()..]).filter(|text| !text.is_empty());
                return self.give(name, attached, rest);
            }
            self.give(name, None, rest);
        }
    }

    fn give(
        &mut self,
        written: String,
        value: Option<&'a str>,
        rest: &mut impl Iterator<Item = &'a str>,
    ) {
        let declared = self.declared(&written);
        let takes = declared.is_some_and(|flag| matches!(flag.arity, Arity::Value | Arity::Last));
        let value = if takes { value.or_else(|| rest.next()) } else { value };
        self.given.push(Given { written, declared, value });
    }

    fn declared(&self, name: &str) -> Option<&'a Flag> {
        let mut all = self.declared.iter().flat_map(|flags| &flags.0);
        let abbreviates = |flag: &&Flag| {
            name.len() > 3
                && name.starts_with("--")
                && matches!(flag.arity, Arity::None | Arity::Attached)
                && flag.spellings.iter().any(|spelling| spelling.starts_with(name))
        };
        let exact = all.clone().find(|flag| flag.spellings.iter().any(|spelling| spelling == name));
        exact.or_else(|| all.find(abbreviates))
    }

    /// Whether one of the flags in `-a|--all` is given, and not as `--all=false`.
    pub fn has(&self, flags: &str) -> bool {
        self.given.iter().any(|given| {
            !matches!(given.value, Some("false" | "none"))
                && given.spellings().iter().any(|spelling| any_of(flags, spelling))
        })
    }

    pub fn values(&self, flag: &str) -> impl Iterator<Item = &'a str> {
        let named = move |given: &&Given| given.spellings().iter().any(|spelling| spelling == flag);
        self.given.iter().filter(named).filter_map(|given| given.value)
    }

    pub fn spellings(&self) -> impl Iterator<Item = &String> {
        self.given.iter().flat_map(Given::spellings)
    }
}
