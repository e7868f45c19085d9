//! Backslash escapes, as `$'...'`, `printf` and `echo -e` read them.

use std::{iter::Peekable, str::Chars};

pub fn unescape(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '\\' {
            out.push(c);
        } else if chars.peek().is_some_and(|c| c.is_digit(8)) {
            out.extend(number(&mut chars, 8, 3));
        } else {
            match chars.next() {
                Some('x') => out.extend(number(&mut chars, 16, 2)),
                Some('u') => out.extend(number(&mut chars, 16, 4)),
                Some('U') => out.extend(number(&mut chars, 16, 8)),
                Some('n') => out.push('\n'),
                Some('t') => out.push('\t'),
                Some('r') => out.push('\r'),
                Some('e' | 'E') => out.push('\x1b'),
                Some(c @ ('\\' | '\'' | '"' | '?')) => out.push(c),
                other => out.extend(['\\'].into_iter().chain(other)),
            }
        }
    }
    out
}

fn number(chars: &mut Peekable<Chars>, radix: u32, most: usize) -> Option<char> {
    let digits = (0..most).map_while(|_| chars.next_if(|c| c.is_digit(radix))?.to_digit(radix));
    let code = digits.reduce(|code, digit| code * radix + digit)?;
    char::from_u32(code).map(crate::text::disarm)
}
