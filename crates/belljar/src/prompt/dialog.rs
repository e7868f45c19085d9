//! Takes the terminal, reads one answer, and gives it back.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    time::{Duration, Instant},
};

use belljar_protocol::approval::{AnswerApproval, Approval, Choice};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    termios::{OptionalActions, tcgetattr, tcsetattr},
};

use super::{Console, page::Page};
use crate::terminal;

/// Keys count once none has come for this long: until then they were meant for the workload.
const QUIET: Duration = Duration::from_millis(500);
/// For the countdown, and to follow the window's size.
const REDRAW: Duration = Duration::from_millis(500);
const MAX_ANSWER: usize = 1000;
const CTRL_C: char = '\x03';
const CTRL_U: char = '\x15';

/// `None` if `closed` reached its end first.
pub fn ask(
    mut tty: &File,
    console: &Console,
    request: &Approval,
    closed: &PipeReader,
) -> io::Result<Option<AnswerApproval>> {
    let (_keyboard, mut screen) = (console.keyboard(), console.screen());
    let before = tcgetattr(tty)?;
    let mut raw = before.clone();
    raw.make_raw();
    // Both changes discard the keys that were not read yet.
    tcsetattr(tty, OptionalActions::Flush, &raw)?;
    let answer = tty.write_all(screen.take().as_bytes()).and_then(|()| read(tty, request, closed));
    let restored = tty.write_all(&screen.restore(terminal::size_of(tty)));
    tcsetattr(tty, OptionalActions::Flush, &before)?;
    restored.and(answer)
}

fn read(
    mut tty: &File,
    request: &Approval,
    closed: &PipeReader,
) -> io::Result<Option<AnswerApproval>> {
    let mut page = Page::new(request);
    let (mut last_key, mut drawn) = (Instant::now(), String::new());
    loop {
        page.listening |= last_key.elapsed() >= QUIET;
        let drawing = page.draw(terminal::size_of(tty));
        if drawing != drawn {
            tty.write_all(drawing.as_bytes())?;
            drawn = drawing;
        }

        let wait = if page.listening { REDRAW } else { QUIET.saturating_sub(last_key.elapsed()) };
        let wait = Timespec::try_from(wait).expect("it is short");
        let mut sources = [PollFd::new(tty, PollFlags::IN), PollFd::new(closed, PollFlags::IN)];
        retry_on_intr(|| poll(&mut sources, Some(&wait)))?;
        if !sources[1].revents().is_empty() {
            return Ok(None);
        } else if sources[0].revents().is_empty() {
            continue;
        }
        let mut keys = [0; 4096];
        let count = tty.read(&mut keys)?;
        if count == 0 {
            return Err(io::Error::other("the terminal was closed"));
        } else if !page.listening {
            last_key = Instant::now();
        } else if let Some((choice, note)) =
            press(&mut page, &String::from_utf8_lossy(&keys[..count]))
        {
            return Ok(Some(AnswerApproval { id: request.id.clone(), choice, note }));
        }
    }
}

fn press(page: &mut Page<'_>, keys: &str) -> Option<(Choice, Option<String>)> {
    // What follows an escape may be the terminal's reply to a query from the workload, and some of
    // those end in `y`. It is never taken as text.
    let (typed, sequences) = keys.split_once('\x1b').unwrap_or((keys, ""));
    for sequence in sequences.split('\x1b') {
        match sequence {
            "[A" | "OA" => page.scroll(-1),
            "[B" | "OB" => page.scroll(1),
            "[5~" => page.scroll(-10),
            "[6~" => page.scroll(10),
            _ => {}
        }
    }
    for key in typed.chars() {
        match key {
            CTRL_C => return Some((Choice::Deny, None)),
            CTRL_U => page.typed.clear(),
            '\x08' | '\x7f' => drop(page.typed.pop()),
            '\r' | '\n' => match understand(&std::mem::take(&mut page.typed)) {
                None => page.misunderstood = true,
                answer => return answer,
            },
            _ if key.is_control() || page.typed.len() >= MAX_ANSWER => {}
            _ => page.typed.push(key),
        }
    }
    None
}

fn understand(line: &str) -> Option<(Choice, Option<String>)> {
    let (word, rest) = line.trim().split_once([' ', ',', ':']).unwrap_or((line.trim(), ""));
    let note = Some(rest.trim().to_owned()).filter(|note| !note.is_empty());
    match (word.to_lowercase().as_str(), note) {
        ("y" | "yes", None) => Some((Choice::Once, None)),
        ("s", None) => Some((Choice::Sandbox, None)),
        ("n" | "no", note) => Some((Choice::Deny, note)),
        _ => None,
    }
}

#[test]
fn only_a_plain_yes_approves() {
    assert_eq!(understand(" Y "), Some((Choice::Once, None)));
    assert_eq!(understand("no, use staging"), Some((Choice::Deny, Some("use staging".into()))));
    for line in ["", "yank", "yes but not that", "s/a/b/", "ls"] {
        assert_eq!(understand(line), None, "{line}");
    }
}
