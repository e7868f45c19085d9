//! The editor that models use, and plain replacement.

use std::{fmt::Write, fs, ops::RangeInclusive, path::Path};

use belljar_protocol::{
    Error, Reply,
    file::{
        EditCommand, FileEdit, FileEdited, FileErrorType, FileReplace, FileReplaced, ReplaceMode,
    },
};
use rustix::{fs::OFlags, io::Errno};

use super::{
    content::{MAX_TEXT, too_large},
    draft::{Draft, Turn},
    failure::{Failure, Result},
    place::{self, Parents, Place, Stamp, existing},
    text::{self, Replacement},
    undo::{self, Key},
    walk::Walk,
};

/// The most output of one command, in bytes.
const MAX_VIEW: usize = 50_000;
/// Lines shown on each side of a change.
const CONTEXT: usize = 4;
const FOLDER_LEVELS: usize = 2;
/// How often an edit starts again because a process changed the file meanwhile.
const ATTEMPTS: usize = 5;

pub fn replace(call: FileReplace) -> Result<Reply<FileReplaced>> {
    let old = searchable(Some(&call.old_str))?;
    let mut replaced_count = 0;
    change(&call.file, |_, before| {
        let replacement = Replacement::new(before, old, &call.new_str);
        replaced_count = replacement.count();
        replacement.apply(ReplaceMode::All, MAX_TEXT).map(Some).ok_or_else(too_large)
    })?
    .remember();
    let hint = (replaced_count == 0).then(|| "`old_str` does not occur in the file.".into());
    Ok(Reply::ok(FileReplaced { file: call.file, replaced_count }).with_hint(hint))
}

pub fn edit(call: FileEdit) -> Result<Reply<FileEdited>> {
    let path = &call.path;
    let (output, before, after) = match call.command {
        EditCommand::View => (view(path, &call.view_range)?, None, None),
        EditCommand::Create => {
            let text = required("file_text", call.file_text.as_ref())?.as_bytes();
            create(path, text)?;
            (format!("Created {path}.\n"), None, Some(text.to_vec()))
        }
        EditCommand::StrReplace => str_replace(&call)?.remember().told("Edited", path),
        EditCommand::Insert => insert(&call)?.remember().told("Edited", path),
        EditCommand::UndoEdit => {
            let undone = change(path, |file, current| Ok(undo::previous(file, current)?))?;
            undo::forget_last(&undone.file);
            undone.told("Undid the last edit of", path)
        }
    };
    let lossy = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ok(Reply::ok(FileEdited {
        output,
        prev_exist: call.command != EditCommand::Create,
        path: call.path,
        old_content: before.map(lossy),
        new_content: after.map(lossy),
        metadata: None,
    }))
}

fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(field, "this command needs it").into())
}

fn searchable(old: Option<&String>) -> Result<&str> {
    match required("old_str", old)?.as_str() {
        "" => Err(Error::invalid("old_str", "it cannot be empty").into()),
        old => Ok(old),
    }
}

fn refusal(field: &str, message: String) -> Failure {
    Error { field: Some(field.into()), ..Error::refused(message) }.into()
}

fn create(path: &Path, text: &[u8]) -> Result<()> {
    let place = Place::behind(path, Parents::Make)?;
    let turn = Turn::take();
    if existing(place.locate())?.is_some() {
        let cause = "It exists already. Change it with `str_replace`, or write it anew";
        return Err(Failure::explained(Errno::EXIST, cause));
    }
    let file = Key::of(&place)?;
    Draft::holding(place, text)?.publish(&turn)?;
    undo::remember(file, None, text);
    Ok(())
}

fn str_replace(call: &FileEdit) -> Result<Change> {
    let old = searchable(call.old_str.as_ref())?;
    change(&call.path, |_, before| {
        let new = call.new_str.as_deref().unwrap_or_default();
        let replacement = Replacement::new(textual(before)?, old, new);
        let problem = match (replacement.count(), call.replace_mode) {
            (0, _) => format!("not found in {}. It must match exactly, spaces too", call.path),
            (count @ 2.., None) => {
                let lines: Vec<_> = replacement.line_numbers().take(20).collect();
                format!(
                    "multiple occurrences in {} ({count}, on lines {lines:?}). Add text around it \
                     to single one out, or set replace_mode",
                    call.path
                )
            }
            (_, mode) => {
                let after = replacement.apply(mode.unwrap_or(ReplaceMode::First), MAX_TEXT);
                return after.map(Some).ok_or_else(too_large);
            }
        };
        Err(refusal("old_str", problem))
    })
}

fn insert(call: &FileEdit) -> Result<Change> {
    let line = required("insert_line", call.insert_line)?;
    let new = required("new_str", call.new_str.as_ref())?;
    change(&call.path, |_, before| match text::lines(textual(before)?).count() {
        count if line > count => {
            Err(refusal("insert_line", format!("expected 0 to {count}, got {line}")))
        }
        _ if before.len() + new.len() > MAX_TEXT => Err(too_large()),
        _ => Ok(Some(text::insert(before, line, new))),
    })
}

/// A change that has been made. It holds the turn, so that the history is in the changes' order.
struct Change {
    file: Key,
    before: Vec<u8>,
    after: Option<Vec<u8>>,
    _turn: Turn,
}

/// Gives a file what `make` makes of its content; `None` deletes it.
fn change(
    path: &Path,
    mut make: impl FnMut(&Key, &[u8]) -> Result<Option<Vec<u8>>>,
) -> Result<Change> {
    let turn = Turn::take();
    for _ in 0..ATTEMPTS {
        let place = Place::behind(path, Parents::Require)?;
        let file = Key::of(&place)?;
        let (before, stamp) = load(&place.locate()?)?;
        let after = make(&file, &before)?;
        match &after {
            Some(after) if *after == before => {}
            Some(after) => {
                let draft = Draft::holding(place, after)?;
                if Stamp::of(&draft.place().metadata()?) != stamp {
                    continue;
                }
                draft.publish(&turn)?;
            }
            None => fs::remove_file(place.path())?,
        }
        return Ok(Change { file, before, after, _turn: turn });
    }
    Err(Failure::explained(Errno::AGAIN, "Another process keeps changing the file"))
}

impl Change {
    fn remember(self) -> Self {
        if let Some(after) = self.after.as_ref().filter(|after| **after != self.before) {
            undo::remember(self.file.clone(), Some(&self.before), after);
        }
        self
    }

    /// What to show, and the content before and after.
    fn told(self, action: &str, path: &Path) -> (String, Option<Vec<u8>>, Option<Vec<u8>>) {
        let path = path.display();
        let output = match &self.after {
            None => format!("Undid the creation of {path}.\n"),
            Some(after) if *after == self.before => format!("{path} is as it was.\n"),
            Some(after) => {
                let (_, changed) = text::difference(&self.before, after);
                let first = text::breaks(&after[..changed.start]) + 1;
                let last = first + text::breaks(&after[changed]);
                let shown = first.saturating_sub(CONTEXT).max(1)..=last + CONTEXT;
                format!("{action} {path}. Around the change it reads:\n{}", numbered(after, shown))
            }
        };
        (output, Some(self.before), self.after)
    }
}

fn load(located: &fs::File) -> Result<(Vec<u8>, Stamp)> {
    let (file, metadata) = place::reopen(located, OFlags::RDONLY)?;
    match place::read_all(&file, &metadata, MAX_TEXT).map_err(Failure::from) {
        Err(failure) if failure.is(Errno::FBIG) => Err(too_large()),
        bytes => Ok((bytes?, Stamp::of(&metadata))),
    }
}

fn textual(bytes: &[u8]) -> Result<&[u8]> {
    if text::is_binary(bytes) || bytes.starts_with(b"%PDF-") {
        let cause = "The editor is for text, and this is a binary or UTF-16 file. Download it, or \
                     convert it with a command";
        return Err(Failure::new(FileErrorType::DecodeError, cause));
    }
    Ok(bytes)
}

fn view(path: &Path, range: &[i64]) -> Result<String> {
    let located = place::locate(path)?;
    if located.metadata()?.is_dir() {
        return view_folder(path);
    }
    let (bytes, _) = load(&located)?;
    view_lines(path, textual(&bytes)?, range)
}

pub fn view_lines(path: &Path, bytes: &[u8], range: &[i64]) -> Result<String> {
    let count = text::lines(bytes).count();
    let number = |number: i64| usize::try_from(number).ok();
    let lines = match *range {
        [] => Some((1, count.max(1))),
        [first, -1] => number(first).map(|first| (first, count.max(1))),
        [first, last] => number(first).zip(number(last)),
        _ => return Err(Error::invalid("view_range", "expected a first and a last line").into()),
    };
    match lines.filter(|(first, last)| (1..=count.max(1)).contains(first) && first <= last) {
        None => Err(refusal("view_range", format!("{range:?} is not within lines 1 to {count}"))),
        Some(_) if count == 0 => Ok(format!("{} is empty.\n", path.display())),
        Some((first, last)) => Ok(numbered(bytes, first..=last)),
    }
}

/// As `cat -n` prints them.
fn numbered(bytes: &[u8], range: RangeInclusive<usize>) -> String {
    let mut output = String::new();
    for (number, line) in (1..=*range.end()).zip(text::lines(bytes)).skip(range.start() - 1) {
        if output.len() > MAX_VIEW {
            let count = text::lines(bytes).count();
            return output + &format!("[Cut. Use view_range [{number}, {count}] for the rest.]\n");
        }
        let _ = writeln!(output, "{number:6}\t{}", text::shown(line));
    }
    output
}

fn view_folder(path: &Path) -> Result<String> {
    let mut output =
        format!("{}, {FOLDER_LEVELS} levels deep, without hidden names:\n", path.display());
    let mut walk = Walk::new(path, FOLDER_LEVELS)?;
    while let Some(entry) = walk.next() {
        if entry.is_hidden() {
            walk.prune();
        } else if output.len() > MAX_VIEW {
            return Ok(output + "[Cut. View a folder further down for the rest.]\n");
        } else {
            let slash = if entry.is_folder() { "/" } else { "" };
            let _ = writeln!(output, "{}{slash}", entry.path.display());
        }
    }
    Ok(output)
}
