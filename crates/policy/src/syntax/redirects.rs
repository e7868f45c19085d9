//! Redirections and heredocs.

use std::{cell::OnceCell, mem, rc::Rc};

use super::{
    Part, Redirect, RedirectKind, Word,
    cursor::{Parsed, Parser},
    is_name,
};

pub struct PendingHeredoc {
    delimiter: String,
    literal: bool,
    strips_tabs: bool,
    body: Rc<OnceCell<Word>>,
}

/// Longer operators come before their prefixes.
const OPERATORS: [&str; 12] =
    ["<<<", "<<-", "<<", "<>", "<&", "<", ">>", ">|", ">&", ">", "&>>", "&>"];

impl Parser<'_> {
    pub fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        let start = self.at;
        let descriptor = self.take_while(|b| b.is_ascii_alphanumeric() || b"{}_".contains(&b));
        let named = descriptor.strip_prefix('{').and_then(|name| name.strip_suffix('}'));
        let valid = descriptor.bytes().all(|b| b.is_ascii_digit()) || named.is_some_and(is_name);
        let operator = OPERATORS
            .into_iter()
            .filter(|operator| valid && (descriptor.is_empty() || !operator.starts_with('&')))
            .find(|operator| self.rest().starts_with(operator))
            .filter(|_| !self.at_process_substitution());
        let Some(operator) = operator else {
            self.at = start;
            return Ok(None);
        };
        self.at += operator.len();
        self.blanks();
        let word_start = self.at;
        let Some(word) = self.word()? else { return self.unexpected() };
        let kind = match operator {
            "<" => RedirectKind::Read(word),
            "<&" | ">&" => RedirectKind::Duplicate(word),
            ">>" | "&>>" | "<>" => RedirectKind::Append(word),
            "<<<" => RedirectKind::Here(Rc::new(word.into())),
            "<<" | "<<-" => {
                let written = self.text[word_start..self.at].replace("\\\n", "");
                let body = Rc::default();
                self.heredocs.push(PendingHeredoc {
                    delimiter: delimiter(&word, &written),
                    literal: written.contains(['\'', '"', '\\']),
                    strips_tabs: operator == "<<-",
                    body: Rc::clone(&body),
                });
                RedirectKind::Here(body)
            }
            _ => RedirectKind::Write(word),
        };
        let usual = if operator.starts_with('<') { "0" } else { "1" };
        Ok(Some(Redirect { standard: descriptor.is_empty() || descriptor == usual, kind }))
    }

    /// Reads the bodies of the heredocs that the line just ended has opened.
    pub fn heredoc_bodies(&mut self) -> Parsed<()> {
        for heredoc in mem::take(&mut self.heredocs) {
            let text = self.heredoc_text(&heredoc);
            let body = if heredoc.literal {
                vec![Part::Quoted(text)]
            } else {
                let mut parts = vec![];
                if let Err(error) = self.inner(&text, |inner| inner.quoted(&mut parts, None))? {
                    parts.push(Part::Invalid(error));
                }
                parts
            };
            heredoc.body.get_or_init(|| body);
        }
        Ok(())
    }

    fn heredoc_text(&mut self, heredoc: &PendingHeredoc) -> String {
        let mut text = String::new();
        while self.peek().is_some() {
            if heredoc.strips_tabs {
                self.take_while(|byte| byte == b'\t');
            }
            let after = self.rest().strip_prefix(&heredoc.delimiter);
            if self.in_substitution && after.is_some_and(|after| after.starts_with(')')) {
                self.at += heredoc.delimiter.len();
                break;
            }
            let start = text.len();
            loop {
                let line = self.take_while(|byte| byte != b'\n');
                text.push_str(line);
                let backslashes = line.len() - line.trim_end_matches('\\').len();
                if !self.eat("\n") || heredoc.literal || backslashes.is_multiple_of(2) {
                    break;
                }
                text.pop();
            }
            if text[start..] == heredoc.delimiter {
                text.truncate(start);
                break;
            }
            text.push('\n');
        }
        text
    }
}

/// A delimiter loses its quotes, but nothing in it is expanded.
fn delimiter(word: &[Part], written: &str) -> String {
    let texts = word.iter().map(|part| match part {
        Part::Bare(text) | Part::Quoted(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<Option<_>>().unwrap_or_else(|| written.replace(['\'', '"', '\\'], ""))
}
