//! Bounds what JSON takes once it is parsed, where two bytes of text can become a hundred.

use crate::{Code, Error, Result};

/// In one body or message, names of fields included.
pub const MAX_VALUES: usize = 2_000_000;

/// At least how many values a parser would make of `json`, less one.
pub fn count_values(json: &[u8]) -> usize {
    let (mut count, mut rest) = (0, json);
    while let Some((byte, after)) = rest.split_first() {
        count += usize::from(matches!(byte, b',' | b':' | b'[' | b'{'));
        rest = if *byte == b'"' { after_string(after) } else { after };
    }
    count
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

pub fn check_values(json: &[u8]) -> Result<()> {
    if json.len() > MAX_VALUES && count_values(json) > MAX_VALUES {
        let cause = format!("the JSON has more than the limit of {MAX_VALUES} values");
        return Err(Error::new(Code::TooLarge, cause));
    }
    Ok(())
}

#[test]
fn what_is_in_a_string_does_not_count() {
    assert_eq!(count_values(br#"{"a,\",[":[1,"\\",2]}"#), 5);
}
