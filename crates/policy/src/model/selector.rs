//! The small language that picks arguments: `args`, `2..`, `-o|last`, `1#text|stdin`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Arguments;
use crate::{
    many::Many,
    text::{NAME, SECRET, base_name},
};

/// Terms separated by spaces add up. Within a term, the first alternative that picks anything wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "Many<String>")]
#[schemars(with = "Many<String>", extend("anyOf" = [{"type": ["string", "integer", "array"]}]))]
pub struct Selector(Vec<Vec<(Source, Vec<Step>)>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Operand(usize),
    From(usize),
    Last,
    AllButLast,
    Flag(String),
    /// Operands such as `of=FILE`.
    Prefixed(String),
    Literal(String),
    Stdin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    At,
    Name,
    Parent,
    Path,
    Inside,
    Part,
    Text,
    Script,
    Program,
    Tail,
}

const STEPS: [(&str, Step); 10] = [
    ("at", Step::At),
    ("name", Step::Name),
    ("parent", Step::Parent),
    ("path", Step::Path),
    ("inside", Step::Inside),
    ("part", Step::Part),
    ("text", Step::Text),
    ("script", Step::Script),
    ("program", Step::Program),
    ("tail", Step::Tail),
];

/// What a selector can know besides the arguments.
pub trait Surroundings {
    fn stdin(&self) -> String;
    fn resolve(&self, path: &str) -> String;
    /// What the command has put in the file earlier.
    fn written(&self, path: &str) -> Option<String>;
    /// That, or else a hole.
    fn content(&self, path: &str) -> String;
}

/// For conditions, which depend on the arguments alone.
pub struct Nothing;

impl Surroundings for Nothing {
    fn stdin(&self) -> String {
        String::new()
    }

    fn resolve(&self, path: &str) -> String {
        path.into()
    }

    fn written(&self, _: &str) -> Option<String> {
        None
    }

    fn content(&self, _: &str) -> String {
        String::new()
    }
}

impl TryFrom<Many<String>> for Selector {
    type Error = String;

    fn try_from(texts: Many<String>) -> Result<Self, String> {
        let terms = texts.iter().flat_map(|text| text.split_whitespace());
        let alternatives = |term: &str| {
            term.split('|').map(alternative).collect::<Option<_>>().ok_or_else(|| {
                format!("`{term}` picks no argument; write one like args, 1, 2.., last or --output")
            })
        };
        terms.map(alternatives).collect::<Result<_, _>>().map(Self)
    }
}

fn alternative(text: &str) -> Option<(Source, Vec<Step>)> {
    let mut parts = text.split('#');
    let index = |number: &str| number.parse::<usize>().ok()?.checked_sub(1);
    let source = match parts.next()? {
        "args" => Source::From(0),
        "last" => Source::Last,
        "..last" => Source::AllButLast,
        "stdin" => Source::Stdin,
        "secret" => Source::Literal(SECRET.into()),
        text if text.starts_with('=') => Source::Literal(text[1..].replace('…', &NAME.to_string())),
        text if text.starts_with('-') => Source::Flag(text.into()),
        text if text.ends_with('=') => Source::Prefixed(text.into()),
        text => match text.strip_suffix("..") {
            Some(number) => Source::From(index(number)?),
            None => Source::Operand(index(text)?),
        },
    };
    let step = |name| STEPS.iter().find(|step| step.0 == name).map(|step| step.1);
    Some((source, parts.map(step).collect::<Option<_>>()?))
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn pick(&self, arguments: &Arguments, around: &dyn Surroundings) -> Vec<String> {
        self.pick_with_origin(arguments, around).into_iter().map(|(value, _)| value).collect()
    }

    /// Each value, and whether a flag gave it.
    pub fn pick_with_origin(
        &self,
        arguments: &Arguments,
        around: &dyn Surroundings,
    ) -> Vec<(String, bool)> {
        let values = |(source, steps): &(Source, Vec<Step>)| {
            let apply =
                |value| steps.iter().try_fold(value, |value, step| step.apply(value, around));
            let values = source.values(arguments, around).into_iter().filter_map(apply);
            values.map(|value| (value, matches!(source, Source::Flag(_)))).collect::<Vec<_>>()
        };
        let terms =
            self.0.iter().filter_map(|term| term.iter().map(values).find(|v| !v.is_empty()));
        terms.flatten().collect()
    }
}

impl Source {
    fn values(&self, arguments: &Arguments, around: &dyn Surroundings) -> Vec<String> {
        let operands = arguments.operands.iter().copied();
        let last = operands.len().saturating_sub(1);
        match self {
            Self::Operand(index) => operands.skip(*index).take(1).map(String::from).collect(),
            Self::From(index) => operands.skip(*index).map(String::from).collect(),
            Self::Last => operands.skip(last).map(String::from).collect(),
            Self::AllButLast => operands.take(last).map(String::from).collect(),
            Self::Flag(flag) => arguments.values(flag).map(String::from).collect(),
            Self::Prefixed(prefix) => {
                operands.filter_map(|word| word.strip_prefix(prefix)).map(String::from).collect()
            }
            Self::Literal(text) => vec![text.clone()],
            Self::Stdin => vec![around.stdin()],
        }
    }
}

impl Step {
    fn apply(self, value: String, around: &dyn Surroundings) -> Option<String> {
        Some(match self {
            Self::At => {
                let (key, file) = value.split_once(['@', '<'])?;
                let is_key = !key.trim_end_matches('=').contains(['=', '"', ' ', ':']);
                is_key.then(|| file.split(';').next().unwrap_or(file))?.into()
            }
            Self::Name => base_name(&value).into(),
            Self::Parent => match value.trim_end_matches('/').rsplit_once('/') {
                Some(("", _)) => "/".into(),
                Some((parent, _)) => parent.into(),
                None if value.contains(crate::text::OPEN) => value,
                None => ".".into(),
            },
            Self::Path => around.resolve(&value),
            Self::Inside => format!("{value}/{NAME}"),
            // Some lines of a list of everything are no longer everything.
            Self::Part if value.ends_with('*') => format!("{value}{NAME}"),
            Self::Part => value.replace("*\n", &format!("*{NAME}\n")),
            Self::Program => format!("/usr/bin/{}", base_name(&value)),
            Self::Tail => value.rsplit_once(' ')?.1.into(),
            Self::Text => around.content(&value),
            Self::Script => around.written(&value).unwrap_or_default(),
        })
    }
}
