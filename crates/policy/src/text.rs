//! Text with holes. What a command's text does not show is written as one Unicode noncharacter,
//! so it passes through concatenation, splitting and `eval` like any other character.

/// Anything at all.
pub const UNKNOWN: char = '\u{FDD0}';
/// Anything, and it came from the network.
pub const DOWNLOADED: char = '\u{FDD1}';
/// Anything, and it came from a key or credential.
pub const SECRET: char = '\u{FDD2}';
/// Some ordinary name or number, which leads to no other folder.
pub const NAME: char = '\u{FDD3}';
/// The holes that may stand for any path or program.
pub const OPEN: [char; 3] = [UNKNOWN, DOWNLOADED, SECRET];
pub const HOLES: [char; 4] = [UNKNOWN, DOWNLOADED, SECRET, NAME];
pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Keeps input from posing as a hole.
pub fn disarm(c: char) -> char {
    if HOLES.contains(&c) { char::REPLACEMENT_CHARACTER } else { c }
}

pub fn disarmed(text: &str) -> String {
    if text.is_ascii() { text.into() } else { text.chars().map(disarm).collect() }
}

pub fn shown(text: &str) -> String {
    if text.is_ascii() { text.into() } else { text.replace(HOLES, "…") }
}

/// Unknown text that was computed from `sources`, and so keeps their origins.
pub fn derived<'a>(sources: impl IntoIterator<Item = &'a str>) -> String {
    let mut text = String::from(UNKNOWN);
    for source in sources.into_iter().filter(|source| !source.is_ascii()) {
        for origin in [DOWNLOADED, SECRET] {
            if source.contains(origin) && !text.contains(origin) {
                text.push(origin);
            }
        }
    }
    text
}

/// The holes that `text` starts with.
pub fn leading_holes(text: &str) -> &str {
    let text = text.trim_start();
    &text[..text.len() - text.trim_start_matches(OPEN).len()]
}

/// `python3.12` is `python`, and `wrangler@latest` is `wrangler`.
pub fn unversioned(name: &str) -> &str {
    let name = name.split_once('@').map_or(name, |(name, _)| name);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

pub fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// Matches `*` (which crosses `/`), `**/` (the same), `?` and `[...]`. Gives up, with `false`,
/// after a number of steps that is linear in the input.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern, text);
    let mut resume = None;
    for _ in 0..64 * (pattern.len() + text.len() + 1) {
        if pattern.starts_with('*') {
            pattern = pattern.strip_prefix("**/").unwrap_or(&pattern[1..]);
            resume = Some((pattern, text));
            continue;
        }
        let Some(c) = text.chars().next() else { return pattern.is_empty() };
        if let Some(rest) = step(pattern, c) {
            (pattern, text) = (rest, &text[c.len_utf8()..]);
        } else if let Some((after_star, from)) = resume {
            (pattern, text) = (after_star, &from[from.chars().next().map_or(0, char::len_utf8)..]);
            resume = Some((pattern, text));
        } else {
            break;
        }
    }
    false
}

/// The rest of `pattern`, if its first element matches `c`.
fn step(pattern: &str, c: char) -> Option<&str> {
    let first = pattern.chars().next()?;
    let rest = &pattern[first.len_utf8()..];
    if first == '['
        && let Some(end) = rest.bytes().take(64).position(|byte| byte == b']')
    {
        let set = rest[..end].trim_start_matches(['!', '^']);
        let members: Vec<char> = set.chars().collect();
        let in_range = members.windows(3).any(|w| w[1] == '-' && (w[0]..=w[2]).contains(&c));
        return ((in_range || set.contains(c)) == (set.len() == end)).then(|| &rest[end + 1..]);
    }
    (first == '?' || first == c).then_some(rest)
}

/// Whether `text` matches one of the patterns in `a|b*|c`.
pub fn any_of(patterns: &str, text: &str) -> bool {
    patterns.split('|').any(|pattern| wildcard(pattern.trim(), text))
}

#[cfg(test)]
mod tests {
    use super::wildcard;

    #[test]
    fn wildcards() {
        for (pattern, text, matches) in [
            ("/tmp/agent/*", "/tmp/agent/a/b", true),
            ("/tmp/agent/*", "/tmp/agents", false),
            ("/a/**/*.log", "/a/x.log", true),
            (".[!.]*", ".git", true),
            (".[a-f]*", ".git", false),
            ("é?*x", "ééax", true),
            ("[", "[", true),
            ("", "a", false),
        ] {
            assert_eq!(wildcard(pattern, text), matches, "{pattern} on {text}");
        }
    }
}
