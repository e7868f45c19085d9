//! Words: quoting, parameters and substitutions.

use std::mem;

use super::{
    List, Part, Word,
    cursor::{Parsed, Parser, ends_word},
    is_assignment, unescape,
};

/// Longer operators come before their prefixes.
const OPERATORS: [&str; 17] = [
    "[@]", "[*]", ":-", ":=", ":?", ":+", "##", "%%", "//", "-", "=", "?", "+", "#", "%", "/", ":",
];

fn push_bare(word: &mut Word, text: &str) {
    match word.last_mut() {
        Some(Part::Bare(last)) => last.push_str(text),
        _ => word.push(Part::Bare(text.into())),
    }
}

fn push_quoted(word: &mut Word, text: &str) {
    match word.last_mut() {
        Some(Part::Quoted(last)) => last.push_str(text),
        _ => word.push(Part::Quoted(text.into())),
    }
}

fn is_special(byte: u8) -> bool {
    matches!(byte, b'\\' | b'\'' | b'"' | b'$' | b'`')
}

impl<'a> Parser<'a> {
    pub fn at_process_substitution(&self) -> bool {
        matches!(self.peek(), Some(b'<' | b'>')) && self.peek_at(1) == Some(b'(')
    }

    pub fn required_word(&mut self) -> Parsed<Word> {
        self.blanks();
        let Some(word) = self.word()? else { return self.unexpected() };
        self.blanks();
        Ok(word)
    }

    pub fn word(&mut self) -> Parsed<Option<Word>> {
        let mut word = Word::new();
        while let Some(byte) = self.peek() {
            self.count_node()?;
            let before = match word.last() {
                Some(Part::Bare(text)) => text.bytes().last(),
                Some(Part::Parameter { .. }) => self.text[..self.at].bytes().last(),
                _ => None,
            };
            if self.at_process_substitution() {
                self.process_substitution(&mut word)?;
            } else if byte == b'(' && before.is_some_and(|b| b"?*+@!".contains(&b)) {
                self.at += 1;
                push_bare(&mut word, "(");
                self.enclosed(&mut word, Some(b'('), b')', false)?;
                push_bare(&mut word, ")");
            } else if byte == b'(' && before == Some(b'=') && is_assignment(&word) {
                word.push(self.nested(Self::array)?);
            } else if ends_word(byte) {
                break;
            } else if is_special(byte) {
                self.special(&mut word, false)?;
            } else {
                push_bare(&mut word, self.take_while(|b| !ends_word(b) && !is_special(b)));
            }
        }
        Ok(Some(word).filter(|word| !word.is_empty()))
    }

    fn process_substitution(&mut self, word: &mut Word) -> Parsed<()> {
        let reads = self.next_char() == Some('>');
        word.push(Part::Process { list: self.substitution()?, reads });
        Ok(())
    }

    fn array(&mut self) -> Parsed<Part> {
        self.at += 1;
        let mut items = vec![];
        self.blank_lines()?;
        while !self.eat(")") {
            items.push(self.required_word()?);
            self.blank_lines()?;
        }
        Ok(Part::Array(items))
    }

    /// Reads what starts with a backslash, a quote, `$` or a backtick.
    fn special(&mut self, word: &mut Word, quoted: bool) -> Parsed<()> {
        match self.next_char() {
            Some('\\') => match self.next_char() {
                Some('\n') => {}
                other => push_quoted(word, other.unwrap_or('\\').encode_utf8(&mut [0; 4])),
            },
            Some('\'') => {
                let text = self.take_while(|byte| byte != b'\'');
                self.expect("'")?;
                // In "${a:-'$(b)'}" the quotes are plain characters, and b runs.
                if quoted {
                    self.inner(text, |inner| inner.quoted(word, None))?.ok();
                } else {
                    push_quoted(word, text);
                }
            }
            Some('"') => self.quoted(word, Some(b'"'))?,
            Some('`') => word.push(self.backticks(quoted)?),
            _ if !quoted && self.eat("'") => {
                let text = self.until_unescaped('\'')?;
                push_quoted(word, unescape(text).split('\0').next().unwrap_or(""));
            }
            _ if !quoted && self.eat("\"") => self.quoted(word, Some(b'"'))?,
            _ => self.dollar(word, quoted)?,
        }
        Ok(())
    }

    /// Reads the inside of double quotes or, without a `closer`, of a heredoc.
    pub fn quoted(&mut self, word: &mut Word, closer: Option<u8>) -> Parsed<()> {
        if self.peek() == closer {
            push_quoted(word, "");
        }
        loop {
            self.count_node()?;
            let text = self.take_while(|b| !b"\\$`".contains(&b) && Some(b) != closer);
            if !text.is_empty() {
                push_quoted(word, text);
            }
            match self.peek() {
                None if closer.is_some() => return self.expected("\""),
                None => return Ok(()),
                Some(b'"') => return self.expect("\""),
                Some(b'\\')
                    if !self
                        .peek_at(1)
                        .is_some_and(|b| b"\\$`\n".contains(&b) || Some(b) == closer) =>
                {
                    self.at += 1;
                    push_quoted(word, "\\");
                }
                _ => self.special(word, true)?,
            }
        }
    }

    fn until_unescaped(&mut self, closer: char) -> Parsed<&'a str> {
        let start = self.at;
        loop {
            match self.next_char() {
                None => return self.expected(&closer.to_string()),
                Some('\\') => _ = self.next_char(),
                Some(c) if c == closer => return Ok(&self.text[start..self.at - 1]),
                Some(_) => {}
            }
        }
    }

    fn backticks(&mut self, quoted: bool) -> Parsed<Part> {
        let mut chars = self.until_unescaped('`')?.chars().peekable();
        let mut text = String::new();
        while let Some(c) = chars.next() {
            let escapable = |next: &char| "$`\\".contains(*next) || quoted && *next == '"';
            text.push(chars.next_if(|next| c == '\\' && escapable(next)).unwrap_or(c));
        }
        let list = self.inner(&text, |inner| inner.script())?;
        Ok(list.map_or_else(Part::Invalid, |list| Part::Command { list, quoted }))
    }

    /// Reads what follows a `$`.
    fn dollar(&mut self, word: &mut Word, quoted: bool) -> Parsed<()> {
        while self.eat("\\\n") {}
        let part = if self.at_arithmetic()? {
            Part::Arithmetic(self.arithmetic()?)
        } else if self.peek() == Some(b'(') {
            Part::Command { list: self.substitution()?, quoted }
        } else if self.eat("[") {
            let mut inside = Word::new();
            self.enclosed(&mut inside, Some(b'['), b']', true)?;
            Part::Arithmetic(inside)
        } else if self.eat("{") {
            self.braced_parameter(quoted)?
        } else {
            let name = match self.peek() {
                Some(b'0'..=b'9') => self.take_one(),
                _ => self.parameter_name(),
            };
            if name.is_empty() {
                push_quoted(word, "$");
                return Ok(());
            }
            Part::Parameter { name: name.into(), operator: "", operand: vec![], quoted }
        };
        word.push(part);
        Ok(())
    }

    fn take_one(&mut self) -> &'a str {
        self.at += 1;
        &self.text[self.at - 1..self.at]
    }

    fn parameter_name(&mut self) -> &'a str {
        match self.peek() {
            Some(b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!') => self.take_one(),
            _ => self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        }
    }

    fn braced_parameter(&mut self, quoted: bool) -> Parsed<Part> {
        // Since bash 5.3, `${ command; }` and `${| command; }` substitute a command.
        if self.eat("|") || matches!(self.peek(), Some(b' ' | b'\t' | b'\n')) {
            let list = self.nested(Self::list)?;
            self.expect("}")?;
            return Ok(Part::Command { list, quoted });
        }
        let substitutes = self.peek() == Some(b'$') && matches!(self.peek_at(1), Some(b'(' | b'{'));
        let name = if substitutes { "" } else { self.parameter_name() }.to_owned();
        let operator = OPERATORS.into_iter().find(|operator| self.eat(operator));
        let operator = operator.unwrap_or(if self.peek() == Some(b'}') { "" } else { "other" });
        let mut operand = Word::new();
        self.enclosed(&mut operand, None, b'}', quoted)?;
        Ok(Part::Parameter { name, operator, operand, quoted })
    }

    /// Reads `((...))`.
    pub fn arithmetic(&mut self) -> Parsed<Word> {
        self.at += 2;
        let mut inside = Word::new();
        self.enclosed(&mut inside, Some(b'('), b')', true)?;
        self.expect(")")?;
        Ok(inside)
    }

    /// Reads `(list)`. Heredocs that were opened before it begin after it.
    fn substitution(&mut self) -> Parsed<List> {
        self.at += 1;
        let outer = mem::take(&mut self.heredocs);
        let was_inside = mem::replace(&mut self.in_substitution, true);
        let list = self.nested(Self::list)?;
        self.in_substitution = was_inside;
        let inner = mem::replace(&mut self.heredocs, outer);
        self.heredocs.extend(inner);
        self.expect(")")?;
        Ok(list)
    }

    /// Reads up to the matching `close`, with spaces and operators as plain text.
    fn enclosed(
        &mut self,
        word: &mut Word,
        open: Option<u8>,
        close: u8,
        quoted: bool,
    ) -> Parsed<()> {
        self.nested(|parser| {
            let mut depth = 0_usize;
            loop {
                parser.count_node()?;
                match parser.peek() {
                    None => return parser.expected(&char::from(close).to_string()),
                    Some(byte) if byte == close && depth == 0 => {
                        parser.at += 1;
                        return Ok(());
                    }
                    Some(byte) if is_special(byte) => parser.special(word, quoted)?,
                    Some(_) if !quoted && parser.at_process_substitution() => {
                        parser.process_substitution(word)?;
                    }
                    Some(byte) => {
                        depth =
                            depth + usize::from(Some(byte) == open) - usize::from(byte == close);
                        push_bare(word, parser.next_char().unwrap_or(' ').encode_utf8(&mut [0; 4]));
                    }
                }
            }
        })
    }
}
