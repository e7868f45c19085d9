//! Files of `NAME=VALUE` lines.
//!
//! Unlike dotenv libraries, this expands nothing and takes nothing from the host's environment: the
//! file often lies in a workspace, where a workload could make it ask for the host's secrets.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};

pub fn read(path: &Path, workspace: Option<&Path>) -> Result<Vec<(String, String)>> {
    if let Some(workspace) = workspace.map(Path::canonicalize).transpose()? {
        let named_inside = |path: &Path| {
            path.ancestors()
                .skip(1)
                .any(|above| above.canonicalize().is_ok_and(|above| above == workspace))
        };
        let whole = std::path::absolute(path)?;
        let leaves_by_name = whole.components().any(|part| part == std::path::Component::ParentDir);
        ensure!(
            leaves_by_name || !named_inside(&whole) || path.canonicalize()?.starts_with(&workspace),
            "it is a link that leads out of the workspace; name the real file"
        );
    }
    parse(&fs::read_to_string(path)?)
}

fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.trim_start_matches('\u{feff}').lines().enumerate();
    let mut variables = Vec::new();
    while let Some((index, line)) = lines.next() {
        let line = line.trim_start();
        if !(line.is_empty() || line.starts_with('#')) {
            let variable = assignment(line, lines.by_ref().map(|(_, line)| line));
            variables.push(variable.with_context(|| format!("line {}", index + 1))?);
        }
    }
    Ok(variables)
}

/// Errors never quote the line, which may hold a secret.
fn assignment<'a>(
    line: &'a str,
    following: impl Iterator<Item = &'a str>,
) -> Result<(String, String)> {
    let (name, value) = line.split_once('=').context("expected NAME=VALUE")?;
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    ensure!(
        !name.is_empty() && name.chars().all(allowed),
        "a name has only letters, digits, \"_\", \".\" and \"-\""
    );
    let value = match value.trim_start().split_at_checked(1) {
        Some((quote @ ("\"" | "'"), rest)) => quoted(quote, rest, following)?,
        _ => value
            .split(" #")
            .flat_map(|part| part.split("\t#"))
            .next()
            .unwrap_or_default()
            .trim()
            .into(),
    };
    Ok((name.into(), value))
}

fn quoted<'a>(
    quote: &str,
    first: &'a str,
    following: impl Iterator<Item = &'a str>,
) -> Result<String> {
    let mut value = String::new();
    for line in [first].into_iter().chain(following) {
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            if quote.starts_with(character) {
                let rest = characters.as_str().trim_start();
                ensure!(
                    rest.is_empty() || rest.starts_with('#'),
                    "there is text after the closing quote"
                );
                return Ok(value);
            }
            let escaped = match (character, quote, characters.clone().next()) {
                ('\\', "\"", Some('n')) => Some('\n'),
                ('\\', "\"", Some(next @ ('"' | '\\' | '$'))) => Some(next),
                _ => None,
            };
            value.push(escaped.inspect(|_| _ = characters.next()).unwrap_or(character));
        }
        value.push('\n');
    }
    bail!("the quote is never closed")
}

#[test]
fn fuzz_line_ends_and_a_byte_order_mark_change_nothing() {
    let seeds = ["# keys\nexport A=1\n\n B = two words # note\nC=\"x\\\"y\\n\" # c\nD='a\né'\nE="];
    belljar_fuzz::text(&seeds, |text| {
        let clean = text.replace('\r', "");
        assert_eq!(
            parse(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))).ok(),
            parse(&clean).ok()
        );
    });
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_files_as_people_save_them() {
        let text = "\u{feff}# keys\r\nexport A=1\r\n\r\n B = two words # note\r\nC=\"x\\\"y\\n$HOME\" # c\r\nD='a\r\nb\\n'\r\nE=p#q$r\rF=";
        let expected = [
            ("A", "1"),
            ("B", "two words"),
            ("C", "x\"y\n$HOME"),
            ("D", "a\nb\\n"),
            ("E", "p#q$r"),
            ("F", ""),
        ];
        assert_eq!(
            parse(text).unwrap(),
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }

    #[test]
    fn errors_name_the_line_and_keep_its_text_out() {
        let error = |text| format!("{:#}", parse(text).unwrap_err());
        assert_eq!(error("A=1\nhunter2"), "line 2: expected NAME=VALUE");
        assert_eq!(error("A='hunter2\nB=1"), "line 1: the quote is never closed");
    }
}
