//! Decides about one changed file: it is accepted, or held back and the accepted one put in its place.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use super::{
    config::{self, Setting},
    folder::{Author, changed_at},
    harmless::{goes_with_its_section, is_harmless},
    inspection::Inspection,
    tree::Content,
};

/// What git takes a file for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// The git folder, or a file or link that says where that is.
    DotGit,
    /// Says where a linked work tree's hooks and configuration are.
    CommonDir,
    Config,
    Hook,
    /// Holds hooks, or further git folders.
    Folder,
}

pub const LEADS_OUT: &str = "a repository outside the folder, named by";

enum Verdict {
    Accept,
    /// Harmless for now, and judged again at the next check.
    Tolerate,
    /// With the content to put there, and what was wrong.
    Undo(Content, String),
}

/// Where a `.git` that is no folder leads.
pub fn pointer_target(content: &Content) -> Option<&Path> {
    match content {
        Content::Link(target) => Some(target),
        Content::File { bytes, .. } if !bytes.contains(&0) => {
            let target = bytes.strip_prefix(b"gitdir: ")?;
            let end = target.iter().rposition(|byte| !b"\r\n".contains(byte))?;
            Some(OsStr::from_bytes(&target[..=end]).as_ref())
        }
        _ => None,
    }
}

impl Inspection<'_> {
    /// Returns what is at `path` afterwards.
    pub fn settle(&mut self, path: &Path, role: Role) -> Content {
        let metadata = self.observe(path);
        let now = self.folder.tree.content(path, metadata.as_ref());
        let before = self.folder.accepted.get(path).cloned();
        let before = before.as_deref().unwrap_or(&Content::Absent);
        if now == *before {
            return now;
        }
        let is_users = match &metadata {
            Some(metadata) => changed_at(metadata) < self.trusted_before,
            None => self.check.author == Author::User,
        };
        match if is_users { Verdict::Accept } else { self.judge(path, role, before, &now) } {
            Verdict::Accept => self.accept(path, now),
            Verdict::Tolerate => {
                self.evidence = None;
                now
            }
            Verdict::Undo(wanted, what) => self.undo(path, wanted, &what),
        }
    }

    fn accept(&mut self, path: &Path, content: Content) -> Content {
        match content {
            Content::Absent => self.folder.accepted.remove(path),
            _ => self.folder.accepted.insert(path.to_owned(), Arc::new(content.clone())),
        };
        content
    }

    fn judge(&mut self, path: &Path, role: Role, before: &Content, now: &Content) -> Verdict {
        let parent = path.parent().unwrap_or(path);
        let undo = |what: &str| Verdict::Undo(before.clone(), what.to_owned());
        match (role, now) {
            (_, Content::Absent) if self.check.author == Author::RunningSandbox => {
                Verdict::Tolerate
            }
            (Role::Hook | Role::Config | Role::Folder, Content::Absent)
                if !self.replaced
                    && *before != Content::Folder
                    && self.is_in_living_git_folder(path) =>
            {
                undo("the deletion of")
            }
            (Role::DotGit, Content::Absent) if parent.as_os_str().is_empty() => {
                self.notice(format!("the sandbox moved or deleted {}.", self.show(path)));
                Verdict::Accept
            }
            (_, Content::Absent) | (Role::DotGit, Content::Folder) => Verdict::Accept,
            (Role::Hook | Role::Folder, Content::Folder) if *before == Content::Absent => {
                Verdict::Accept
            }

            // Git writes these in place, so they are empty for a moment. Then they lead nowhere.
            (Role::DotGit | Role::CommonDir, Content::File { bytes, .. }) if bytes.is_empty() => {
                Verdict::Tolerate
            }
            // What it leads to is checked like any other git folder.
            (Role::DotGit, _) => {
                match pointer_target(now).and_then(|to| self.resolve(parent, to)) {
                    Some(_) => Verdict::Accept,
                    None => undo(LEADS_OUT),
                }
            }
            (Role::CommonDir, Content::File { bytes, .. })
                if bytes == b"../..\n"
                    && parent.parent().is_some_and(|up| up.ends_with("worktrees")) =>
            {
                Verdict::Accept
            }
            (Role::Config, Content::File { bytes, mode }) => self
                .judge_settings(before, bytes, *mode)
                .unwrap_or_else(|| undo("unreadable settings in")),
            (Role::Hook, _) => undo("the hook"),
            _ => undo("a change to"),
        }
    }

    /// Hooks in the work tree come and go with `git checkout` and `git clean`, and those of a
    /// repository that is being deleted go with it.
    fn is_in_living_git_folder(&self, path: &Path) -> bool {
        path.starts_with(&self.git_folder)
            && self.folder.tree.metadata(&self.git_folder.join("HEAD")).is_some()
    }

    fn judge_settings(&self, before: &Content, text: &[u8], mode: u32) -> Option<Verdict> {
        let guarded = |settings: Vec<Setting>| -> Vec<_> {
            settings.into_iter().filter(|setting| !self.may_change(setting)).collect()
        };
        let mut added = guarded(config::parse(text)?);
        let mut missing = match before {
            Content::File { bytes, .. } => guarded(config::parse(bytes).unwrap_or_default()),
            Content::Link(_) | Content::Other(_) => return None,
            Content::Absent | Content::Folder => Vec::new(),
        };
        missing.retain(|setting| {
            let kept = added.iter().position(|other| other == setting);
            kept.map(|index| added.remove(index)).is_none()
        });
        missing.retain(|setting| {
            let overridden = added.iter().any(|other| other.key() == setting.key());
            overridden || !(self.replaced || goes_with_its_section(setting))
        });
        if added.is_empty() && missing.is_empty() {
            return Some(Verdict::Accept);
        }

        let mut keys: Vec<_> = added.iter().chain(&missing).map(Setting::key).collect();
        keys.sort_unstable();
        keys.dedup();
        let cleaned = Content::File { bytes: config::edit(text, &added, &missing), mode };
        Some(Verdict::Undo(cleaned, format!("a change to {} in", keys.join(", "))))
    }

    fn may_change(&self, setting: &Setting) -> bool {
        if setting.key() != "core.worktree" {
            return is_harmless(setting);
        }
        // Submodules need it. Elsewhere, the host's `git checkout` would write hooks or home files.
        let target = OsStr::from_bytes(setting.value.as_deref().unwrap_or_default());
        self.folder.tree.resolve(&self.git_folder, target.as_ref()).is_some_and(|work_tree| {
            !work_tree.starts_with(&self.git_folder) && !work_tree.iter().any(|name| name == ".git")
        })
    }

    pub fn undo(&mut self, path: &Path, wanted: Content, what: &str) -> Content {
        self.evidence = None;
        let shown = self.show(path);
        let outcome = match self.folder.tree.replace(path, &wanted) {
            Ok(None) => String::new(),
            Ok(Some(held)) => format!(
                " The sandbox's version is beside it as {}; to accept it, review it and rename it \
                 on the host.",
                held.display()
            ),
            Err(error) => {
                self.notice(format!(
                    "could not undo {what} {shown}: {error}. Look at it before you run git there."
                ));
                return Content::Absent;
            }
        };
        let (wanted, loss) = match wanted {
            Content::Other(_) => (Content::Absent, " The original was too large to put back."),
            Content::Folder => (Content::Absent, ""),
            wanted => (wanted, ""),
        };
        self.notice(format!(
            "held back {what} {shown}, as it could change what git runs on the host.{outcome}{loss}"
        ));
        self.accept(path, wanted)
    }

    pub fn show(&self, path: &Path) -> String {
        self.folder.tree.path.join(path).display().to_string()
    }

    /// Names come from the workload, and are printed on the person's terminal.
    pub fn notice(&mut self, text: String) {
        let printable = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
        self.notices.push(text.chars().map(printable).take(1000).collect());
    }
}
