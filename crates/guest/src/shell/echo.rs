//! Picks out the typed lines that the terminal showed. Only those may be logged.
//!
//! A terminal's modes cannot tell: a line editor and a password prompt both turn its echo off.

use std::collections::VecDeque;

use avt::{Parser, ansi::Function};

use super::transcript::take_text;

/// The longest line, and the most output after a key in which its echo is looked for.
const REACH: usize = 64 << 10;
const MAX_LINES: usize = 1000;
const PASTE_MARKS: [&str; 2] = ["\x1b[200~", "\x1b[201~"];

/// Exists from a key until its line is shown or given up.
#[derive(Default)]
pub struct Echo(Option<Box<Search>>);

pub struct Line {
    pub text: String,
    pub action: Option<u64>,
    /// It came behind another line, whose output may be shown first.
    typed_ahead: bool,
}

#[derive(Default)]
struct Search {
    unfinished: Vec<u8>,
    entered: VecDeque<Line>,
    output_since_key: usize,
    undecoded: Vec<u8>,
    parser: Parser,
    shown: String,
}

impl Echo {
    pub fn typed(&mut self, keys: &[u8], action: Option<u64>) {
        let search = self.0.get_or_insert_default();
        search.output_since_key = 0;
        let mut typed_ahead = false;
        for &key in keys {
            let line = &mut search.unfinished;
            match key {
                b'\r' | b'\n' => {
                    let text = String::from_utf8_lossy(&std::mem::take(line)).into_owned();
                    let text = PASTE_MARKS.iter().fold(text, |text, mark| text.replace(mark, ""));
                    if !text.trim().is_empty() && search.entered.len() < MAX_LINES {
                        search.entered.push_back(Line { text, action, typed_ahead });
                    }
                    typed_ahead = true;
                }
                // Ctrl-C and Ctrl-U.
                0x03 | 0x15 => line.clear(),
                0x08 | 0x7f => while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
                _ if line.len() < REACH => line.push(key),
                _ => {}
            }
        }
    }

    /// The entered lines whose echo `output` completes.
    pub fn shown(&mut self, output: &[u8]) -> Vec<Line> {
        let Some(search) = &mut self.0 else { return Vec::new() };
        let Search { entered, parser, shown, undecoded, .. } = &mut **search;
        let mut found = Vec::new();
        undecoded.extend_from_slice(output);
        for function in parser.feed(&take_text(undecoded)) {
            match function {
                Function::Print(text) => shown.push_str(&text),
                Function::Bs => _ = shown.pop(),
                Function::Lf => {
                    match entered.iter().position(|line| ends_with(shown, &line.text)) {
                        Some(at) => found.extend(entered.drain(..=at).next_back()),
                        None => entered.retain(|line| line.typed_ahead),
                    }
                    shown.clear();
                }
                _ => {}
            }
        }
        search.output_since_key += output.len();
        let is_done = search.unfinished.is_empty() && search.entered.is_empty();
        if is_done || search.output_since_key > REACH {
            self.0 = None;
        }
        found
    }
}

/// Line editors add blanks where a line wraps.
fn ends_with(shown: &str, typed: &str) -> bool {
    let [mut shown, mut typed] =
        [shown, typed].map(|text| text.chars().rev().filter(|c| !c.is_whitespace()));
    typed.all(|character| shown.next() == Some(character))
}

#[test]
fn only_lines_that_were_echoed_are_found() {
    let found = |keys: &str, output: &str| {
        let mut echo = Echo::default();
        echo.typed(keys.as_bytes(), None);
        echo.shown(output.as_bytes()).into_iter().map(|line| line.text).collect::<Vec<_>>()
    };
    assert_eq!(found("lé\x7fs -l\r", "lé\x08\x1b[Ks - \rl\r\n"), ["ls -l"]);
    assert_eq!(found("pwd\rls\r", "pwd\r\n/\r\n$ ls\r\n"), ["pwd", "ls"]);
    assert_eq!(found("su\rsecret\rid\r", "su\r\nPassword: \r\n# id\r\n"), ["su", "id"]);
    for output in ["", "******\r\n", "\r\nwrong secret\r\n", "secret: ******\r\n"] {
        assert!(found("secret\r", output).is_empty(), "{output}");
    }
}
