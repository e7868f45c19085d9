//! The user's terminal. It stays on this side: a sandbox gets a PTY of its own.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, OwnedFd},
};

use belljar_protocol::{frame::TerminalSize, process::Terminal};
use rustix::{
    process::getpgrp,
    termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr},
};

/// Tells the user something in Belljar's own name. Text from a sandbox cannot steer the terminal.
pub fn tell(message: impl Display) {
    io::stderr().write_all(told(message).as_bytes()).ok();
}

/// What [`tell`] writes.
pub fn told(message: impl Display) -> String {
    // The terminal may be raw, where a newline does not return the cursor.
    let newline = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    format!("belljar: {}{newline}", lines.join(newline))
}

pub fn printable(text: &str) -> String {
    text.replace(steers, "\u{fffd}")
}

/// Control characters, and those that reorder the text around them.
fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of JSON. Serde escapes only the ASCII control characters.
pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    for part in json.split_inclusive(steers) {
        match part.char_indices().next_back().filter(|(_, last)| steers(*last)) {
            Some((end, last)) => write!(out, "{}\\u{:04x}", &part[..end], u32::from(last))?,
            None => out.write_all(part.as_bytes())?,
        }
    }
    writeln!(out)
}

/// Quoted where they must be, so that a person can tell the words apart.
pub fn shell_words<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    let needs_quotes = |c: char| c.is_whitespace() || "'\"\\;&|<>$`".contains(c);
    let quote = |word: &'a String| match word.is_empty() || word.contains(needs_quotes) {
        true => shlex::try_quote(word).unwrap_or(word.into()),
        false => word.into(),
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

pub fn duration(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms} ms"),
        1000..60_000 => format!("{:.1} s", ms as f64 / 1000.0),
        60_000..3_600_000 => format!("{}m {:02}s", ms / 60_000, ms / 1000 % 60),
        _ => format!("{}h {:02}m", ms / 3_600_000, ms / 60_000 % 60),
    }
}

pub fn likes_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// On standard output.
pub fn shows_colour() -> bool {
    io::stdout().is_terminal() && likes_colour()
}

/// Whether `source` is a terminal that reading would stop us on.
pub fn in_background(source: impl AsFd) -> bool {
    tcgetpgrp(source).is_ok_and(|foreground| foreground != getpgrp())
}

/// The terminal that a command gets. In a pipeline it gets the keyboard only once it waits for a
/// key, as a pager further on may be using it.
pub fn for_command() -> Option<Terminal> {
    let (stdout, stderr) = (io::stdout().is_terminal(), io::stderr().is_terminal());
    let stdin = stdout && io::stdin().is_terminal() && !in_background(io::stdin());
    (stdout || stderr).then(|| Terminal { size: size(), stdin, stdout, stderr })
}

pub fn size() -> TerminalSize {
    if io::stdout().is_terminal() { size_of(io::stdout()) } else { size_of(io::stderr()) }
}

pub fn size_of(terminal: impl AsFd) -> TerminalSize {
    match tcgetwinsize(terminal) {
        Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
            TerminalSize { cols: size.ws_col, rows: size.ws_row }
        }
        _ => TerminalSize { cols: 80, rows: 24 },
    }
}

/// While it lives, keys reach the sandbox as they are typed, Ctrl-C included.
pub struct RawMode(OwnedFd, Termios);

impl RawMode {
    pub fn enter(terminal: impl AsFd) -> io::Result<Self> {
        let terminal = terminal.as_fd().try_clone_to_owned()?;
        let before = tcgetattr(&terminal)?;
        let mut raw = before.clone();
        raw.make_raw();
        // Another program of the pipeline writes lines to the terminal.
        if !io::stdout().is_terminal() {
            raw.output_modes = before.output_modes;
        }
        tcsetattr(&terminal, OptionalActions::Drain, &raw)?;
        Ok(Self(terminal, before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // Flushed, so that no answer to a query from the sandbox is left for the user's shell.
        tcsetattr(&self.0, OptionalActions::Flush, &self.1).ok();
    }
}

/// Blanks the screen for a redraw. What it showed goes to the scrollback.
pub fn scroll_clear() -> io::Result<()> {
    let mut screen = io::stdout();
    write!(screen, "{}\x1b[H", "\n".repeat(size().rows.into()))?;
    screen.flush()
}

/// Undoes what a program that is still running may have turned on: the alternate screen, a hidden
/// cursor, mouse reports, bracketed paste and colours.
pub fn leave_full_screen() {
    writeln!(io::stdout(), "\x1b[?1047l\x1b[?25h\x1b[?1000;1002;1003;1006;2004l\x1b[0m").ok();
}
