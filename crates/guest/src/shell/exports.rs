//! Reads what `export -p` prints in bash, zsh, dash and ash.

use std::{collections::BTreeMap, iter::Peekable, str::Bytes};

type Input<'a> = Peekable<Bytes<'a>>;

/// The variables whose value is certain. Arrays and rare escapes leave a variable out.
pub fn parse(text: &[u8]) -> BTreeMap<String, String> {
    let text = String::from_utf8_lossy(text);
    let mut input = text.bytes().peekable();
    let mut variables = BTreeMap::new();
    while input.peek().is_some() {
        let word = word(&mut input).and_then(|word| String::from_utf8(word).ok());
        if let Some((name, value)) = word.as_ref().and_then(|word| word.split_once('=')) {
            variables.insert(name.into(), value.into());
        }
    }
    variables
}

/// Takes one word and the blank after it.
fn word(input: &mut Input<'_>) -> Option<Vec<u8>> {
    let (mut word, mut certain, mut in_array) = (Vec::new(), true, false);
    while let Some(byte) = input.next() {
        match byte {
            b' ' | b'\n' if !in_array => break,
            b'(' | b')' => (in_array, certain) = (byte == b'(', false),
            b'\\' => word.extend(input.next()),
            b'\'' => word.extend(input.by_ref().take_while(|byte| *byte != b'\'')),
            b'"' => {
                while let Some(byte) = input.next().filter(|byte| *byte != b'"') {
                    let escaped = input.next_if(|next| byte == b'\\' && b"\"$\\`".contains(next));
                    word.push(escaped.unwrap_or(byte));
                }
            }
            b'$' if input.next_if_eq(&b'\'').is_some() => {
                while let Some(byte) = input.next().filter(|byte| *byte != b'\'') {
                    let byte = if byte == b'\\' { escape(input) } else { Some(byte) };
                    certain &= byte.is_some();
                    word.extend(byte);
                }
            }
            _ => word.push(byte),
        }
    }
    certain.then_some(word)
}

/// What follows a backslash in `$'...'`.
fn escape(input: &mut Input<'_>) -> Option<u8> {
    match input.next()? {
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        b'E' => Some(0x1b),
        byte @ (b'\\' | b'\'') => Some(byte),
        first @ b'0'..=b'3' => {
            let digits = [first, input.next()?, input.next()?];
            u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()
        }
        _ => None,
    }
}

#[test]
fn values_survive_real_shells() {
    let values = ["", "a b=c", "it's \"$x\" `y` \\ (z)", "two\nlines\t\x1b\\", "é"];
    for (shell, value) in ["bash", "sh"].into_iter().flat_map(|shell| values.map(|v| (shell, v))) {
        let mut command = std::process::Command::new(shell);
        command.env_clear().envs([("A", value), ("B", "next")]).args(["-c", "export -p"]);
        let variables = parse(&command.output().unwrap().stdout);
        assert_eq!((&*variables["A"], &*variables["B"]), (value, "next"), "{shell}");
    }
    let arrays =
        parse(b"declare -ax A=([0]=\"x\" [1]=\"y\")\nexport -T PATH path=( /bin )\nexport B=1\n");
    assert_eq!(arrays, BTreeMap::from([("B".into(), "1".into())]));
}
