//! What is known of one host folder: where its repositories are, and what the user had in them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use rustix::{
    fs::FileType,
    time::{ClockId, clock_gettime},
};

use super::{
    inspection::Inspection,
    tree::{Content, Tree, is_held},
};
use crate::files::place::{Identity, Stamp};

pub const MAX_REPOSITORIES: usize = 1000;
/// The search for repositories reads this many folders, nearest the top first.
const MAX_SEARCHED: usize = 200;
const MAX_SEARCHED_ENTRIES: usize = 10_000;
/// Large, and no place where people run git.
const NOT_SEARCHED: [&str; 6] = [".git", ".venv", "__pycache__", "node_modules", "target", "venv"];

/// On the clock that stamps files, in nanoseconds.
pub type Moment = i128;

pub fn now() -> Moment {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    Moment::from(time.tv_sec) * 1_000_000_000 + Moment::from(time.tv_nsec)
}

pub fn changed_at(metadata: &std::fs::Metadata) -> Moment {
    Moment::from(metadata.ctime()) * 1_000_000_000 + Moment::from(metadata.ctime_nsec())
}

/// Who made the changes that a check finds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Author {
    /// Nothing has run in the sandbox since the last check.
    User,
    Sandbox,
    /// A command may be half way through deleting a repository, so deletions are judged later.
    RunningSandbox,
}

#[derive(Debug, Clone, Copy)]
pub struct Check {
    pub author: Author,
    /// Search for repositories below the first level too.
    pub deep: bool,
    /// In a repository that is new to the guard, what last changed before this is the user's.
    pub trusted_before: Moment,
}

/// Tells a folder from a later one that got its inode number.
pub type Birth = (Identity, Option<SystemTime>);

#[derive(Clone)]
pub struct Folder {
    pub tree: Arc<Tree>,
    /// Folders in which git would find a repository. The top always counts.
    pub roots: BTreeSet<PathBuf>,
    /// The roots whose `.git` named a git folder in here, when it was last followed.
    pub leading_inside: BTreeSet<PathBuf>,
    pub git_folders: HashMap<PathBuf, Birth>,
    /// What git may run or read. A path that is not here may not exist.
    pub accepted: BTreeMap<PathBuf, Arc<Content>>,
    /// The indexes as they were last read.
    pub indexes: HashMap<PathBuf, Stamp>,
    /// While all of these are as they were, so is everything that the last check looked at.
    pub evidence: Option<HashMap<PathBuf, Option<Stamp>>>,
    /// The top's link count. On most file systems a new folder there changes it, and a file does not.
    links: Option<u64>,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            tree: Arc::new(Tree::open(path)?),
            roots: BTreeSet::from([PathBuf::new()]),
            leading_inside: BTreeSet::new(),
            git_folders: HashMap::new(),
            accepted: BTreeMap::new(),
            indexes: HashMap::new(),
            evidence: None,
            links: None,
        })
    }

    pub fn is_unchanged(&self) -> bool {
        self.links == self.count_links()
            && self.evidence.as_ref().is_some_and(|evidence| {
                (evidence.iter())
                    .all(|(path, stamp)| self.tree.metadata(path).as_ref().map(Stamp::of) == *stamp)
            })
    }

    fn count_links(&self) -> Option<u64> {
        self.tree.metadata(Path::new("")).map(|top| top.nlink())
    }

    /// Returns what the person should be told.
    pub fn check(&mut self, check: Check) -> Vec<String> {
        self.links = self.count_links();
        let found = search(&self.tree, if check.deep { usize::MAX } else { 1 });
        Inspection::new(self, check).run(found)
    }
}

/// Folders that hold a `.git`, or might be a bare repository.
fn search(tree: &Tree, max_depth: usize) -> Vec<PathBuf> {
    let (mut found, mut waiting) = (Vec::new(), VecDeque::from([(PathBuf::new(), 0)]));
    let (mut queued, mut seen) = (1, 0);
    while let Some((folder, depth)) = waiting.pop_front().filter(|_| seen < MAX_SEARCHED_ENTRIES) {
        let mut entries = tree.entries(&folder);
        seen += entries.len();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let holds = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        if holds(".git") || holds("HEAD") {
            found.push(folder.clone());
        }
        if depth == max_depth || (holds("HEAD") && holds("objects")) {
            continue;
        }
        let below = entries.into_iter().filter(|(name, kind)| {
            matches!(kind, FileType::Directory | FileType::Unknown)
                && !is_held(name)
                && !NOT_SEARCHED.iter().any(|skipped| name == skipped)
        });
        for (name, _) in below.take(MAX_SEARCHED - queued) {
            queued += 1;
            waiting.push_back((folder.join(name), depth + 1));
        }
    }
    found
}
