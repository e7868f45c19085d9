//! Changes to text that leave its byte-order mark, line endings and all other bytes as they are.

use std::{borrow::Cow, ops::Range};

use belljar_protocol::file::ReplaceMode;
use memchr::{memchr, memchr_iter, memmem, memrchr};

const BOM: &str = "\u{feff}";
/// Longer lines are cut where they are only shown.
const MAX_SHOWN_LINE: usize = 2000;

pub fn breaks(bytes: &[u8]) -> usize {
    memchr_iter(b'\n', bytes).count()
}

/// The byte-order mark, if there is one, and the rest.
fn split_mark(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(if bytes.starts_with(BOM.as_bytes()) { BOM.len() } else { 0 })
}

/// Each with its ending.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_mark(bytes).1.split_inclusive(|byte| *byte == b'\n')
}

/// A line for a person or a model to read.
pub fn shown(line: &[u8]) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    if line.len() <= MAX_SHOWN_LINE {
        return String::from_utf8_lossy(line).into_owned();
    }
    let start = String::from_utf8_lossy(&line[..MAX_SHOWN_LINE]);
    let start = start.trim_end_matches(char::REPLACEMENT_CHARACTER);
    format!("{start} [... line of {} bytes cut]", line.len())
}

/// Git's test.
pub fn is_binary(bytes: &[u8]) -> bool {
    memchr(0, &bytes[..bytes.len().min(8000)]).is_some()
}

/// Where `after` differs from `before`, as a range of each.
pub fn difference(before: &[u8], after: &[u8]) -> (Range<usize>, Range<usize>) {
    let start = before.iter().zip(after).take_while(|(a, b)| a == b).count();
    let tail = common_tail(&before[start..], &after[start..]);
    (start..before.len() - tail, start..after.len() - tail)
}

fn common_tail(a: &[u8], b: &[u8]) -> usize {
    a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}

fn with_lf(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (mut plain, mut copied) = (Vec::new(), 0);
    for at in memmem::find_iter(bytes, b"\r\n") {
        plain.extend_from_slice(&bytes[copied..at]);
        copied = at + 1;
    }
    if copied == 0 {
        return bytes.into();
    }
    plain.extend_from_slice(&bytes[copied..]);
    plain.into()
}

/// The ending whose LF is at `at`.
fn ending_at(bytes: &[u8], at: Option<usize>) -> &'static [u8] {
    if at.is_some_and(|at| bytes[..at].ends_with(b"\r")) { b"\r\n" } else { b"\n" }
}

/// Adds `text`, whose breaks are LF, asking `ending` for each by its number.
fn extend_with(result: &mut Vec<u8>, text: &[u8], mut ending: impl FnMut(usize) -> &'static [u8]) {
    for (index, line) in text.split(|byte| *byte == b'\n').enumerate() {
        if let Some(previous) = index.checked_sub(1) {
            result.extend_from_slice(ending(previous));
        }
        result.extend_from_slice(line);
    }
}

/// One text to be replaced by another in a file.
pub struct Replacement<'a> {
    mark: &'a [u8],
    body: &'a [u8],
    /// `body`, `old` and `new` as they are compared: with LF endings, unless `exact`.
    searched: Cow<'a, [u8]>,
    old: Cow<'a, [u8]>,
    new: Cow<'a, [u8]>,
    /// The change is about line endings themselves.
    exact: bool,
}

impl<'a> Replacement<'a> {
    /// `old` is not empty.
    pub fn new(file: &'a [u8], old: &'a str, new: &'a str) -> Self {
        let (mark, body) = if old.starts_with(BOM) { (&[][..], file) } else { split_mark(file) };
        let (old, new) = (old.as_bytes(), new.as_bytes());
        let (plain_old, plain_new) = (with_lf(old), with_lf(new));
        if old.ends_with(b"\r") || (old.contains(&b'\r') && plain_old == plain_new) {
            let (searched, old, new) = (body.into(), old.into(), new.into());
            return Self { mark, body, searched, old, new, exact: true };
        }
        let exact = plain_old == plain_new && old != new;
        let new = if exact { new.into() } else { plain_new };
        Self { mark, body, searched: with_lf(body), old: plain_old, new, exact }
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        memmem::find_iter(&self.searched, &self.old)
    }

    pub fn count(&self) -> usize {
        self.positions().count()
    }

    /// The line of each occurrence, from 1.
    pub fn line_numbers(&self) -> impl Iterator<Item = usize> {
        self.positions().map(|at| breaks(&self.searched[..at]) + 1)
    }

    /// The changed file, unless it would be longer than `limit`.
    pub fn apply(&self, mode: ReplaceMode, limit: usize) -> Option<Vec<u8>> {
        let (skip, take) = match mode {
            ReplaceMode::All => (0, usize::MAX),
            ReplaceMode::First => (0, 1),
            ReplaceMode::Last => (self.count().saturating_sub(1), 1),
        };
        let body = self.body;
        let (old_breaks, new_breaks) = (breaks(&self.old), breaks(&self.new));
        let kept_at_end = breaks(&self.new[difference(&self.old, &self.new).1.end..]);
        let last_break = memrchr(b'\n', body);
        let mut next_break = memchr(b'\n', body);

        let mut result = self.mark.to_vec();
        let (mut copied, mut passed) = (0, 0);
        for at in self.positions().skip(skip).take(take) {
            let start = self.advance(copied, at - passed);
            let end = self.advance(start, self.old.len());
            result.extend_from_slice(&body[copied..start]);
            (copied, passed) = (end, at + self.old.len());
            if next_break.is_some_and(|at| at < end) {
                next_break = memchr(b'\n', &body[end..]).map(|at| end + at);
            }

            // Lines keep their endings, counted from either end; added ones take their neighbour's.
            let replaced: Vec<usize> =
                memchr_iter(b'\n', &body[start..end]).map(|at| start + at).collect();
            extend_with(&mut result, &self.new, |index| {
                let from_end = new_breaks - index;
                let index = if from_end <= kept_at_end { old_breaks - from_end } else { index };
                let model = replaced.get(index).or(replaced.last()).copied();
                ending_at(body, model.or(next_break).or(last_break).filter(|_| !self.exact))
            });
            if result.len() > limit {
                return None;
            }
        }
        result.extend_from_slice(&body[copied..]);
        (result.len() <= limit).then_some(result)
    }

    /// The offset in `body` that is `count` bytes of `searched` after `from`.
    fn advance(&self, from: usize, count: usize) -> usize {
        if self.searched.len() == self.body.len() {
            return from + count;
        }
        (0..count).fold(from, |at, _| at + 1 + usize::from(self.body[at..].starts_with(b"\r\n")))
    }
}

/// `file` with `text` as whole lines after its first `line` lines.
pub fn insert(file: &[u8], line: usize, text: &str) -> Vec<u8> {
    let at = split_mark(file).0.len() + lines(file).take(line).map(<[u8]>::len).sum::<usize>();
    let (head, tail) = file.split_at(at);
    let ending = ending_at(file, memrchr(b'\n', head).or_else(|| memchr(b'\n', file)));
    // A file that lacks a final line break goes on lacking it.
    let unended = line > 0 && !head.ends_with(b"\n");

    let mut result = head.to_vec();
    if unended {
        result.extend_from_slice(ending);
    }
    extend_with(&mut result, &with_lf(text.as_bytes()), |_| ending);
    if !unended && !text.ends_with('\n') {
        result.extend_from_slice(ending);
    }
    result.extend_from_slice(tail);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(file: &str, old: &str, new: &str) -> String {
        let changed = Replacement::new(file.as_bytes(), old, new).apply(ReplaceMode::All, 1000);
        String::from_utf8(changed.unwrap()).unwrap()
    }

    #[test]
    fn new_text_takes_the_endings_of_the_file() {
        assert_eq!(replaced("a\r\nb\r\nc", "a\nb", "x\ny\nz"), "x\r\ny\r\nz\r\nc");
        assert_eq!(replaced("a\r\nb", "b", "b\nc"), "a\r\nb\r\nc");
        assert_eq!(replaced("a\r\nb\r\n", "\nb", ""), "a\r\n");
        assert_eq!(replaced("a\nb\n", "a\r\nb", "x\r\ny"), "x\ny\n");
    }

    #[test]
    fn mixed_endings_stay_with_their_lines() {
        assert_eq!(replaced("a\nb\r\nc\n", "a\nb\nc\n", "a\nB\nc\n"), "a\nB\r\nc\n");
        assert_eq!(replaced("a\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nc\nd"), "a\nc\r\nd\n");
        assert_eq!(replaced("x\nx\r\n", "x", "y\nz"), "y\nz\ny\r\nz\r\n");
    }

    #[test]
    fn endings_change_when_that_is_the_change() {
        assert_eq!(replaced("a\r\nb\n", "\r\n", "\n"), "a\nb\n");
        assert_eq!(replaced("a\r\nb\n", "\n", "\r\n"), "a\r\nb\r\n");
        assert_eq!(replaced("a\r\nb\r\n", "\r", ""), "a\nb\n");
    }

    #[test]
    fn insertions_are_whole_lines_below_the_mark() {
        assert_eq!(insert("\u{feff}a\r\n".as_bytes(), 0, "x"), "\u{feff}x\r\na\r\n".as_bytes());
        assert_eq!(insert(b"a\r\nb", 2, "x\ny"), b"a\r\nb\r\nx\r\ny");
        assert_eq!(insert(b"a\nb\n", 1, "x\n"), b"a\nx\nb\n");
        assert_eq!(insert(b"", 0, "x"), b"x\n");
    }

    #[test]
    fn growth_is_bounded() {
        assert_eq!(Replacement::new(b"aaaa", "a", "bbb").apply(ReplaceMode::All, 11), None);
    }
}
