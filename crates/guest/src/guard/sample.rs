//! The start and end of a command's output, for the log.

use std::collections::VecDeque;

use belljar_protocol::guard::MAX_OUTPUT;

use crate::truncate::cut_marker;

#[derive(Default)]
pub struct Sample {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Sample {
    /// Bytes kept of each end. With the marker between them they fit in [`MAX_OUTPUT`].
    pub const END: usize = MAX_OUTPUT / 2 - 64;

    pub fn add(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(Self::END - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(Self::END)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(Self::END));
        self.tail.extend(rest);
    }

    pub fn into_text(mut self) -> String {
        let left_out = self.total - (self.head.len() + self.tail.len()) as u64;
        if left_out > 0 {
            self.head.extend(cut_marker(left_out).bytes());
        }
        self.head.extend(self.tail);
        // One byte for each that is not UTF-8, so that the text stays within its bound.
        let pieces = self.head.utf8_chunks();
        pieces.flat_map(|piece| [piece.valid(), &"???"[..piece.invalid().len()]]).collect()
    }
}

#[test]
fn long_output_keeps_both_ends_within_the_bound() {
    let mut sample = Sample::default();
    for piece in [&b"first"[..], &[0xff; 20_000], &[b'.'; 100_000], b"la", b"st"] {
        sample.add(piece);
    }
    let text = sample.into_text();
    assert!(text.len() <= MAX_OUTPUT && text.starts_with("first??") && text.ends_with("..last"));
    assert!(text.contains(&cut_marker(120_009 - 2 * Sample::END as u64)));
}
