//! Shortens long output to its two ends, and says how much is missing.

use std::ops::Range;

use crate::spool::Spool;

const PIECE: usize = 128 << 10;

/// Stands for bytes that a reply leaves out, but that can still be fetched.
pub fn cut_marker(bytes: u64) -> String {
    format!("\n[... {bytes} bytes truncated ...]\n")
}

/// Stands for a gap in a [`Spool`].
pub fn gap_marker(bytes: u64) -> String {
    format!("\n[... {bytes} bytes were not kept ...]\n")
}

/// The text of a range of a [`Spool`], piece by piece, with a marker for whatever is missing.
/// Bytes that are not UTF-8 become U+FFFD.
pub struct Excerpt {
    spool: Spool,
    left: Range<u64>,
    cut: Option<Range<u64>>,
}

impl Excerpt {
    /// With `most`, only that many characters are kept, half from each end.
    pub async fn new(spool: &Spool, range: Range<u64>, most: Option<u64>) -> Self {
        let cut = match most {
            Some(most) => middle(spool, range.clone(), most).await,
            None => None,
        };
        Self { spool: spool.clone(), left: range, cut }
    }

    /// The offsets that are left out.
    pub fn cut(&self) -> Option<Range<u64>> {
        self.cut.clone()
    }

    /// How many bytes of the spool remain to be given.
    pub fn size(&self) -> u64 {
        let cut = self.cut.as_ref().map_or(0, |cut| cut.end - cut.start);
        self.left.end.saturating_sub(self.left.start) - cut
    }
}

impl Iterator for Excerpt {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        if let Some(cut) = self.cut.take_if(|cut| cut.start == self.left.start) {
            self.left.start = cut.end;
            return Some(cut_marker(cut.end - cut.start));
        }
        let end = self.cut.as_ref().map_or(self.left.end, |cut| cut.start);
        let chunk = self.spool.read_characters(self.left.start..end, PIECE);
        if chunk.span() == 0 {
            return None;
        }
        self.left.start += chunk.span();
        let text = String::from_utf8(chunk.bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Some(if chunk.lost > 0 { gap_marker(chunk.lost) + &text } else { text })
    }
}

/// What to leave out of `range` so that `most` characters remain.
async fn middle(spool: &Spool, range: Range<u64>, most: u64) -> Option<Range<u64>> {
    if range.end.saturating_sub(range.start) <= most {
        return None;
    }
    let in_tail = most / 2;
    let (start, _) = advance(spool, range.clone(), most - in_tail).await;
    // No character is longer than four bytes.
    let window = range.end.saturating_sub(4 * in_tail).max(start)..range.end;
    let (_, in_window) = advance(spool, window.clone(), u64::MAX).await;
    let (end, _) = advance(spool, window, in_window.saturating_sub(in_tail)).await;
    (start < end).then_some(start..end)
}

/// Passes up to `most` characters. Returns the offset reached and their number.
async fn advance(spool: &Spool, range: Range<u64>, most: u64) -> (u64, u64) {
    let (mut at, mut count) = (range.start, 0);
    while at < range.end && count < most {
        let chunk = spool.read_characters(at..range.end, PIECE);
        if chunk.span() == 0 {
            break;
        }
        at += chunk.lost;
        let widths = chunk.bytes.utf8_chunks().flat_map(|run| {
            let invalid = Some(run.invalid().len()).filter(|width| *width > 0);
            run.valid().chars().map(char::len_utf8).chain(invalid)
        });
        for width in widths.take(usize::try_from(most - count).unwrap_or(usize::MAX)) {
            at += width as u64;
            count += 1;
        }
        tokio::task::yield_now().await;
    }
    (at, count)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shortened(bytes: &[u8], most: u64) -> String {
        let spool = Spool::default();
        spool.append(bytes);
        Excerpt::new(&spool, 0..spool.len(), Some(most)).await.collect()
    }

    #[tokio::test]
    async fn the_limit_counts_characters() {
        assert_eq!(shortened("界界界界".as_bytes(), 4).await, "界界界界");
        assert_eq!(shortened(b"abcdefgh", 5).await, format!("abc{}gh", cut_marker(3)));
        assert_eq!(shortened(b"abc", 1).await, format!("a{}", cut_marker(2)));
        let long = "界".repeat(100);
        assert_eq!(shortened(long.as_bytes(), 4).await, format!("界界{}界界", cut_marker(288)));
        assert_eq!(shortened(&[0x80; 9], 2).await, format!("\u{fffd}{}\u{fffd}", cut_marker(7)));
    }
}
