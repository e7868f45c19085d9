//! The parser's position, limits and smallest steps.

use super::{SyntaxError, redirects::PendingHeredoc};

pub type Parsed<T> = Result<T, SyntaxError>;

const MAX_DEPTH: usize = 64;
/// Words and their parts. With the size limit, this bounds the tree's memory.
const MAX_NODES: usize = 200_000;

pub struct Parser<'a> {
    pub text: &'a str,
    pub at: usize,
    pub depth: usize,
    pub nodes: usize,
    /// Bytes that may still be read ahead, which keeps the whole parse linear.
    pub lookahead: usize,
    pub heredocs: Vec<PendingHeredoc>,
    pub in_substitution: bool,
}

pub fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, depth: usize) -> Self {
        let lookahead = 4096 + 8 * text.len();
        Self { text, at: 0, depth, nodes: 0, lookahead, heredocs: vec![], in_substitution: false }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.peek_at(0)
    }

    pub fn peek_at(&self, offset: usize) -> Option<u8> {
        self.text.as_bytes().get(self.at + offset).copied()
    }

    pub fn next_char(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|c| self.at += c.len_utf8())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        if found {
            self.at += token.len();
        }
        found
    }

    pub fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().position(|byte| !accept(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Skips spaces, line continuations and a comment.
    pub fn blanks(&mut self) {
        while !self.take_while(|byte| byte == b' ' || byte == b'\t').is_empty() || self.eat("\\\n")
        {
        }
        if self.peek() == Some(b'#') {
            self.take_while(|byte| byte != b'\n');
        }
    }

    pub fn blank_lines(&mut self) -> Parsed<()> {
        self.blanks();
        while self.eat("\n") {
            self.heredoc_bodies()?;
            self.blanks();
        }
        Ok(())
    }

    /// The next word as written, if it is short enough to be a reserved one.
    pub fn keyword(&self) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take(10).position(ends_word).unwrap_or(rest.len());
        if length < 10 { &rest[..length] } else { "" }
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.keyword() == keyword && self.eat(keyword)
    }

    pub fn expect_keyword(&mut self, keyword: &str) -> Parsed<()> {
        if self.eat_keyword(keyword) { Ok(()) } else { self.expected(keyword) }
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.expected(token) }
    }

    pub fn expected<T>(&self, token: &str) -> Parsed<T> {
        self.fail(format!("expected `{token}` but found {}", self.found()))
    }

    pub fn unexpected<T>(&self) -> Parsed<T> {
        self.fail(format!("unexpected {}", self.found()))
    }

    fn found(&self) -> String {
        match (self.keyword(), self.rest().chars().next()) {
            (_, None) => super::END.into(),
            ("", Some(c)) => format!("`{}`", c.escape_debug()),
            (word, _) => format!("`{word}`"),
        }
    }

    pub fn fail<T>(&self, cause: impl Into<String>) -> Parsed<T> {
        let line = self.text[..self.at].matches('\n').count() + 1;
        Err(SyntaxError { line, cause: cause.into() })
    }

    pub fn count_node(&mut self) -> Parsed<()> {
        self.nodes += 1;
        if self.nodes > MAX_NODES { self.fail("it has too many words") } else { Ok(()) }
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_DEPTH {
            return self.fail("it nests too deeply");
        }
        self.count_node()?;
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    pub fn spend_lookahead(&mut self, bytes: usize) -> Parsed<()> {
        let Some(left) = self.lookahead.checked_sub(bytes) else {
            return self.fail("it nests too deeply");
        };
        self.lookahead = left;
        Ok(())
    }

    /// Parses text that was cut out of this one, within the same limits.
    pub fn inner<T>(
        &mut self,
        text: &str,
        parse: impl FnOnce(&mut Parser) -> Parsed<T>,
    ) -> Parsed<Parsed<T>> {
        self.spend_lookahead(text.len())?;
        let mut inner = Parser {
            nodes: self.nodes,
            lookahead: self.lookahead,
            ..Parser::new(text, self.depth)
        };
        let parsed = inner.nested(parse);
        (self.nodes, self.lookahead) = (inner.nodes, inner.lookahead);
        Ok(parsed)
    }

    /// Whether `((` comes next and is closed by `))`. Otherwise it opens two subshells.
    pub fn at_arithmetic(&mut self) -> Parsed<bool> {
        let Some(rest) = self.rest().strip_prefix("((") else { return Ok(false) };
        let mut open = 1_usize;
        let close = rest.bytes().position(|byte| {
            open = open + usize::from(byte == b'(') - usize::from(byte == b')');
            open == 0
        });
        self.spend_lookahead(close.unwrap_or(rest.len()))?;
        Ok(close.is_some_and(|close| rest[close..].starts_with("))")))
    }
}
