//! Finds and reads `SKILL.md` files.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use belljar_protocol::{Error, Result, skills::Skill};
use serde_json::{Map, Value};

use crate::regular_file;

const NAMES: [&str; 4] = ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"];
const MAX_SIZE: u64 = 1 << 20;
const MAX_NAME: usize = 128;
const MAX_DEPTH: usize = 4;
const MAX_FOLDERS: usize = 10_000;
const SKIPPED: [&str; 4] = [".git", ".venv", "__MACOSX", "node_modules"];
/// Begins the name of a folder that a zip file is being unpacked in.
pub const UNPACKING: &str = ".belljar-unpacking-";

pub struct Manifest {
    pub skill: Skill,
    /// What follows the front matter.
    pub content: String,
}

fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
}

/// The skills' folders at or below `root`, nearest first. What lies within a skill belongs to it.
pub fn find(root: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut level, mut seen) = (Vec::new(), vec![root.to_owned()], 1);
    for depth in 0..=MAX_DEPTH {
        for folder in std::mem::take(&mut level) {
            if file_in(&folder).is_some() {
                found.push(folder);
            } else if depth < MAX_DEPTH {
                let inner = subfolders(&folder);
                seen += inner.len();
                level.extend(inner);
            }
            if seen > MAX_FOLDERS {
                let root = root.display();
                return Err(Error::refused(format_args!("{root} has over {MAX_FOLDERS} folders")));
            }
        }
    }
    Ok(found)
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| {
        let is_wanted = |name: &str| !SKIPPED.contains(&name) && !name.starts_with(UNPACKING);
        entry.file_name().to_str().is_some_and(is_wanted) && entry.path().is_dir()
    });
    let mut folders = Vec::from_iter(entries.map(|entry| entry.path()));
    folders.sort();
    folders
}

/// The skill is called `name`, or else what its file says, or else what its folder is. An error is
/// the cause alone.
pub fn read(folder: &Path, name: Option<&str>) -> Result<Manifest, String> {
    let path = file_in(folder).ok_or("it is gone")?;
    // The policy does not judge this read, so a project's link must not make it one of `.env`.
    let path = path.canonicalize().map_err(|error| error.to_string())?;
    if !NAMES.iter().any(|name| path.ends_with(name)) {
        return Err("it is a link to a file of another name".into());
    }
    let mut bytes = Vec::new();
    let size = regular_file::open(&path)
        .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if size as u64 > MAX_SIZE {
        return Err(format!("it is over {} MiB", MAX_SIZE >> 20));
    }
    let (text, _, lossy) = encoding_rs::UTF_8.decode(&bytes);
    if lossy || text.contains('\0') {
        return Err("it is not text in UTF-8".into());
    }
    let (metadata, content) = parse(&text)?;
    let own = match metadata.get("name") {
        Some(Value::String(name)) if !name.trim().is_empty() => Some(name.trim().to_owned()),
        Some(Value::Number(number)) => Some(number.to_string()),
        _ => folder
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|name| !name.starts_with('.'))
            .map(str::to_owned),
    };
    let name = name.map(str::to_owned).or(own).ok_or("its front matter has no `name`")?;
    check_name(&name).map_err(|cause| format!("name: {cause}"))?;
    Ok(Manifest { skill: Skill { name, path: folder.to_string_lossy().into(), metadata }, content })
}

/// A name is a part of a URL, an item in a list, and the folder of an unpacked skill.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_odd = |c: char| c.is_control() || "/\\,?#%".contains(c);
    if name.is_empty() || name.len() > MAX_NAME || name.starts_with('.') || name.contains(is_odd) {
        return Err(format!(
            "expected 1 to {MAX_NAME} bytes that do not begin with a dot, without / \\ , ? # or %"
        ));
    }
    Ok(())
}

fn parse(text: &str) -> Result<(Map<String, Value>, String), String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let is_fence = |line: &&str| line.trim_end() == "---";
    let first = lines.iter().position(|line| !line.trim().is_empty());
    let Some(open) = first.filter(|first| is_fence(&lines[*first])) else {
        return Ok((Map::new(), text));
    };
    let close = lines[open + 1..].iter().position(is_fence).map(|count| open + 1 + count);
    let close = close.ok_or("its front matter does not end with a line `---`")?;
    // The blank lines make an error's line number that of the file.
    let yaml = "\n".repeat(open + 1) + &lines[open + 1..close].concat();
    // Text that was copied from a web page has no-break spaces, which YAML takes for letters.
    let yaml = yaml.replace('\u{a0}', " ");
    let metadata =
        read_yaml(&yaml).or_else(|error| read_yaml(&quoted(&yaml)).map_err(|_| error))?;
    Ok((metadata, lines[close + 1..].concat().trim_start_matches('\n').into()))
}

fn read_yaml(yaml: &str) -> Result<Map<String, Value>, String> {
    let options = serde_saphyr::options! { strict_booleans: true };
    match serde_saphyr::from_str_with_options(yaml, options) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(_) => Err("its front matter must have lines such as `name: pdf`".into()),
        Err(error) => {
            let formatter = &serde_saphyr::UserMessageFormatter;
            let cause = error.without_snippet().render_with_formatter(formatter);
            Err(format!("its front matter is not YAML: {cause}"))
        }
    }
}

/// Quotes the values that YAML refuses and other agents accept, as in `description: Use for: PDF`.
fn quoted(yaml: &str) -> String {
    let mend = |line: &str| match line.split_once(": ") {
        Some((key, value))
            if !key.starts_with([' ', '\t', '#', '-']) && read_yaml(line).is_err() =>
        {
            format!("{key}: {}\n", Value::from(value.trim()))
        }
        _ => format!("{line}\n"),
    };
    yaml.lines().map(mend).collect()
}

#[test]
fn fuzz_line_ends_change_nothing() {
    let seeds =
        ["---\nname: pdf\ndescription: Use for: é\ntags: [a, {b: 1}]\nmore: |\n  x\n---\n\nText\n"];
    belljar_fuzz::text(&seeds, |text| {
        let clean = text.replace('\r', "");
        assert_eq!(parse(&clean.replace('\n', "\r\n")), parse(&clean));
    });
}
