//! Finds the repositories that an index names. The host's `git status` goes into each of them.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use memchr::memchr;

const GITLINK: u32 = 0o160_000;
/// Ten numbers, of which the seventh is the mode, precede an entry's object name.
const MODE_AT: usize = 24;
const HASH_AT: usize = 40;
const EXTENDED: u8 = 0x40;

/// As many as can be read, if the index is damaged.
pub fn gitlinks(index: &[u8], hash_length: usize) -> impl Iterator<Item = PathBuf> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (version, count) = (number(index, 4), number(index, 8).unwrap_or(0));
    let mut rest = index.get(12..).unwrap_or_default();
    let mut path = Vec::new();
    let entries = (0..count).map_while(move |_| {
        let flags = HASH_AT + hash_length;
        let mut at = flags + if rest.get(flags)? & EXTENDED == 0 { 2 } else { 4 };
        // Version 4 says how much of the previous path to drop, and does not pad.
        let mut dropped = path.len();
        if version == Some(4) {
            dropped = usize::from(rest.get(at)? & 0x7f);
            while rest[at] & 0x80 != 0 {
                at += 1;
                dropped = (dropped + 1).checked_mul(128)? | usize::from(rest.get(at)? & 0x7f);
            }
            at += 1;
        }
        let end = at + memchr(0, rest.get(at..)?)?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend_from_slice(&rest[at..end]);
        let is_gitlink = number(rest, MODE_AT)? & 0o170_000 == GITLINK;
        rest = rest.get(if version == Some(4) { end + 1 } else { (end + 8) & !7 }..)?;
        Some(is_gitlink.then(|| OsStr::from_bytes(&path).into()))
    });
    entries.flatten()
}

#[test]
fn fuzz_no_index_names_more_than_it_has_entries() {
    let index = |version: u8, path: &[u8]| {
        let entry = [&[0; MODE_AT][..], &GITLINK.to_be_bytes(), &[0; 32], &[0, 3], path].concat();
        [&b"DIRC\0\0\0"[..], &[version, 0, 0, 0, 1], &entry, &entry].concat()
    };
    let seeds = [index(2, b"sub\0\0\0\0\0\0\0"), index(4, b"\0sub\0")];
    assert!(seeds.iter().all(|seed| gitlinks(seed, 20).eq([PathBuf::from("sub")])));
    belljar_fuzz::bytes(&seeds, |index| assert!(gitlinks(index, 20).count() <= index.len() / 62));
}
