//! One command's output as plain text, addressed by byte or by line.

use belljar_protocol::shell::OutputLine;
use jiff::Timestamp;

use super::plain::{PlainText, count_newlines};
use crate::{
    spool::{self, Chunk, Spool},
    truncate::{Excerpt, cut_marker},
};

/// How much of the end a program can still rewrite.
const OPEN_LINES: usize = 100;
const OPEN_BYTES: usize = 12 << 10;
const SETTLE_AT: usize = 48 << 10;
const MAX_MARKS: usize = 4096;

#[derive(Default)]
pub struct Transcript {
    /// Followed by the text of `open`.
    settled: Spool,
    open: PlainText,
    undecoded: Vec<u8>,
    /// An offset in `settled`, and the newlines before it.
    places: Vec<(u64, u64)>,
    /// How many newlines there were at a time.
    times: Vec<(u64, Timestamp)>,
    written_at: Timestamp,
}

/// How far a reader has come. It counts lines, as rewriting one moves the bytes after it.
#[derive(Default)]
pub struct Bookmark {
    lines: u64,
    /// Of the next line.
    bytes: u64,
}

/// Removes the whole characters from `bytes`. What is not UTF-8 becomes U+FFFD.
pub fn take_text(bytes: &mut Vec<u8>) -> String {
    let rest = bytes.split_off(bytes.len() - spool::unfinished(bytes));
    String::from_utf8(std::mem::replace(bytes, rest))
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Halves the detail of the older marks once there are too many.
fn push_mark<T>(marks: &mut Vec<T>, mark: T) {
    if marks.len() == MAX_MARKS {
        let mut keep = (0..).map(|index| index % 2 == 1 || index >= MAX_MARKS / 2);
        marks.retain(|_| keep.next() == Some(true));
    }
    marks.push(mark);
}

impl Transcript {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.undecoded.extend_from_slice(bytes);
        self.open.feed(&take_text(&mut self.undecoded));
        self.written_at = Timestamp::now();
        let newlines = self.open.newlines();
        match self.times.last_mut() {
            Some((count, _)) if *count >= newlines => {}
            Some((count, time)) if self.written_at.duration_since(*time).as_millis() < 5 => {
                *count = newlines;
            }
            _ => push_mark(&mut self.times, (newlines, self.written_at)),
        }
        if self.open.text().len() > SETTLE_AT {
            self.settle(OPEN_BYTES);
        }
    }

    /// Ends the command's own output, with the `screen` of a program that never left it.
    pub fn finish(&mut self, screen: Option<String>) {
        if !self.undecoded.is_empty() {
            self.undecoded.clear();
            self.feed("\u{fffd}".as_bytes());
        }
        if let Some(screen) = screen {
            self.feed(format!("\x1b[?1049l{screen}").as_bytes());
        }
        self.settle(0);
    }

    fn settle(&mut self, open_bytes: usize) {
        let text = self.open.take_settled(OPEN_LINES, open_bytes);
        if !text.is_empty() {
            self.settled.append(text.as_bytes());
            let newlines = self.open.newlines() - count_newlines(self.open.text().as_bytes());
            push_mark(&mut self.places, (self.settled.len(), newlines));
        }
    }

    pub fn on_alternate_screen(&self) -> bool {
        self.open.on_alternate_screen()
    }

    pub fn len(&self) -> u64 {
        self.settled.len() + self.open.text().len() as u64
    }

    pub fn line_count(&self) -> u64 {
        let last = self.read(self.len().saturating_sub(1), 1).bytes;
        self.open.newlines() + u64::from(last.last().is_some_and(|byte| *byte != b'\n'))
    }

    /// The text so far, of at most `most` characters, and the first offset that is left out.
    pub fn excerpt(&mut self, most: u64) -> impl Future<Output = (String, Option<u64>)> + use<> {
        self.settle(OPEN_BYTES);
        let (spool, open) = (self.settled.clone(), self.open.text().to_owned());
        let range = 0..spool.len();
        async move {
            let most = most.saturating_sub(open.chars().count() as u64);
            let excerpt = Excerpt::new(&spool, range, Some(most)).await;
            let cut = excerpt.cut().map(|cut| cut.start);
            (excerpt.chain([open]).collect(), cut)
        }
    }

    /// The first and last `each` bytes.
    pub fn ends(&self, each: usize) -> String {
        if self.len() <= 2 * each as u64 {
            return self.text(0, 2 * each).1;
        }
        let ((_, head), (start, tail)) =
            (self.text(0, each), self.text(self.len() - each as u64, each));
        let marker = cut_marker(start.saturating_sub(head.len() as u64));
        head + &marker + &tail
    }

    /// The whole characters among `most` bytes from `offset`, and where they really begin.
    pub fn text(&self, offset: u64, most: usize) -> (u64, String) {
        let offset = offset.min(self.len());
        let Chunk { lost, mut bytes } = self.read(offset, most);
        let partial = bytes.iter().take_while(|byte| *byte & 0xc0 == 0x80).count();
        bytes.drain(..partial);
        (offset + lost + partial as u64, take_text(&mut bytes))
    }

    fn read(&self, offset: u64, most: usize) -> Chunk {
        let settled = self.settled.len();
        let mut chunk = self.settled.read(offset.min(settled)..settled, most);
        if let Some(start) = (offset + chunk.span()).checked_sub(settled) {
            let open = self.open.text().bytes().skip(usize::try_from(start).unwrap_or(usize::MAX));
            chunk.bytes.extend(open.take(most - chunk.bytes.len()));
        }
        chunk
    }

    /// For an offset after a gap, where counting has to go back from the next mark.
    fn newlines_before(&self, mut offset: u64) -> u64 {
        let next = self.places.partition_point(|(place, _)| *place < offset);
        let (place, mut newlines) = self.places[next];
        while offset < place {
            let chunk = self.settled.read(offset..place, SETTLE_AT);
            offset += chunk.span();
            newlines -= count_newlines(&chunk.bytes);
        }
        newlines
    }

    /// The offset and number of line `number`, or of the next one that is kept.
    fn find_line(&self, number: u64) -> (u64, u64) {
        let next = self.places.partition_point(|(_, newlines)| newlines + 1 < number);
        let (mut offset, mut newlines) = next.checked_sub(1).map_or((0, 0), |at| self.places[at]);
        let mut number = number;
        loop {
            let chunk = self.read(offset, SETTLE_AT);
            if chunk.lost > 0 {
                offset += chunk.lost;
                newlines = self.newlines_before(offset);
                number = number.max(newlines + 2);
                continue;
            }
            let Some(more) = (number - 1 - newlines).checked_sub(1) else {
                return (offset, number);
            };
            let more = usize::try_from(more).unwrap_or(usize::MAX);
            match memchr::memchr_iter(b'\n', &chunk.bytes).nth(more) {
                Some(at) => (offset, newlines) = (offset + at as u64 + 1, number - 1),
                None if chunk.bytes.is_empty() => return (offset, number),
                None => {
                    offset += chunk.span();
                    newlines += count_newlines(&chunk.bytes);
                }
            }
        }
    }

    /// Up to `most` bytes after `place`, which moves on. A line that may yet be rewritten, as it has
    /// no end, is held back unless it is that long or the reader goes `to_the_end`.
    pub fn unread(&self, place: &mut Bookmark, to_the_end: bool, most: usize) -> String {
        let (start, number) = self.find_line(place.lines + 1);
        if number != place.lines + 1 {
            *place = Bookmark { lines: number - 1, bytes: 0 };
        }
        let (offset, mut text) = self.text(start + place.bytes, most);
        let is_last = offset + text.len() as u64 >= self.len();
        let last_line = text.rfind('\n').map(|newline| newline + 1);
        if is_last && !to_the_end {
            text.truncate(last_line.unwrap_or(0));
        }
        place.lines += count_newlines(text.as_bytes());
        place.bytes = match last_line {
            Some(begins) => (text.len() - begins) as u64,
            None => offset + text.len() as u64 - start,
        };
        text
    }

    /// Up to `count` lines from line `first`, within `most` bytes: their offset, text and details.
    pub fn lines(&self, first: u64, count: usize, most: usize) -> (u64, String, Vec<OutputLine>) {
        let (offset, first) = self.find_line(first);
        let (offset, mut text) = self.text(offset, most);
        let whole = match offset + (text.len() as u64) < self.len() {
            true => text.rfind('\n').map_or(text.len(), |newline| newline + 1),
            false => text.len(),
        };
        text.truncate(text[..whole].split_inclusive('\n').take(count).map(str::len).sum());
        let lines = text.lines().zip(first..).map(|(line, number)| {
            let mark = self.times.get(self.times.partition_point(|(count, _)| *count < number));
            let time = mark.map_or(self.written_at, |(_, time)| *time);
            OutputLine { number, time, text: line.into() }
        });
        let lines = lines.collect();
        (offset, text, lines)
    }
}
