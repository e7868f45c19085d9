//! What the workload has done to the user's terminal, so that a prompt can undo and redo it.
//!
//! A prompt uses the alternate screen, and the terminal itself brings the main one back. Only if
//! the workload is on the alternate screen too must that be painted again from an emulator's copy.

use std::fmt::Write;

use avt::{
    Charset, Color, Parser, Pen, Rgb, ScreenKind, Terminal,
    ansi::{AnsiMode, Function},
};
use belljar_protocol::frame::TerminalSize;

/// Output is emulated in batches of this size, and so never for a short command.
const BATCH: usize = 64 << 10;
const ESCAPE: u8 = 0x1b;
/// Ends any sequence that the workload left open.
const CANCEL: &str = "\x18\x1b\\";
/// Turns off whatever could hide or displace the prompt: synchronized output, margins, origin and
/// insert modes, colours, other character sets and the kitty keyboard protocol.
const NEUTRAL: &str =
    "\x1b[?2026l\x1b[r\x1b[?6l\x1b[4l\x1b[m\x1b(B\x0f\x1b[>0u\x1b[?25h\x1b[H\x1b[J";

#[derive(Default)]
pub struct Screen {
    size: Option<TerminalSize>,
    emulator: Option<Box<(Parser, Terminal)>>,
    /// Written to the terminal, but not yet given to the emulator.
    pending: Vec<u8>,
    /// State that not every terminal saves with the cursor, and the emulator does not tell.
    margins: Option<(u16, u16)>,
    inserting: bool,
    drawing_lines: bool,
    shifted: bool,
}

impl Screen {
    pub fn observe(&mut self, bytes: &[u8], size: TerminalSize) {
        if self.size.is_some_and(|before| before != size) {
            self.resize(size);
        }
        self.size = Some(size);
        self.pending.extend_from_slice(bytes);
        if self.pending.len() < BATCH {
            return;
        }
        // Plain text on the main screen changes nothing that matters here.
        if self.is_alternate() || self.pending.contains(&ESCAPE) {
            self.emulate();
        } else {
            self.pending.drain(..finished(&self.pending));
        }
    }

    /// Saves the cursor and its attributes, and leaves an empty screen in a known state.
    pub fn take(&mut self) -> String {
        self.emulate();
        let save = if self.is_alternate() { "\x1b7" } else { "\x1b[?1049h" };
        [CANCEL, save, NEUTRAL].concat()
    }

    pub fn restore(&mut self, size: TerminalSize) -> Vec<u8> {
        if self.size != Some(size) {
            self.resize(size);
        }
        let mut text = String::from("\x1b[<u\x1b[m\x1b[H\x1b[J");
        let terminal = self.emulator.as_ref().map(|emulator| &emulator.1);
        match terminal.filter(|_| self.is_alternate()) {
            Some(terminal) => paint(terminal, &mut text),
            None => text += "\x1b[?1049l\x1b7",
        }
        if let Some((top, bottom)) = self.margins {
            _ = write!(text, "\x1b[{top};{}r", if bottom == 0 { size.rows } else { bottom });
        }
        text += "\x1b8";
        let modes =
            [(self.inserting, "\x1b[4h"), (self.drawing_lines, "\x1b(0"), (self.shifted, "\x0e")];
        text.extend(modes.into_iter().filter_map(|(is_set, code)| is_set.then_some(code)));
        if terminal.is_some_and(|terminal| !terminal.cursor().visible) {
            text += "\x1b[?25l";
        }
        // The start of the sequence or character that the prompt interrupted.
        [text.as_bytes(), &self.pending].concat()
    }

    fn is_alternate(&self) -> bool {
        let screen = self.emulator.as_ref().map(|emulator| emulator.1.active_screen_kind());
        screen == Some(ScreenKind::Alternate)
    }

    fn resize(&mut self, size: TerminalSize) {
        self.emulate();
        if let Some(emulator) = &mut self.emulator {
            emulator.1.resize(size.cols.into(), size.rows.into());
        }
        (self.size, self.margins) = (Some(size), None);
    }

    /// Leaves in `pending` only what is unfinished.
    fn emulate(&mut self) {
        let Some(TerminalSize { cols, rows }) = self.size else { return };
        let (parser, terminal) = &mut **self.emulator.get_or_insert_with(|| {
            let terminal = Terminal::new(cols.into(), rows.into()).expect("sizes are never zero");
            Box::new((Parser::new(), terminal))
        });
        let end = finished(&self.pending);
        let text = String::from_utf8_lossy(&self.pending[..end]);
        for function in parser.feed(&text) {
            match &function {
                Function::Decstbm(top, bottom) => self.margins = Some((*top, *bottom)),
                Function::Sm(modes) | Function::Rm(modes)
                    if modes.as_slice().contains(&AnsiMode::Insert) =>
                {
                    self.inserting = matches!(function, Function::Sm(_));
                }
                Function::Gzd4(charset) => self.drawing_lines = *charset == Charset::Drawing,
                Function::So | Function::Si => self.shifted = matches!(function, Function::So),
                Function::Ris | Function::Decstr => {
                    (self.margins, self.inserting, self.drawing_lines, self.shifted) =
                        Default::default();
                }
                _ => {}
            }
            terminal.execute([function]);
        }
        self.pending.drain(..end);
    }
}

/// Where an escape sequence or a character starts that `bytes` ends in the middle of.
fn finished(bytes: &[u8]) -> usize {
    let recent = bytes.len().saturating_sub(BATCH / 16);
    if let Some(start) = bytes[recent..].iter().rposition(|byte| *byte == ESCAPE) {
        // A mark is printed only if no sequence swallows it.
        let probe = String::from_utf8_lossy(&bytes[recent + start..]) + "!";
        let mut parser = Parser::new();
        if !parser.feed(&probe).any(|function| matches!(function, Function::Print(_))) {
            return recent + start;
        }
    }
    bytes.len() - bytes[recent..].utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len())
}

fn paint(terminal: &Terminal, text: &mut String) {
    let mut pen = Pen::default();
    for (index, row) in terminal.screen().visible_rows().enumerate() {
        _ = write!(text, "\x1b[{}H", index + 1);
        let is_used = |cell: &avt::Cell| cell.char() != ' ' || !cell.pen().is_default();
        let used = row.cells().iter().rposition(is_used).map_or(0, |last| last + 1);
        for cell in row.cells()[..used].iter().filter(|cell| cell.width() > 0) {
            if *cell.pen() != pen {
                pen = *cell.pen();
                select(&pen, text);
            }
            text.push(cell.char());
        }
    }
}

fn select(pen: &Pen, text: &mut String) {
    *text += "\x1b[0";
    let attributes = [
        (pen.is_bold(), ";1"),
        (pen.is_faint(), ";2"),
        (pen.is_italic(), ";3"),
        (pen.is_underline(), ";4"),
        (pen.is_blink(), ";5"),
        (pen.is_inverse(), ";7"),
        (pen.is_strikethrough(), ";9"),
    ];
    text.extend(attributes.into_iter().filter_map(|(is_set, code)| is_set.then_some(code)));
    for (colour, base) in [(pen.foreground(), 30), (pen.background(), 40)] {
        _ = match colour {
            None => Ok(()),
            Some(Color::Indexed(index @ ..8)) => write!(text, ";{}", base + index),
            Some(Color::Indexed(index @ ..16)) => write!(text, ";{}", base + 52 + index),
            Some(Color::Indexed(index)) => write!(text, ";{};5;{index}", base + 8),
            Some(Color::RGB(Rgb { r, g, b })) => write!(text, ";{};2;{r};{g};{b}", base + 8),
        };
    }
    text.push('m');
}

#[test]
fn a_prompt_at_any_point_changes_nothing() {
    let size = TerminalSize { cols: 12, rows: 5 };
    let output = "$ vi\r\n\x1b[?1049h\x1b[?25l\x1b[2;4r\x1b[3;2H\x1b[1;91;48;5;200m日本\x1b[4hé\n\n\
        \x1b(0qq\x1b(B\x1b]0;title\x07\x1b[mend";
    let shown = |bytes: &[u8]| {
        let mut terminal = Terminal::new(12, 5).unwrap();
        terminal.feed(&*String::from_utf8_lossy(bytes));
        let cells = terminal.screen().visible_rows().map(|row| row.cells().to_vec());
        (cells.collect::<Vec<_>>(), terminal.cursor(), terminal.primary_screen().text())
    };
    for cut in (0..=output.len()).filter(|cut| output.is_char_boundary(*cut)) {
        let (before, after) = output.as_bytes().split_at(cut);
        let mut screen = Screen::default();
        screen.observe(before, size);
        let prompt = screen.take() + "\x1b[7mApprove?";
        let all = [before, prompt.as_bytes(), &screen.restore(size), after].concat();
        assert!(shown(&all) == shown(output.as_bytes()), "after {:?}", &output[..cut]);
    }
}

#[test]
fn fuzz_a_prompt_passes_on_what_it_interrupted() {
    let size = TerminalSize { cols: 12, rows: 5 };
    let seeds = [
        "$ vi\r\n\x1b[?1049h\x1b[2;4r\x1b[3;2H\x1b[48;5;200m日本\x1b[4hé\x1b(0q\x1b]0;t\x07\x1b[1",
    ];
    belljar_fuzz::bytes(&seeds, |output| {
        let mut screen = Screen::default();
        screen.observe(output, size);
        screen.take();
        let restored = screen.restore(TerminalSize { cols: 7, ..size });
        assert!(restored.ends_with(&output[finished(output)..]));
    });
}
