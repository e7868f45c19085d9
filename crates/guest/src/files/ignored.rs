//! Which paths a search leaves out: those that the caller excludes, and those that ripgrep would.

use std::path::Path;

use belljar_protocol::Error;
use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

use super::{place, walk::Entry};

const MAX_IGNORE_FILE: usize = 1 << 20;

/// Globs in the syntax of `.gitignore`: one without a slash matches a name at any depth.
pub struct Globs(Gitignore);

impl Globs {
    pub fn new(field: &str, root: &Path, globs: &[String]) -> Result<Self, Error> {
        let mut builder = GitignoreBuilder::new(root);
        builder.allow_unclosed_class(false);
        for glob in globs {
            let anchored = glob.strip_prefix("./").map(|rest| format!("/{rest}"));
            builder
                .add_line(None, anchored.as_ref().unwrap_or(glob))
                .map_err(|error| Error::invalid(field, error))?;
        }
        builder.build().map(Self).map_err(|error| Error::invalid(field, error))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        self.0.matched(path, is_folder).is_ignore()
    }

    /// Whether `path`, which is under the root, or a folder above it matches.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        self.0.matched_path_or_any_parents(path, is_folder).is_ignore()
    }
}

/// The ignore files of the folders above the entry that a walk has reached.
pub struct IgnoreFiles {
    /// Outermost first.
    levels: Vec<Level>,
    /// The number of levels down to the walk's root.
    base: usize,
}

struct Level {
    rules: Gitignore,
    in_repository: bool,
    is_repository: bool,
}

impl IgnoreFiles {
    pub fn new(root: &Path) -> Self {
        let mut files = Self { levels: Vec::new(), base: root.ancestors().count() };
        let folders: Vec<_> = root.ancestors().collect();
        folders.into_iter().rev().for_each(|folder| files.enter(folder));
        files
    }

    /// Reads the files of a folder that the walk goes into.
    pub fn enter(&mut self, folder: &Path) {
        let is_repository = folder.join(".git").exists();
        let in_repository = is_repository || self.levels.last().is_some_and(|up| up.in_repository);
        let mut builder = GitignoreBuilder::new(folder);
        let names = [
            (".git/info/exclude", is_repository),
            (".gitignore", in_repository),
            (".ignore", true),
        ];
        for (name, _) in names.into_iter().filter(|(_, applies)| *applies) {
            let bytes = place::open_file(&folder.join(name))
                .and_then(|(file, metadata)| place::read_all(&file, &metadata, MAX_IGNORE_FILE))
                .unwrap_or_default();
            for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
                // Git skips a malformed line too.
                let _ = builder.add_line(None, line);
            }
        }
        let rules = builder.build().unwrap_or_else(|_| Gitignore::empty());
        self.levels.push(Level { rules, in_repository, is_repository });
    }

    pub fn hide(&mut self, entry: &Entry) -> bool {
        self.levels.truncate(self.base + entry.depth - 1);
        for level in self.levels.iter().rev() {
            match level.rules.matched(&entry.path, entry.is_folder()) {
                Match::None if level.is_repository => break,
                Match::None => {}
                decided => return decided.is_ignore(),
            }
        }
        entry.is_hidden()
    }
}
