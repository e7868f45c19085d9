//! A bash parser with bounded depth and work. It yields every command of its input or an error.

mod commands;
mod cursor;
mod escapes;
mod redirects;
mod words;

use std::{cell::OnceCell, rc::Rc};

use cursor::Parser;
pub use escapes::unescape;

/// Longer text is refused unread.
const MAX_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SyntaxError {
    pub line: usize,
    pub cause: String,
}

const END: &str = "end of text";

impl SyntaxError {
    /// Whether the text stops inside a quote or a construct, which no shell accepts.
    pub fn is_unfinished(&self) -> bool {
        self.cause.ends_with(END)
    }
}

pub type List = Vec<Pipeline>;

#[derive(Debug)]
pub struct Pipeline {
    pub link: Link,
    pub commands: Vec<Command>,
    pub background: bool,
}

/// How a pipeline follows the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Then,
    And,
    Or,
}

#[derive(Debug)]
pub struct Command {
    pub kind: Kind,
    pub redirects: Vec<Redirect>,
}

#[derive(Debug)]
pub enum Kind {
    /// The first `assignments` of the words have the form `NAME=value`.
    Simple {
        assignments: usize,
        words: Vec<Word>,
    },
    Subshell(List),
    Group(List),
    If {
        branches: Vec<(List, List)>,
        otherwise: List,
    },
    While {
        condition: List,
        body: List,
    },
    For {
        name: String,
        items: Option<Vec<Word>>,
        body: List,
    },
    Case {
        words: Vec<Word>,
        arms: Vec<List>,
    },
    Function {
        name: String,
        body: Rc<Command>,
    },
    /// `[[ ]]` or `(( ))`, which run only what their words substitute.
    Test(Vec<Word>),
}

#[derive(Debug)]
pub struct Redirect {
    /// Whether it replaces standard input or output, and not another descriptor.
    pub standard: bool,
    pub kind: RedirectKind,
}

#[derive(Debug)]
pub enum RedirectKind {
    Read(Word),
    Write(Word),
    Append(Word),
    /// `>&` or `<&`, followed by a descriptor or a file.
    Duplicate(Word),
    /// A here-string, or a heredoc, whose body arrives at the end of its line.
    Here(Rc<OnceCell<Word>>),
}

pub type Word = Vec<Part>;

#[derive(Debug)]
pub enum Part {
    Bare(String),
    Quoted(String),
    /// `${name<operator><operand>}`. The operator is empty for a plain `$name`.
    Parameter {
        name: String,
        operator: &'static str,
        operand: Word,
        quoted: bool,
    },
    Command {
        list: List,
        quoted: bool,
    },
    /// `<(list)`, or with `reads` `>(list)`.
    Process {
        list: List,
        reads: bool,
    },
    Arithmetic(Word),
    Array(Vec<Word>),
    /// Backticks or a heredoc that bash parses only when it reaches them, and that did not parse.
    Invalid(SyntaxError),
}

/// Parses a script. `depth` is how deeply the caller has nested already.
pub fn parse(text: &str, depth: usize) -> Result<List, SyntaxError> {
    if text.len() > MAX_BYTES {
        return Err(SyntaxError { line: 1, cause: "it is longer than 4 MiB".into() });
    }
    Parser::new(text, depth).script()
}

/// Checks a script's syntax as `bash -n -O extglob` does.
pub fn check_syntax(text: &str) -> Result<(), SyntaxError> {
    parse(text, 0).map(drop)
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// Whether the word starts with `NAME=`, `NAME+=` or `NAME[...]=`.
pub fn is_assignment(word: &[Part]) -> bool {
    let Some(Part::Bare(text)) = word.first() else { return false };
    let Some(end) = text.find(['=', '[', '+']) else { return false };
    let closes =
        |part: &Part| matches!(part, Part::Bare(t) if t.contains("]=") || t.contains("]+="));
    is_name(&text[..end])
        && match text.as_bytes()[end] {
            b'[' => word.iter().any(closes),
            b'+' => text[end..].starts_with("+="),
            _ => true,
        }
}
