//! A cell's outputs, within bounds: the start and end of its text, and its first other outputs.

use std::collections::VecDeque;

use belljar_protocol::code::{CellOutput, OutputType};

use crate::truncate::gap_marker;

/// Bytes kept of the start of all text, and of the end of each stream.
const TEXT_END: usize = 512 << 10;
/// The most that images, tables and the like take together, or any one message.
pub const MAX_RICH: usize = 16 << 20;
const MAX_ITEMS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

enum Item {
    Text(Stream, Vec<u8>),
    /// With the id by which a later message can replace it, and its size.
    Rich(Box<CellOutput>, Option<String>, usize),
    /// Where the text overflowed.
    Tails,
}

#[derive(Default)]
pub struct Outputs {
    items: Vec<Item>,
    text: usize,
    rich: usize,
    /// By stream: the end of what overflowed, and how much did.
    tails: Option<[(VecDeque<u8>, usize); 2]>,
    left_out: usize,
    /// The next output replaces all before it.
    pub stale: bool,
}

impl Outputs {
    pub fn add_text(&mut self, stream: Stream, bytes: &[u8]) {
        self.refresh();
        let has_room = self.tails.is_none() && self.items.len() < MAX_ITEMS;
        let room = if has_room { TEXT_END - self.text } else { 0 };
        let (head, rest) = bytes.split_at(bytes.len().min(room));
        self.text += head.len();
        match self.items.last_mut() {
            _ if head.is_empty() => {}
            Some(Item::Text(last, text)) if *last == stream => text.extend_from_slice(head),
            _ => self.items.push(Item::Text(stream, head.into())),
        }
        if rest.is_empty() {
            return;
        }
        let tails = self.tails.get_or_insert_with(|| {
            self.items.push(Item::Tails);
            Default::default()
        });
        let (tail, total) = &mut tails[stream as usize];
        *total += rest.len();
        tail.extend(&rest[rest.len().saturating_sub(TEXT_END)..]);
        tail.drain(..tail.len().saturating_sub(TEXT_END));
    }

    pub fn add(&mut self, output: CellOutput, id: Option<String>, size: usize) {
        self.refresh();
        // A cell's value or error comes last, and matters most.
        let share = if output.output_type == OutputType::DisplayData { 1 } else { 2 };
        if self.rich + size > share * MAX_RICH || self.items.len() >= share * MAX_ITEMS {
            return self.leave_out();
        }
        self.rich += size;
        self.items.push(Item::Rich(Box::new(output), id, size));
    }

    /// Replaces the latest output that has `id`.
    pub fn update(&mut self, output: CellOutput, id: Option<&str>, size: usize) {
        let has_id =
            |item: &&mut Item| matches!(item, Item::Rich(_, own, _) if own.as_deref() == id);
        if let Some(Item::Rich(old, _, old_size)) = self.items.iter_mut().rfind(has_id)
            && id.is_some()
            && self.rich - *old_size + size <= MAX_RICH
        {
            self.rich = self.rich - *old_size + size;
            (**old, *old_size) = (output, size);
        }
    }

    pub fn leave_out(&mut self) {
        self.left_out += 1;
    }

    fn refresh(&mut self) {
        if self.stale {
            *self = Self::default();
        }
    }

    pub fn finish(mut self) -> Vec<CellOutput> {
        let mut outputs = Vec::new();
        for item in self.items {
            match item {
                Item::Text(stream, bytes) => outputs.push(text(stream, &bytes)),
                Item::Rich(output, ..) => outputs.push(*output),
                Item::Tails => {
                    let tails = self.tails.take().into_iter().flatten();
                    for (stream, (tail, total)) in [Stream::Out, Stream::Err].into_iter().zip(tails)
                    {
                        let lost = (total - tail.len()) as u64;
                        let mut bytes = if lost > 0 { gap_marker(lost).into() } else { Vec::new() };
                        bytes.extend(tail);
                        outputs.extend((total > 0).then(|| text(stream, &bytes)));
                    }
                }
            }
        }
        if self.left_out > 0 {
            let note = format!("[... {} outputs were too large or too many ...]\n", self.left_out);
            outputs.push(text(Stream::Err, note.as_bytes()));
        }
        outputs
    }
}

pub fn text(stream: Stream, bytes: &[u8]) -> CellOutput {
    let name = if stream == Stream::Out { "stdout" } else { "stderr" };
    let text = String::from_utf8_lossy(bytes).into();
    CellOutput { name: Some(name.into()), text: Some(text), ..CellOutput::default() }
}

/// An error that is Belljar's to tell, not the interpreter's.
pub fn error(name: &str, message: &str) -> CellOutput {
    CellOutput {
        output_type: OutputType::Error,
        ename: Some(name.into()),
        evalue: Some(message.into()),
        traceback: Some(vec![format!("{name}: {message}")]),
        ..CellOutput::default()
    }
}

#[test]
fn endless_text_keeps_its_ends_and_the_error_after_it() {
    let mut outputs = Outputs::default();
    for piece in [&b"first"[..], &vec![b'.'; 3 * TEXT_END], b"last"] {
        outputs.add_text(Stream::Out, piece);
    }
    outputs.add(error("Boom", "after all"), None, 0);
    let shown: String = outputs.finish().iter().map(CellOutput::plain).collect();
    assert!(shown.starts_with("first..") && shown.ends_with("..lastBoom: after all\n"));
    assert!(shown.contains(&gap_marker(TEXT_END as u64 + 9)));
}
