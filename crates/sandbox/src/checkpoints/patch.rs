//! Changes in the format of `git diff`.

use std::{
    io::{self, Write},
    time::Duration,
};

use belljar_protocol::{Code, Error, Result, to_hex, wire::MAX_JSON};
use belljar_store::content::{Change, Node, Objects, Tree};
use sha1::{Digest, Sha1};
use similar::TextDiff;

/// A larger file is only said to differ.
const MAX_FILE: u64 = 128 << 20;
/// After this, a file's diff is still right, but perhaps not the shortest.
const PATIENCE: Duration = Duration::from_secs(2);
/// Git takes a file for text unless this much of it holds a zero.
const SNIFFED: usize = 8000;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PatchStyle {
    /// With the bytes of binary files.
    ForGit,
    ForPeople,
}

/// A patch in memory, for an answer.
#[derive(Default)]
pub struct BoundedPatch(Vec<u8>);

impl BoundedPatch {
    pub fn finish(self, written: io::Result<()>) -> Result<Vec<u8>> {
        written.map(|()| self.0).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                Error::new(Code::TooLarge, "the patch is over 256M; ask for a part by `path`")
            }
            _ => Error::failed(error),
        })
    }
}

impl io::Write for BoundedPatch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_JSON {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file as git sees it.
struct Side {
    mode: u32,
    /// `None` if it is too large.
    content: Option<Vec<u8>>,
}

/// Git has no words for folders, pipes, most mode bits, or what is in `.git`.
pub fn write(
    objects: &mut Objects,
    changes: &[Change],
    style: PatchStyle,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut unshown = 0;
    for Change { path, before, after } in changes {
        if path.split(|byte| *byte == b'/').any(|name| name.eq_ignore_ascii_case(b".git")) {
            unshown += 1;
            continue;
        }
        let same_content = matches!((before, after), (Some(Node::File(a)), Some(Node::File(b))) if a.content == b.content && a.size == b.size);
        match (side(objects, before.as_ref())?, side(objects, after.as_ref())?) {
            (None, None) => {
                let is_filled = |node: &Option<Node>| {
                    node.as_ref()
                        .and_then(Node::as_folder)
                        .is_some_and(|folder| folder.listing != Tree::empty().listing)
                };
                // The files in a folder show that it came or went.
                let is_implied =
                    before.is_none() && is_filled(after) || after.is_none() && is_filled(before);
                unshown += usize::from(!is_implied);
            }
            (Some(old), Some(new)) if (old.mode == 0o120_000) != (new.mode == 0o120_000) => {
                file(path, [Some(&old), None], false, style, out)?;
                file(path, [None, Some(&new)], false, style, out)?;
            }
            (Some(old), Some(new)) if same_content && old.mode == new.mode => unshown += 1,
            (old, new) => file(path, [old.as_ref(), new.as_ref()], same_content, style, out)?,
        }
    }
    if style == PatchStyle::ForPeople && unshown > 0 {
        writeln!(
            out,
            "Not shown: {unshown} in .git, folders, pipes, links or modes. `belljar diff --summary` lists them."
        )?;
    }
    Ok(())
}

fn side(objects: &mut Objects, node: Option<&Node>) -> io::Result<Option<Side>> {
    Ok(match node {
        Some(Node::Symlink(target)) => {
            Some(Side { mode: 0o120_000, content: Some(target.to_vec()) })
        }
        Some(Node::File(file)) => Some(Side {
            mode: if file.mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 },
            content: (file.size <= MAX_FILE).then(|| objects.read(file)).transpose()?,
        }),
        _ => None,
    })
}

fn file(
    path: &[u8],
    sides: [Option<&Side>; 2],
    same_content: bool,
    style: PatchStyle,
    out: &mut impl Write,
) -> io::Result<()> {
    let [a, b] = ["a/", "b/"].map(|prefix| quoted(prefix, path));
    writeln!(out, "diff --git {a} {b}")?;
    match sides.map(|side| side.map(|side| side.mode)) {
        [None, Some(mode)] => writeln!(out, "new file mode {mode:o}")?,
        [Some(mode), None] => writeln!(out, "deleted file mode {mode:o}")?,
        [Some(old), Some(new)] if old != new => {
            writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
        }
        _ => {}
    }
    if same_content {
        return Ok(());
    }
    let [a, b] =
        [(sides[0], &a), (sides[1], &b)].map(|(side, name)| side.map_or("/dev/null", |_| name));
    let contents = sides.map(|side| side.map_or(Some(&[][..]), |side| side.content.as_deref()));
    let is_binary = |content: &[u8]| content[..content.len().min(SNIFFED)].contains(&0);
    let (old, new) = match contents {
        [Some(old), Some(new)]
            if style == PatchStyle::ForGit || !is_binary(old) && !is_binary(new) =>
        {
            (old, new)
        }
        _ => return writeln!(out, "Binary files {a} and {b} differ"),
    };
    if style == PatchStyle::ForGit {
        let mode = match sides {
            [Some(old), Some(new)] if old.mode == new.mode => format!(" {:o}", old.mode),
            _ => String::new(),
        };
        let [old, new] = [sides[0].map(|_| old), sides[1].map(|_| new)].map(blob_id);
        writeln!(out, "index {old}..{new}{mode}")?;
    }
    if is_binary(old) || is_binary(new) {
        writeln!(out, "GIT binary patch")?;
        return [new, old].into_iter().try_for_each(|content| literal(content, out));
    }
    if old != new {
        // Without the tab, a name would end at its first space.
        let [a, b] =
            [a, b].map(|name| format!("{name}{}", if name.contains(' ') { "\t" } else { "" }));
        writeln!(out, "--- {a}\n+++ {b}")?;
        hunks(old, new, out)?;
    }
    Ok(())
}

/// Only a line feed ends a line, as for git.
fn hunks(old: &[u8], new: &[u8], out: &mut impl Write) -> io::Result<()> {
    let [old, new] =
        [old, new].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            write!(out, "{}", line.tag())?;
            out.write_all(line.value())?;
            if !line.value().ends_with(b"\n") {
                writeln!(out, "\n\\ No newline at end of file")?;
            }
        }
    }
    Ok(())
}

fn literal(content: &[u8], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "literal {}", content.len())?;
    for piece in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(52) {
        // The letters count from 1.
        let mut line = vec![BASE85[9 + piece.len()]];
        for group in piece.chunks(4) {
            let value = (0..4)
                .fold(0, |value, at| value << 8 | u32::from(group.get(at).copied().unwrap_or(0)));
            line.extend(
                (0..5).rev().map(|power| BASE85[(value / 85_u32.pow(power) % 85) as usize]),
            );
        }
        line.push(b'\n');
        out.write_all(&line)?;
    }
    writeln!(out)
}

fn blob_id(content: Option<&[u8]>) -> String {
    let id = |content: &[u8]| {
        Sha1::new()
            .chain_update(format!("blob {}\0", content.len()))
            .chain_update(content)
            .finalize()
            .into()
    };
    to_hex(&content.map_or([0_u8; 20], id))
}

fn quoted(prefix: &str, path: &[u8]) -> String {
    let is_special = |c: char| c.is_control() || matches!(c, '"' | '\\');
    if let Some(plain) = str::from_utf8(path).ok().filter(|text| !text.contains(is_special)) {
        return format!("{prefix}{plain}");
    }
    let escape = |byte: &u8| match byte {
        b' '..=b'~' if !is_special(char::from(*byte)) => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", path.iter().map(escape).collect::<String>())
}

#[test]
fn fuzz_hunks_lead_from_the_old_text_to_the_new() {
    let seeds = ["one\ntwo\r\nthree\n\n-four\n+five\n@@ six\n\\ 7\n8\n9\n10\n11\n12\n13\n14\nlast"];
    belljar_fuzz::cases(4, |random| {
        let (old, new, mut patch) = (random.mutant(&seeds), random.mutant(&seeds), Vec::new());
        hunks(&old, &new, &mut patch).unwrap();
        let lines = |text| <[u8]>::split_inclusive(text, |byte| *byte == b'\n');
        let old_lines = Vec::from_iter(lines(&old));
        let (mut made, mut at, mut last) = (Vec::<u8>::new(), 0, b'@');
        for line in lines(&patch) {
            match line[0] {
                b'@' => {
                    let mut numbers = str::from_utf8(&line[4..]).unwrap().split([',', ' ']);
                    let first: usize = numbers.next().unwrap().parse().unwrap();
                    let start = first - usize::from(numbers.next() != Some("0"));
                    made.extend(old_lines[at..start].concat());
                    at = start;
                }
                b'\\' if last != b'-' => _ = made.pop(),
                b' ' | b'+' => made.extend(&line[1..]),
                _ => {}
            }
            at += usize::from(matches!(line[0], b' ' | b'-'));
            last = line[0];
        }
        made.extend(old_lines[at..].concat());
        assert!(made == new, "from \"{}\" to \"{}\"", old.escape_ascii(), new.escape_ascii());
    });
}
