//! Git's configuration files, read exactly as git reads them, and edited in place.

use std::ops::Range;

#[derive(Debug, Clone)]
pub struct Setting {
    /// In lower case, as is `name`.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
    /// `None` for a bare name, which means true.
    pub value: Option<Vec<u8>>,
    /// From the name to the end of the last line, without that line's break.
    span: Range<usize>,
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        (&self.section, &self.subsection, &self.name, &self.value)
            == (&other.section, &other.subsection, &other.name, &other.value)
    }
}

impl Setting {
    pub fn key(&self) -> String {
        match self.subsection.as_deref().map(String::from_utf8_lossy) {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.name),
            None => format!("{}.{}", self.section, self.name),
        }
    }

    fn write(&self, text: &mut Vec<u8>) {
        let quote = |text: &mut Vec<u8>, bytes: &[u8]| {
            text.push(b'"');
            for byte in bytes {
                match byte {
                    b'"' | b'\\' => text.extend([b'\\', *byte]),
                    b'\n' => text.extend(b"\\n"),
                    _ => text.push(*byte),
                }
            }
            text.push(b'"');
        };
        text.extend(format!("[{}", self.section).bytes());
        if let Some(subsection) = &self.subsection {
            text.push(b' ');
            quote(text, subsection);
        }
        text.extend(format!("]\n\t{}", self.name).bytes());
        if let Some(value) = &self.value {
            text.extend(b" = ");
            quote(text, value);
        }
        text.push(b'\n');
    }
}

/// `text` without `removed`, which are some of its settings in order, and with `added` at the end.
pub fn edit(text: &[u8], removed: &[Setting], added: &[Setting]) -> Vec<u8> {
    let (mut result, mut copied) = (Vec::new(), 0);
    for setting in removed {
        let before = &text[copied..setting.span.start];
        let indent = before.iter().rev().take_while(|byte| b" \t".contains(byte)).count();
        result.extend(&before[..before.len() - indent]);
        let whole_line = result.ends_with(b"\n") && setting.span.end < text.len();
        copied = setting.span.end + usize::from(whole_line);
    }
    result.extend(&text[copied..]);
    for setting in added {
        // A blank line also ends a value that a final backslash continues.
        result.extend(b"\n\n".iter().skip(usize::from(result.ends_with(b"\n"))));
        setting.write(&mut result);
    }
    result
}

/// `None` if git would refuse the file, or might read it otherwise than this does.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    if text.contains(&0) {
        return None;
    }
    let mut reader = Reader { text, at: if text.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 } };
    let (mut settings, mut header) = (Vec::new(), None);
    while reader.at < text.len() {
        let start = reader.at;
        match reader.next() {
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b'#' | b';' => while reader.next() != b'\n' {},
            b'[' => header = Some(reader.header()?),
            first if first.is_ascii_alphabetic() => {
                reader.at = start;
                let (section, subsection) = header.clone()?;
                let (name, value) = reader.setting()?;
                let span = start..(reader.at - 1).min(text.len());
                settings.push(Setting { section, subsection, name, value, span });
            }
            _ => return None,
        }
    }
    Some(settings)
}

struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    /// CRLF and the end of the file both read as LF.
    fn next(&mut self) -> u8 {
        let (byte, width) = match self.text.get(self.at..).unwrap_or_default() {
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (*byte, 1),
            [] => (b'\n', 1),
        };
        self.at += width;
        byte
    }

    /// A name in lower case, and the byte after it.
    fn word(&mut self, punctuation: &[u8]) -> (String, u8) {
        let mut word = String::new();
        loop {
            match self.next() {
                byte if byte.is_ascii_alphanumeric() || punctuation.contains(&byte) => {
                    word.push(byte.to_ascii_lowercase().into());
                }
                after => return (word, after),
            }
        }
    }

    fn after_blanks(&mut self, mut byte: u8) -> u8 {
        while byte == b' ' || byte == b'\t' {
            byte = self.next();
        }
        byte
    }

    fn header(&mut self) -> Option<(String, Option<Vec<u8>>)> {
        let (word, after) = self.word(b"-.");
        if after == b']' {
            return Some(match word.split_once('.') {
                Some((section, subsection)) => (section.into(), Some(subsection.into())),
                None => (word, None),
            });
        }
        if word.contains('.') || after == b'"' || self.after_blanks(after) != b'"' {
            return None;
        }
        let mut subsection = Vec::new();
        loop {
            let byte = match self.next() {
                b'"' => return (self.next() == b']').then_some((word, Some(subsection))),
                b'\\' => self.next(),
                byte => byte,
            };
            subsection.push(Some(byte).filter(|byte| *byte != b'\n')?);
        }
    }

    fn setting(&mut self) -> Option<(String, Option<Vec<u8>>)> {
        let (name, after) = self.word(b"-");
        match self.after_blanks(after) {
            b'\n' => Some((name, None)),
            b'=' => Some((name, Some(self.value()?))),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut length) = (Vec::new(), 0);
        let (mut quoted, mut comment) = (false, false);
        loop {
            match self.next() {
                b'\n' => break,
                _ if comment => continue,
                blank @ (b' ' | b'\t' | b'\r') if !quoted => {
                    value.extend((length > 0).then_some(blank));
                    continue;
                }
                b'#' | b';' if !quoted => {
                    comment = true;
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'"' | b'\\') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length = value.len();
        }
        value.truncate(length);
        (!quoted).then_some(value)
    }
}

#[test]
fn fuzz_an_edit_changes_only_its_settings() {
    let seeds = [
        "[core]\n\tbare = false\n\tpager = \"less \\\"x\\\"\" ; note\n[remote \"o\\\"\"]\n\turl = a\\\n b\n",
        "\u{feff}# top\r\n[a.b] flag\r\n[alias] x = !y # z\r\n  last = 1\\",
    ];
    belljar_fuzz::bytes(&seeds, |text| {
        let Some(mut settings) = parse(text).filter(|all| !all.is_empty()) else { return };
        let moved = [settings.remove(text.len() % settings.len())];
        assert_eq!(parse(&edit(text, &moved, &[])).as_ref(), Some(&settings));
        settings.extend(moved.clone());
        assert_eq!(parse(&edit(text, &moved, &moved)), Some(settings));
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Vec<String>> {
        let show = |setting: Setting| {
            let value = setting.value.as_deref().map(String::from_utf8_lossy);
            format!("{}={}", setting.key(), value.unwrap_or_default())
        };
        Some(parse(text.as_bytes())?.into_iter().map(show).collect())
    }

    #[test]
    fn every_spelling_of_a_setting_is_seen() {
        for text in [
            "[core]\n\tpager = a b\n",
            "\u{feff}[CORE]\r\nPager=a b  \r\n",
            "[user][core] pager = \"a \"b ; note",
            "# note \\\n[core]\rpager = a \\\nb",
        ] {
            assert_eq!(read(text).unwrap(), ["core.pager=a b"], "{text:?}");
        }
        assert_eq!(read("[Filter.X]\nclean").unwrap(), ["filter.x.clean="]);
        assert_eq!(read("[filter \"X\\\"]\"]\nclean=c").unwrap(), ["filter.X\"].clean=c"]);
        assert_eq!(read("[a]\nb = 1 # \\\nc = 2").unwrap(), ["a.b=1", "a.c=2"]);
        assert_eq!(read("[a]\nb = 1\\\nc = 2").unwrap(), ["a.b=1c = 2"]);
    }

    #[test]
    fn doubtful_files_are_not_read() {
        for text in
            ["pager = x", "[a", "[a]\nb = \"c", "[a]\nb = \\x", "[a \"b\0\"]", "[a.b \"c\"]"]
        {
            assert_eq!(read(text), None, "{text:?}");
        }
    }

    #[test]
    fn an_edit_touches_only_its_settings() {
        let text = b"# mine\n[a] b = 1\n\tc = 2\\\n3\n\td = 4\n[e \"f\\\"\"]\n\tg = \"x\\ny\" \\";
        let settings = parse(text).unwrap();
        let edited = edit(text, &settings[..2], &settings[3..]);
        assert!(edited.starts_with(b"# mine\n[a]\n\td = 4\n[e "));
        assert_eq!(parse(&edited).unwrap(), [&settings[2..], &settings[3..]].concat());
    }
}
