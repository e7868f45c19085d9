//! One check of a host folder. It goes where the host's git would, and has each file that decides
//! what git runs [settled](super::settle) before it trusts where that file leads.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    ffi::OsStr,
    fs::Metadata,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    config::{self, Setting},
    folder::{Author, Check, Folder, MAX_REPOSITORIES, Moment, changed_at, now},
    index,
    settle::{LEADS_OUT, Role, pointer_target},
    tree::{Content, is_held},
};
use crate::files::place::{Stamp, identity};

/// A larger index is read only once the sandbox has changed it.
const SMALL_INDEX: u64 = 512 << 10;
const MAX_INDEX: usize = 128 << 20;
/// Levels of `hooks/`, of `modules/` and of includes. Git's own limit on includes is the same.
const MAX_DEPTH: usize = 10;
const HOOK_NAMES: &str = "applypatch-msg commit-msg fsmonitor-watchman p4-changelist \
    p4-post-changelist p4-pre-submit p4-prepare-changelist post-applypatch post-checkout \
    post-commit post-index-change post-merge post-receive post-rewrite post-update pre-applypatch \
    pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg \
    proc-receive push-to-checkout reference-transaction sendemail-validate update";

pub struct Inspection<'a> {
    pub folder: &'a mut Folder,
    pub check: Check,
    pub notices: Vec<String>,
    /// In the repository at hand, what last changed before this is the user's.
    pub trusted_before: Moment,
    /// The folder that git keeps the repository at hand in.
    pub git_folder: PathBuf,
    /// Whether that took the place of another, whose hooks and settings it need not have.
    pub replaced: bool,
    /// `None` once it cannot be relied on.
    pub evidence: Option<HashMap<PathBuf, Option<Stamp>>>,
    began: Moment,
    roots: VecDeque<PathBuf>,
    /// The git folders seen, with their settings.
    visited: HashMap<PathBuf, Vec<Setting>>,
}

impl<'a> Inspection<'a> {
    pub fn new(folder: &'a mut Folder, check: Check) -> Self {
        Self {
            roots: folder.roots.iter().cloned().collect(),
            folder,
            check,
            notices: Vec::new(),
            trusted_before: Moment::MIN,
            git_folder: PathBuf::new(),
            replaced: false,
            evidence: Some(HashMap::new()),
            began: now(),
            visited: HashMap::new(),
        }
    }

    pub fn run(mut self, found: Vec<PathBuf>) -> Vec<String> {
        self.roots.extend(found);
        let (mut seen, mut kept) = (HashSet::new(), BTreeSet::from([PathBuf::new()]));
        while let Some(root) = self.roots.pop_front().filter(|_| kept.len() < MAX_REPOSITORIES) {
            self.trusted_before = match (self.folder.roots.contains(&root), self.check.author) {
                (false, _) => self.check.trusted_before,
                (true, Author::User) => Moment::MAX,
                (true, _) => Moment::MIN,
            };
            if seen.insert(root.clone()) && self.root(&root) {
                kept.insert(root);
            }
        }
        self.folder.leading_inside.retain(|root| kept.contains(root));
        self.folder.roots = kept;
        self.folder.evidence = self.evidence;
        // A repository that has gone is remembered, as it may come back, until there are too many.
        if self.folder.git_folders.len() > 2 * MAX_REPOSITORIES {
            let Folder { git_folders, accepted, indexes, .. } = self.folder;
            for (gone, _) in git_folders.extract_if(|path, _| !self.visited.contains_key(path)) {
                accepted.retain(|path, _| !path.starts_with(&gone));
                indexes.remove(&gone);
            }
        }
        self.notices
    }

    /// Looks at a path, and notes it as one to look at again.
    pub fn observe(&mut self, path: &Path) -> Option<Metadata> {
        let metadata = self.folder.tree.metadata(path);
        // A second change within the clock's tick could leave the same stamp.
        if metadata.as_ref().is_some_and(|metadata| changed_at(metadata) >= self.began) {
            self.evidence = None;
        }
        if let Some(evidence) = &mut self.evidence {
            evidence.entry(path.to_owned()).or_insert(metadata.as_ref().map(Stamp::of));
        }
        metadata
    }

    /// Where `target` leads from the folder `from`, if that is in the host folder.
    pub fn resolve(&mut self, from: &Path, target: &Path) -> Option<PathBuf> {
        let path = self.folder.tree.resolve(from, target)?;
        self.observe(&path);
        Some(path)
    }

    /// Settles `path`, and what it is a link to. Returns where the content is, and what.
    fn settle_through(&mut self, path: &Path, role: Role) -> Option<(PathBuf, Content)> {
        match self.settle(path, role) {
            Content::Link(target) => {
                let path = self.resolve(path.parent()?, &target)?;
                let content = self.settle(&path, role);
                Some((path, content))
            }
            content => Some((path.to_owned(), content)),
        }
    }

    /// Returns whether git would find a repository in `root`.
    fn root(&mut self, root: &Path) -> bool {
        let dot_git = root.join(".git");
        self.replaced = false;
        let (git_folder, exists) = match self.settle(&dot_git, Role::DotGit) {
            Content::Folder => (Some(dot_git), true),
            Content::Absent => (None, false),
            pointer => (self.follow(root, &pointer), true),
        };
        if let Some(git_folder) = git_folder {
            self.repository(&git_folder, root, 0);
        }
        // Git falls back on a folder that is a repository itself.
        let mut holds = |name: &str| self.observe(&root.join(name)).is_some();
        let is_bare = holds("HEAD") && (holds("objects") && holds("refs") || holds("commondir"));
        if is_bare {
            self.repository(root, root, 0);
        }
        exists || is_bare
    }

    /// Where a `.git` that is no folder leads. A link on the way can change that without changing it.
    fn follow(&mut self, root: &Path, pointer: &Content) -> Option<PathBuf> {
        let target = self.resolve(root, pointer_target(pointer)?);
        if target.is_some() {
            self.folder.leading_inside.insert(root.to_owned());
        } else if self.folder.leading_inside.remove(root) && self.check.author != Author::User {
            self.undo(&root.join(".git"), Content::Absent, LEADS_OUT);
        }
        target
    }

    fn repository(&mut self, git_folder: &Path, work_tree: &Path, depth: usize) {
        let settings = self.git_folder(git_folder, depth);
        self.git_folder = git_folder.to_owned();
        let values = |section: &'static str, name: &'static str| {
            let matching = settings.iter().filter(move |s| s.section == section && s.name == name);
            matching.filter_map(|setting| setting.value.as_deref()).map(OsStr::from_bytes)
        };

        for value in values("core", "hookspath") {
            let Some(hooks) = self.resolve(work_tree, value.as_ref()) else { continue };
            // Husky's hooks, in `.husky/_`, each run the file of the same name one level up.
            let husky = hooks.parent().filter(|_| hooks.ends_with("_"));
            for hooks in husky.into_iter().chain([hooks.as_path()]) {
                for name in HOOK_NAMES.split_ascii_whitespace() {
                    self.settle_through(&hooks.join(name), Role::Hook);
                }
            }
        }

        let long_hashes = values("extensions", "objectformat").any(|format| format == "sha256");
        let index = git_folder.join("index");
        if let Some(metadata) = self.observe(&index)
            && (metadata.len() <= SMALL_INDEX || changed_at(&metadata) >= self.check.trusted_before)
            && self.folder.indexes.insert(git_folder.to_owned(), Stamp::of(&metadata))
                != Some(Stamp::of(&metadata))
        {
            let bytes = self.folder.tree.bytes(&index, MAX_INDEX).unwrap_or_default();
            let links = index::gitlinks(&bytes, if long_hashes { 32 } else { 20 });
            let tree = &self.folder.tree;
            self.roots
                .extend(links.take(MAX_REPOSITORIES).filter_map(|l| tree.resolve(work_tree, &l)));
        }
    }

    /// Returns the settings that are in force in it.
    fn git_folder(&mut self, path: &Path, depth: usize) -> Vec<Setting> {
        if let Some(settings) = self.visited.get(path) {
            return settings.clone();
        }
        let metadata = self.observe(path).filter(Metadata::is_dir);
        let Some(metadata) = metadata.filter(|_| self.visited.len() < MAX_REPOSITORIES) else {
            return Vec::new();
        };
        self.visited.insert(path.to_owned(), Vec::new());
        self.git_folder = path.to_owned();
        self.replaced = self.recognise(path, &metadata);
        if self.replaced && self.check.author != Author::User && path == Path::new(".git") {
            self.notice(format!("the sandbox replaced {} with another folder.", self.show(path)));
        }

        let mut settings = Vec::new();
        for name in ["config", "config.worktree"] {
            self.configuration(&path.join(name), 0, &mut settings);
        }
        if let Some((hooks, Content::Folder | Content::Absent)) =
            self.settle_through(&path.join("hooks"), Role::Folder)
        {
            self.hooks(&hooks, 0);
        }
        let common = self.settle(&path.join("commondir"), Role::CommonDir);

        let named = settings.iter().filter(|setting| setting.key() == "core.worktree");
        let named = named.filter_map(|setting| setting.value.as_deref()).map(OsStr::from_bytes);
        self.roots.extend(named.filter_map(|to| self.folder.tree.resolve(path, to.as_ref())));
        if let Content::File { bytes, .. } = common
            && let Some(common) =
                self.resolve(path, OsStr::from_bytes(bytes.trim_ascii_end()).as_ref())
        {
            settings.extend(self.git_folder(&common, depth + 1));
        }
        self.visited.insert(path.to_owned(), settings.clone());
        for name in ["modules", "worktrees"] {
            self.git_folders_under(&path.join(name), depth + 1);
        }
        self.replaced = false;
        settings
    }

    /// Returns whether another folder was at `path` before. One that moved keeps what was accepted.
    fn recognise(&mut self, path: &Path, metadata: &Metadata) -> bool {
        let birth = (identity(metadata), metadata.created().ok());
        let Folder { git_folders, accepted, .. } = &mut *self.folder;
        if git_folders.get(path) == Some(&birth) {
            return false;
        }
        let former = git_folders.extract_if(|_, known| *known == birth).next();
        let replaced = git_folders.insert(path.to_owned(), birth).is_some();
        let Some((former, _)) = former else { return replaced };
        let moved: Vec<_> = accepted.extract_if(.., |old, _| old.starts_with(&former)).collect();
        accepted.retain(|old, _| !old.starts_with(path));
        for (old, content) in moved {
            accepted.insert(path.join(old.strip_prefix(&former).unwrap_or(&old)), content);
        }
        false
    }

    /// A submodule's name can have slashes, so its git folder can be at any depth.
    fn git_folders_under(&mut self, path: &Path, depth: usize) {
        let Some((path, Content::Folder)) = self.settle_through(path, Role::Folder) else { return };
        let holds = |name| self.folder.tree.metadata(&path.join(name)).is_some();
        if holds("HEAD") && (holds("objects") || holds("commondir")) {
            self.git_folder(&path, depth);
            let back = self.folder.tree.bytes(&path.join("gitdir"), 4096).unwrap_or_default();
            let work_tree = Path::new(OsStr::from_bytes(back.trim_ascii_end())).parent();
            self.roots.extend(work_tree.and_then(|to| self.folder.tree.resolve(&path, to)));
        } else if depth < MAX_DEPTH {
            for (name, kind) in self.folder.tree.entries(&path) {
                if !kind.is_file() && !is_held(&name) {
                    self.git_folders_under(&path.join(name), depth + 1);
                }
            }
        }
    }

    fn configuration(&mut self, path: &Path, depth: usize, all: &mut Vec<Setting>) {
        let Some((_, Content::File { bytes, .. })) = self.settle_through(path, Role::Config) else {
            return;
        };
        for setting in config::parse(&bytes).unwrap_or_default() {
            if setting.section.starts_with("include")
                && depth < MAX_DEPTH
                && let (Some(from), Some(value)) = (path.parent(), &setting.value)
                && let Some(included) = self.resolve(from, OsStr::from_bytes(value).as_ref())
            {
                self.configuration(&included, depth + 1, all);
            }
            all.push(setting);
        }
    }

    /// Every file counts, since hooks run their neighbours.
    fn hooks(&mut self, folder: &Path, depth: usize) {
        let present = self.folder.tree.entries(folder).into_iter().map(|(name, _)| name);
        let present =
            present.filter(|name| !is_held(name) && !name.as_bytes().ends_with(b".sample"));
        let mut paths: BTreeSet<_> = present.map(|name| folder.join(name)).collect();
        let accepted = self.folder.accepted.range(folder.to_owned()..).map(|(path, _)| path);
        let accepted = accepted.take_while(|path| path.starts_with(folder));
        paths.extend(accepted.filter(|path| path.parent() == Some(folder)).cloned());
        for path in paths {
            if let Some((below, Content::Folder)) = self.settle_through(&path, Role::Hook)
                && below == path
                && depth < MAX_DEPTH
            {
                self.hooks(&path, depth + 1);
            }
        }
    }
}
