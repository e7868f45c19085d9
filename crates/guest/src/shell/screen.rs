//! What a session's terminal shows now. Bytes are only emulated once somebody asks.

use std::fmt::Write;

use avt::{Parser, ScreenKind};
use belljar_protocol::frame::TerminalSize;

use super::transcript::take_text;

const SCROLLBACK: usize = 500;
/// Ordinary output this far back has scrolled away, and need never be emulated.
const RECENT: usize = 32 << 10;

pub struct Screen {
    size: TerminalSize,
    emulator: Option<Box<(Parser, avt::Terminal)>>,
    /// Not yet given to the emulator.
    pending: Vec<u8>,
}

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        Self { size, emulator: None, pending: Vec::new() }
    }

    pub fn size(&self) -> TerminalSize {
        self.size
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        if self.pending.len() < 2 * RECENT {
            return;
        }
        let drawing = self.emulator.as_ref().is_some_and(|emulator| is_alternate(&emulator.1));
        if drawing || memchr::memmem::find(&self.pending, b"\x1b[?").is_some() {
            self.emulated();
        } else {
            let old = self.pending.len() - RECENT;
            let line_end = memchr::memchr(b'\r', &self.pending[old..old + RECENT / 8]);
            self.pending.drain(..old + line_end.unwrap_or(0));
        }
    }

    fn emulated(&mut self) -> &mut avt::Terminal {
        let (cols, rows) = (self.size.cols.into(), self.size.rows.into());
        let (parser, terminal) = &mut **self.emulator.get_or_insert_with(|| {
            let terminal = avt::Terminal::with_scrollback(cols, rows, Some(SCROLLBACK));
            Box::new((Parser::new(), terminal.expect("sizes are never zero")))
        });
        let text = take_text(&mut self.pending);
        let mut functions = parser.feed(&text).peekable();
        // Scrollback is only trimmed between calls.
        while functions.peek().is_some() {
            terminal.execute(functions.by_ref().take(256));
        }
        terminal
    }

    pub fn resize(&mut self, size: TerminalSize) {
        if self.emulator.is_some() || !self.pending.is_empty() {
            self.emulated().resize(size.cols.into(), size.rows.into());
        }
        self.size = size;
    }

    /// Row and column, from 1.
    pub fn cursor(&mut self) -> (usize, usize) {
        let cursor = self.emulated().cursor();
        (cursor.row + 1, (cursor.col + 1).min(self.size.cols.into()))
    }

    /// The visible rows, without trailing blanks.
    pub fn text(&mut self) -> String {
        let text = rows_as_text(self.emulated().screen().visible_rows(), "\n", false);
        text.trim_end().to_owned() + "\n"
    }

    /// Bytes that bring an empty terminal of this size to the same state. Scrollback loses its
    /// colours.
    pub fn replay(&mut self) -> Vec<u8> {
        let ((row, column), rows) = (self.cursor(), usize::from(self.size.rows));
        let terminal = self.emulated();
        let primary = terminal.primary_screen();
        let above = primary.all_rows().count() - rows;
        let mut replay = rows_as_text(primary.all_rows().take(above), "\r\n", true);
        if above > 0 {
            replay += &"\n".repeat(rows - 1);
        }
        // The dump restores the cursor with a sequence that few terminals know.
        _ = write!(replay, "\x1b[H{}\x1b[{row};{column}H", terminal.dump());
        replay.into_bytes()
    }

    /// Frees the emulator, which is far larger than the bytes that rebuild it.
    pub fn rest(&mut self) {
        if self.emulator.is_some() {
            self.pending = [self.replay(), std::mem::take(&mut self.pending)].concat();
            self.emulator = None;
        }
    }
}

fn is_alternate(terminal: &avt::Terminal) -> bool {
    terminal.active_screen_kind() == ScreenKind::Alternate
}

fn rows_as_text<'a>(rows: impl Iterator<Item = &'a avt::Row>, end: &str, join: bool) -> String {
    let mut rows = rows.peekable();
    let mut text = String::new();
    while let Some(row) = rows.next() {
        if join && row.wraps_to_next() && rows.peek().is_some() {
            text += &row.text();
        } else {
            text += row.text().trim_end();
            text += end;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(screen: &mut Screen) -> (Vec<String>, Vec<String>, (usize, usize)) {
        let terminal = screen.emulated();
        (terminal.primary_screen().text(), terminal.screen().text(), screen.cursor())
    }

    #[test]
    fn a_replay_rebuilds_scrollback_and_both_screens() {
        let size = TerminalSize { cols: 10, rows: 4 };
        let mut screen = Screen::new(size);
        screen.feed(b"a line that wraps\r\n");
        (0..9).for_each(|number| screen.feed(format!("{number}\r\n").as_bytes()));
        for more in ["$ ", "\x1b[?1049h\x1b[2;3Hdrawn"] {
            screen.feed(more.as_bytes());
            let mut copy = Screen::new(size);
            copy.feed(&screen.replay());
            assert_eq!(lines(&mut copy), lines(&mut screen));
        }
    }

    #[test]
    fn plain_output_is_bounded_and_never_emulated() {
        let mut screen = Screen::new(TerminalSize { cols: 10, rows: 3 });
        (0..100_000).for_each(|number| screen.feed(format!("{number}\r\n").as_bytes()));
        assert!(screen.emulator.is_none() && screen.pending.len() < 2 * RECENT);
        assert_eq!(screen.text(), "99998\n99999\n");
    }
}
