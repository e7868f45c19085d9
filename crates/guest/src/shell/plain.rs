//! Turns what programs write to a terminal into the text that a person would end up reading.
//!
//! This is no screen: lines have no width, tabs stay tabs, and nothing scrolls away. Only the
//! latest lines can be rewritten, which is what progress displays do.

use avt::{
    Parser,
    ansi::{DecMode, EdScope, ElScope, Function, ParserState},
};

/// The farthest that one escape sequence moves the cursor.
const REACH: u16 = 500;

#[derive(Default)]
pub struct PlainText {
    /// Made at the first control sequence.
    parser: Option<Box<Parser>>,
    page: Page,
}

#[derive(Default)]
struct Page {
    text: String,
    /// A byte offset into `text`.
    cursor: usize,
    /// Columns by which the cursor is past the end of its line.
    overhang: usize,
    /// In `text` and all that was taken from it.
    newlines: u64,
    /// Where the screen's first row is, once a program has addressed it.
    origin: Option<usize>,
    saved: Option<(usize, usize)>,
    /// The cursor is away at a status line, and will be restored.
    aside: bool,
    alternate_screen: bool,
}

impl PlainText {
    pub fn feed(&mut self, text: &str) {
        let page = &mut self.page;
        let appending = page.cursor == page.text.len() && page.overhang == 0 && page.is_visible();
        let in_sequence = self.parser.as_ref().is_some_and(|p| p.state != ParserState::Ground);
        // No early exit, so that this is vectorized. 0xC2 begins the C1 controls.
        let has_controls = text.bytes().fold(false, |found, byte| {
            found
                | ((byte < b' ') & (byte != b'\n') & (byte != b'\t'))
                | (byte == 0x7f)
                | (byte == 0xc2)
        });
        if appending && !in_sequence && !has_controls {
            page.text.push_str(text);
            page.cursor = page.text.len();
            page.newlines += count_newlines(text.as_bytes());
        } else {
            self.parser
                .get_or_insert_default()
                .feed(text)
                .for_each(|function| page.apply(function));
        }
    }

    /// The part that can still change.
    pub fn text(&self) -> &str {
        &self.page.text
    }

    pub fn newlines(&self) -> u64 {
        self.page.newlines
    }

    pub fn on_alternate_screen(&self) -> bool {
        self.page.alternate_screen
    }

    /// Removes and returns all but the last `lines` lines, of which at most `bytes` stay.
    pub fn take_settled(&mut self, lines: usize, bytes: usize) -> String {
        let page = &mut self.page;
        let by_lines = memchr::memrchr_iter(b'\n', page.text.as_bytes()).nth(lines);
        let by_bytes = page.text.ceil_char_boundary(page.text.len().saturating_sub(bytes));
        let count = by_lines.map_or(0, |newline| newline + 1).max(by_bytes);
        let rest = page.text.split_off(count);
        page.cursor = page.cursor.saturating_sub(count);
        page.origin = page.origin.map(|origin| origin.saturating_sub(count));
        std::mem::replace(&mut page.text, rest)
    }
}

pub fn count_newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

impl Page {
    fn is_visible(&self) -> bool {
        !self.aside && !self.alternate_screen
    }

    fn apply(&mut self, function: Function<'_>) {
        let steps = |count: u16| usize::from(count.clamp(1, REACH));
        let switches_screen = |modes: &[DecMode]| {
            modes.contains(&DecMode::AltScreenBuffer)
                || modes.contains(&DecMode::SaveCursorAltScreenBuffer)
        };
        match function {
            Function::Decset(modes) if switches_screen(modes.as_slice()) => {
                self.alternate_screen = true;
            }
            Function::Decrst(modes) if switches_screen(modes.as_slice()) => {
                self.alternate_screen = false;
            }
            Function::Ris => (self.alternate_screen, self.aside) = (false, false),
            _ if self.alternate_screen => {}
            Function::Decrc | Function::Scorc => self.restore_cursor(),
            _ if self.aside => {}
            Function::Decsc | Function::Scosc => self.saved = Some((self.row(), self.column())),
            Function::Print(text) => self.print(&text),
            Function::Ht => self.print("\t"),
            Function::Cr => self.go_to(self.line_start(), 0),
            Function::Lf | Function::Nel => self.down(1, 0),
            Function::Bs => self.go_to(self.line_start(), self.column().saturating_sub(1)),
            Function::Cub(n) => {
                self.go_to(self.line_start(), self.column().saturating_sub(steps(n)))
            }
            Function::Cuf(n) => self.go_to(self.line_start(), self.column() + steps(n)),
            Function::Cha(n) => self.go_to(self.line_start(), steps(n) - 1),
            Function::Ri => self.up(1, self.column()),
            Function::Cuu(n) => self.up(steps(n), self.column()),
            Function::Cpl(n) => self.up(steps(n), 0),
            Function::Cud(n) => self.down(steps(n), self.column()),
            Function::Cnl(n) => self.down(steps(n), 0),
            Function::Cup(row, column) => self.address(steps(row) - 1, steps(column) - 1),
            Function::El(ElScope::ToRight) => self.replace(self.line_end(), ""),
            Function::El(ElScope::ToLeft) => self.erase_line(self.advance(self.cursor, 1).0),
            Function::El(ElScope::All) => self.erase_line(self.line_end()),
            Function::Ed(EdScope::Below) => self.truncate(self.cursor),
            Function::Ed(EdScope::All) => self.clear(),
            Function::Dch(n) => self.replace(self.advance(self.cursor, steps(n)).0, ""),
            Function::Ich(n) if self.cursor < self.line_end() => {
                self.replace(self.cursor, &" ".repeat(steps(n)));
            }
            _ => {}
        }
    }

    fn print(&mut self, text: &str) {
        if self.overhang > 0 {
            let padding = " ".repeat(std::mem::take(&mut self.overhang));
            self.print(&padding);
        }
        if self.cursor == self.text.len() {
            self.text.push_str(text);
        } else {
            self.replace(self.advance(self.cursor, text.chars().count()).0, text);
        }
        self.cursor += text.len();
    }

    /// Replaces from the cursor to `end`, which is on the same line.
    fn replace(&mut self, end: usize, text: &str) {
        self.text.replace_range(self.cursor..end, text);
        if let Some(origin) = self.origin.as_mut().filter(|origin| **origin > self.cursor) {
            *origin = *origin + text.len() - (end - self.cursor);
        }
    }

    /// Blanks the line from its start to `end`.
    fn erase_line(&mut self, end: usize) {
        let (start, column) = (self.line_start(), self.column());
        let blanks = if end == self.line_end() { 0 } else { self.text[start..end].chars().count() };
        self.cursor = start;
        self.replace(end, &" ".repeat(blanks));
        self.go_to(start, column);
    }

    fn truncate(&mut self, end: usize) {
        self.newlines -= count_newlines(&self.text.as_bytes()[end..]);
        self.text.truncate(end);
        self.cursor = end;
        self.origin = self.origin.filter(|origin| *origin <= end);
    }

    /// What came before the first clearing of the screen is kept, as scrollback would keep it.
    fn clear(&mut self) {
        let origin = self.origin();
        self.truncate(origin);
    }

    fn origin(&mut self) -> usize {
        if self.origin.is_none() {
            (self.cursor, self.overhang) = (self.text.len(), 0);
            if self.cursor > self.line_start() {
                self.down(1, 0);
            }
        }
        *self.origin.get_or_insert(self.cursor)
    }

    fn address(&mut self, row: usize, column: usize) {
        if self.origin.is_some() || (row, column) == (0, 0) {
            self.cursor = self.origin();
            self.down(row, column);
        } else if self.saved.is_some() {
            self.aside = true;
        } else {
            self.go_to(self.line_start(), column);
        }
    }

    fn restore_cursor(&mut self) {
        self.aside = false;
        if let Some((row, column)) = self.saved.take() {
            match self.row().checked_sub(row) {
                Some(rows) => self.up(rows, column),
                None => self.down((row - self.row()).min(REACH.into()), column),
            }
        }
    }

    fn up(&mut self, rows: usize, column: usize) {
        let newline = memchr::memrchr_iter(b'\n', &self.text.as_bytes()[..self.cursor]).nth(rows);
        self.go_to(newline.map_or(0, |newline| newline + 1), column);
    }

    fn down(&mut self, rows: usize, column: usize) {
        for _ in 0..rows {
            self.cursor = self.line_end() + 1;
            if self.cursor > self.text.len() {
                self.text.push('\n');
                self.newlines += 1;
            }
        }
        self.go_to(self.line_start(), column);
    }

    fn go_to(&mut self, line_start: usize, column: usize) {
        let (cursor, overhang) = self.advance(line_start, column);
        (self.cursor, self.overhang) = (cursor, overhang.min(REACH.into()));
    }

    /// The offset `count` characters after `from` on its line, and how many the line lacked.
    fn advance(&self, from: usize, count: usize) -> (usize, usize) {
        let passed = self.text[from..].chars().take_while(|c| *c != '\n').take(count);
        passed.fold((from, count), |(at, left), c| (at + c.len_utf8(), left - 1))
    }

    fn line_start(&self) -> usize {
        memchr::memrchr(b'\n', &self.text.as_bytes()[..self.cursor]).map_or(0, |at| at + 1)
    }

    fn line_end(&self) -> usize {
        let rest = &self.text.as_bytes()[self.cursor..];
        self.cursor + memchr::memchr(b'\n', rest).unwrap_or(rest.len())
    }

    fn row(&self) -> usize {
        let below = count_newlines(&self.text.as_bytes()[self.cursor..]);
        usize::try_from(self.newlines - below).unwrap_or(usize::MAX)
    }

    fn column(&self) -> usize {
        self.text[self.line_start()..self.cursor].chars().count() + self.overhang
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_as_a_person_would_however_it_is_split() {
        let cases = [
            ("a\tb  \r\n\r\nc", "a\tb  \n\nc"),
            ("\x1b[1;31mred\x1b[0m\x1b]0;title\x07 £\x07\r\n", "red £\n"),
            (" 10%\r 50%\r100%\r\n", "100%\n"),
            ("working hard\r\x1b[Kdone\r\n", "done\n"),
            ("working\x1b[2K\x1b[1Gé\r\n", "é\n"),
            ("|\x08/\x08-\x08ok", "ok"),
            ("a 0\r\nb 0\r\n\x1b[2Aa 9\r\nb 9\r\n", "a 9\nb 9\n"),
            ("keep\r\nx\r\ny\r\n\x1b[2F\x1b[Jz\r\n", "keep\nz\n"),
            ("before\r\n\x1b[?1049h\x1b[Hdrawn\x1b[?1049lafter", "before\nafter"),
            ("log\x1b[H\x1b[2Jone\x1b[H\x1b[2Jtwo\x1b[2;3Hx", "log\ntwo\n  x"),
            ("a\r\n\x1b7\x1b[50;0fProgress\x1b8b", "a\nb"),
        ];
        for (raw, expected) in cases {
            let (mut whole, mut split) = (PlainText::default(), PlainText::default());
            whole.feed(raw);
            raw.chars().for_each(|c| split.feed(&c.to_string()));
            assert_eq!((whole.text(), split.text()), (expected, expected), "{raw:?}");
            assert_eq!(whole.newlines(), count_newlines(expected.as_bytes()));
        }
    }

    #[test]
    fn any_mix_of_sequences_keeps_the_line_count_right() {
        let pieces = [
            "é界",
            "x",
            "\r",
            "\n",
            "\x08",
            "\x1b[A",
            "\x1b[3B",
            "\x1b[2C",
            "\x1b[H",
            "\x1b[3;2H",
            "\x1b[K",
            "\x1b[1K",
            "\x1b[2K",
            "\x1b[J",
            "\x1b[2J",
            "\x1b[P",
            "\x1b[@",
            "\x1b7",
            "\x1b8",
        ];
        let (mut plain, mut taken, mut seed) = (PlainText::default(), 0, 1u32);
        for step in 0..100_000 {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            plain.feed(pieces[(seed >> 16) as usize % pieces.len()]);
            if step % 97 == 0 {
                taken += count_newlines(plain.take_settled(4, 20).as_bytes());
            }
            if step % 500 == 0 {
                (plain, taken) = (PlainText::default(), 0);
            }
            assert_eq!(plain.newlines(), taken + count_newlines(plain.text().as_bytes()));
        }
    }
}
