//! Making Markdown fit to post.

use pulldown_cmark::{Event, Options, Parser, Tag};

/// In bytes. Hiding mentions can triple it, and GitHub takes 65,536 characters.
pub const PART: usize = 20_000;
const MAX_PARTS: usize = 5;
const MAX_FENCE: usize = 40;
const CUT: &str = "\n\n(The rest is in the run's history.)";
/// Invisible, and ends a mention before its name.
pub const JOINER: char = '\u{2060}';

/// At least one part. Each ends at a line's end if it can, and a code block that spans two is closed
/// and opened again, which with the note on a cut adds up to 120 bytes to `size`.
pub fn split(text: &str, size: usize) -> Vec<String> {
    let (mut parts, mut rest, mut fence) = (Vec::new(), text.trim_end(), "");
    loop {
        let most = rest.floor_char_boundary(size);
        let line_end = rest[..most].rfind('\n').filter(|at| most < rest.len() && *at > size / 2);
        let (taken, left) = rest.split_at(line_end.unwrap_or(most));
        let mut part = if fence.is_empty() { taken.into() } else { format!("{fence}\n{taken}") };
        fence = taken.lines().fold(fence, fence_after);
        rest = left.strip_prefix('\n').unwrap_or(left);
        if !fence.is_empty() {
            part.extend(["\n", fence]);
        }
        let is_cut = !rest.is_empty() && parts.len() + 1 == MAX_PARTS;
        parts.push(if is_cut { part + CUT } else { part });
        if rest.is_empty() || is_cut {
            return parts;
        }
    }
}

/// The backticks of the code block that is open after `line`.
fn fence_after<'a>(open: &'a str, line: &'a str) -> &'a str {
    let (ticks, after) = line.split_at(line.len() - line.trim_start_matches('`').len());
    match open {
        "" if (3..=MAX_FENCE).contains(&ticks.len()) && !after.contains('`') => ticks,
        _ if ticks.len() >= open.len() && after.trim().is_empty() => "",
        _ => open,
    }
}

/// So that it notifies no person or team. Code, in which nothing is a mention, stays as it is.
pub fn without_mentions(markdown: &str) -> String {
    let (mut safe, mut done) = (String::new(), 0);
    let options = Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES;
    for (event, range) in Parser::new_ext(markdown, options).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) && range.start >= done
        {
            safe += &hide_mentions(&markdown[done..range.start]);
            safe += &markdown[range.clone()];
            done = range.end;
        }
    }
    safe + &hide_mentions(&markdown[done..])
}

pub fn hide_mentions(text: &str) -> String {
    let text = text.replace("&#", "&amp;#").replace("&commat", "&amp;commat");
    let mut safe = String::new();
    for piece in text.split_inclusive('@') {
        safe += piece;
        // As in an e-mail address.
        let is_within_word = |before: &str| before.ends_with(|c: char| c.is_ascii_alphanumeric());
        if piece.strip_suffix('@').is_some_and(|before| !is_within_word(before)) {
            safe.push(JOINER);
        }
    }
    safe
}

#[test]
fn fuzz_parts_stay_within_their_size() {
    belljar_fuzz::text(
        &["Hi @team, é\n```rust\nlet a = `@b`;\n```\n| a | `@c` |\n|-|-|\n&#64;d"],
        |text| {
            let parts = split(&without_mentions(text), 20);
            assert!(parts.len() <= MAX_PARTS && parts.iter().all(|part| part.len() <= 20 + 120));
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_keeps_its_mentions() {
        let text = "@a/b `@c` me@d.e &#64;f \\`@g`\n\n```\n@h\n```\n@i";
        let hidden = "@~a/b `@c` me@d.e &amp;#64;f \\`@~g`\n\n```\n@h\n```\n@~i";
        assert_eq!(without_mentions(text).replace(JOINER, "~"), hidden);
    }

    #[test]
    fn parts_keep_their_lines_and_code_blocks() {
        assert_eq!(split("", 10), [""]);
        assert_eq!(split("```\naaaa\nbbbb\n```", 10), ["```\naaaa\n```", "```\nbbbb\n```"]);
        let parts = split(&"é".repeat(100), 11);
        assert_eq!((parts.len(), &*parts[0]), (MAX_PARTS, "ééééé"));
        assert!(parts[MAX_PARTS - 1].ends_with(CUT));
    }
}
