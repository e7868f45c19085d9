//! What the prompt looks like.

use std::fmt::Write;

use belljar_protocol::{approval::Approval, frame::TerminalSize, verdict::Risk};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::{
    approval::{describe, time_left},
    terminal::{likes_colour, printable},
};

/// Where a labelled line's text starts.
const MARGIN: usize = 10;
const CHOICES: [&str; 3] = [
    "  y         approve once",
    "  s         approve for as long as this sandbox exists",
    "  n [note]  deny, with a note to the agent if you like",
];

pub struct Page<'a> {
    request: &'a Approval,
    lines: Vec<(&'static str, String)>,
    top: usize,
    pub typed: String,
    pub listening: bool,
    pub misunderstood: bool,
}

impl<'a> Page<'a> {
    pub fn new(request: &'a Approval) -> Self {
        let (lines, typed) = (describe(request), String::new());
        Self { request, lines, top: 0, typed, listening: false, misunderstood: false }
    }

    pub fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows);
    }

    /// Overwrites the whole screen, and leaves the cursor after what was typed.
    pub fn draw(&mut self, size: TerminalSize) -> String {
        // The last column stays empty: erasing the rest of a full row would take its last letter.
        let (width, height) = (usize::from(size.cols).saturating_sub(1), usize::from(size.rows));
        let colour = match self.request.judgement.risk {
            _ if !likes_colour() => "1",
            Risk::Low => "1",
            Risk::Medium => "1;33",
            Risk::High => "1;31",
        };
        let mut body = Vec::new();
        for (label, text) in &self.lines {
            let style = if *label == "Risk" { colour } else { "" };
            for (index, part) in wrap(text, width.saturating_sub(MARGIN)).iter().enumerate() {
                body.push((style, format!("  {:8}{part}", if index == 0 { label } else { "" })));
            }
        }
        // Two rows of heading, one for the overflow, the choices, a gap and the answer.
        let room = height.saturating_sub(CHOICES.len() + 5).max(1);
        self.top = self.top.min(body.len().saturating_sub(room));
        let overflow = match body.len().saturating_sub(room) {
            0 => ("", String::new()),
            _ => {
                let (first, last, all) = (self.top + 1, self.top + room, body.len());
                ("7", format!("  Lines {first}-{last} of {all}; the arrow keys show the rest  "))
            }
        };

        let (id, left) = (&self.request.id, time_left(self.request));
        let heading = format!(" Belljar: approve request {id}? Denied in {left}.");
        let mut rows = vec![("1;7", format!("{heading:width$}")), ("", String::new())];
        rows.extend(body.into_iter().skip(self.top).take(room));
        rows.push(overflow);
        rows.extend(CHOICES.map(|choice| ("", choice.to_owned())));
        rows.push(("", String::new()));
        rows.push(self.answer_row(width));

        let mut drawing = String::new();
        for (index, (style, text)) in rows[rows.len().saturating_sub(height)..].iter().enumerate() {
            let text = if text.width() > width { wrap(text, width)[0] } else { text };
            _ = write!(drawing, "\x1b[{}H\x1b[{style}m{text}\x1b[m\x1b[K", index + 1);
        }
        drawing + "\x1b[J"
    }

    fn answer_row(&self, width: usize) -> (&'static str, String) {
        let question = match self {
            Self { listening: false, .. } => return ("2", "  Ignoring keys for a moment".into()),
            Self { misunderstood: true, .. } => "  Only y, s or n, then Enter: ",
            _ => "  Your answer, then Enter: ",
        };
        let typed = printable(&self.typed);
        let mut end = typed.chars();
        while end.as_str().width() > width.saturating_sub(question.len()) {
            end.next();
        }
        ("1", format!("{question}{}", end.as_str()))
    }
}

/// At least one row. Rows break after a space where they can.
fn wrap(text: &str, width: usize) -> Vec<&str> {
    let (mut rows, mut rest) = (Vec::new(), text);
    loop {
        let mut used = 0;
        let overflows = |(index, character): &(usize, char)| {
            used += character.width().unwrap_or(1);
            used > width && *index > 0
        };
        let Some((end, _)) = rest.char_indices().find(overflows) else {
            rows.push(rest);
            return rows;
        };
        let end = rest[..end].rfind(' ').filter(|space| *space > end / 2).map_or(end, |at| at + 1);
        rows.push(&rest[..end]);
        rest = &rest[end..];
    }
}

#[test]
fn wrapping_loses_nothing() {
    for (text, width) in
        [("rm -rf /a/long/path and more", 9), ("日本語のパス", 5), ("ab", 0), ("", 4)]
    {
        let rows = wrap(text, width);
        assert_eq!(rows.concat(), text);
        assert!(rows.iter().all(|row| row.width() <= width.max(1)), "{rows:?}");
    }
}
