//! Brace expansion, on text whose quoted parts have been replaced by placeholders.

use crate::text::NAME;

const MAX_WORDS: usize = 4096;
const MAX_BYTES: usize = 1024;
/// A longer sequence of numbers counts as one unknown number.
const MAX_SEQUENCE: u64 = 8;

/// `None` when it gives too many words.
pub fn expand(text: &str) -> Option<Vec<String>> {
    let (mut pending, mut done) = (vec![text.to_owned()], vec![]);
    for _ in 0..MAX_WORDS {
        let Some(text) = pending.pop() else { return Some(done) };
        match innermost(&text) {
            Some(_) if text.len() > MAX_BYTES => return None,
            Some((open, close, choices)) => pending.extend(
                choices
                    .iter()
                    .rev()
                    .map(|choice| [&text[..open], choice, &text[close + 1..]].concat()),
            ),
            None => done.push(text),
        }
    }
    None
}

/// The first group with no other inside it. Nested groups give some words twice, which is harmless.
fn innermost(text: &str) -> Option<(usize, usize, Vec<String>)> {
    let mut open = None;
    for (at, mark) in text.match_indices(['{', '}']) {
        if mark == "{" {
            open = Some(at);
        } else if let Some(open) = open.take()
            && let Some(choices) = choices(&text[open + 1..at])
        {
            return Some((open, at, choices));
        }
    }
    None
}

fn choices(inside: &str) -> Option<Vec<String>> {
    if inside.contains(',') {
        return Some(inside.split(',').map(String::from).collect());
    }
    let (from, to) = inside.split_once("..")?;
    if let (Ok(from), Ok(to)) = (from.parse::<i64>(), to.split("..").next()?.parse::<i64>()) {
        return Some(if from.abs_diff(to) < MAX_SEQUENCE {
            (from.min(to)..=from.max(to)).map(|number| number.to_string()).collect()
        } else {
            vec![NAME.into()]
        });
    }
    let (&[from], &[to]) = (from.as_bytes(), to.as_bytes()) else { return None };
    Some((from.min(to)..=from.max(to)).map(|letter| char::from(letter).into()).collect())
}
