//! A draft's history: how it begins, and what of it the project does not have yet.

mod apply;
mod commits;
mod earlier;
mod merge;

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    os::unix::fs::symlink,
    path::Path,
    sync::Arc,
};

use belljar_protocol::{
    Error, Result,
    checkpoint::{Cause, Changes, Counts},
    draft::GetTimes,
    tracker::{Moment, Settle},
};
use belljar_store::{
    SandboxRecord,
    content::{Change, Objects, Tree},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::commits::Commits;
use super::{
    Checkpoints, PatchStyle, failed,
    journal::{self, Entry, History, Journal, Origin, Record},
    patch,
    plan::Paths,
    report,
};
use crate::{Manager, disk, door::Visit};

const TIMES_AT_ONCE: usize = 5000;

/// Changes that were brought to the project.
#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    /// What the draft and the project had in common before it, and after.
    pub trees: [Tree; 2],
    /// That of the project's step. If the step is undone, the changes are the draft's alone again.
    began: Moment,
}

/// What a draft has that its project lacks. It holds the lock of the draft's history, and its
/// methods block.
pub struct Unapplied {
    history: History,
    /// The draft's base, with what was applied since.
    common: Tree,
    /// `common`, with the draft's files.
    wanted: Tree,
    commits: Commits,
}

/// Starts a history in `folder` at `tree`, which `snapshot` holds.
pub fn begin(folder: &Path, snapshot: &Path, tree: Tree, sandbox: &str) -> io::Result<()> {
    fs::create_dir(folder)?;
    Objects::inherit(folder, snapshot)?;
    let record = Record {
        id: 1,
        time: Timestamp::now(),
        before: tree,
        tree,
        vetted: tree,
        counts: Counts::default(),
        sandbox: sandbox.into(),
        origin: Origin { name: Some("start".into()), ..Origin::new(Cause::Start, "") },
    };
    History::open(folder)?.commit(Some(Entry::Record(record.into())))
}

/// Copies a draft's history, for a fork.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let _held = History::open(from)?;
    fs::create_dir(to)?;
    for path in disk::children(from) {
        let copy = to.join(path.file_name().unwrap_or_default());
        match fs::read_link(&path) {
            Ok(target) => symlink(target, copy)?,
            Err(_) if path.is_file() => drop(fs::copy(&path, copy)?),
            Err(_) => {}
        }
    }
    Ok(())
}

/// The tree of a draft's base.
pub fn base(history: &History) -> Option<Tree> {
    journal::records(history).next().map(|start| start.tree)
}

impl Checkpoints {
    /// The workspace as it is now, and the cache folders that are left out of it.
    pub(crate) async fn present(self: &Arc<Self>, visit: &Visit) -> Result<(Tree, Vec<String>)> {
        self.finish_interrupted(visit).await;
        let caches = self.ask(Settle::default(), None).await?.caches;
        Ok((self.with(|session| Ok(session.base)).await.map_err(failed)?, caches))
    }

    /// See [`Objects::snapshot`].
    pub(crate) async fn snapshot(self: &Arc<Self>, folder: &Path) -> io::Result<Objects> {
        let folder = folder.to_owned();
        self.with(move |session| {
            session.history.objects.snapshot(session.history.folder(), &folder)
        })
        .await
    }

    pub(crate) async fn times(&self, paths: &[String]) -> Result<Vec<Option<i64>>> {
        let mut times = Vec::new();
        for paths in paths.chunks(TIMES_AT_ONCE) {
            let mut answer = self.ask(GetTimes { paths: paths.into() }, None).await?;
            answer.resize(paths.len(), None);
            times.extend(answer);
        }
        Ok(times)
    }
}

impl Manager {
    /// As of the draft's last checkpoint, and only at or below `paths`. Blocks.
    pub(crate) fn read_unapplied(
        &self,
        draft: &SandboxRecord,
        paths: &[String],
    ) -> Result<Unapplied> {
        let paths = Paths::new(paths)?;
        let read = || {
            let mut history = History::open(&self.history_folder(draft))?;
            let common = self.common_tree(draft, &mut history)?;
            let present = journal::records(&history).next_back().map_or(common, |last| last.tree);
            let start = base(&history).unwrap_or(common);
            let objects = &mut history.objects;
            if let Some(path) = paths.unknown_to(objects, &[present, common, start]) {
                let message = format_args!("the draft has no {path:?}");
                return Ok(Err(Error::invalid("paths", message)));
            }
            let (files, commits) = commits::separate(objects, [common, present], &draft.id)?;
            let wanted = objects.graft(common, &files)?;
            let wanted = paths.restrict(objects, common, wanted)?;
            let commits = if paths.is_all() { commits } else { Commits::none(common) };
            Ok(Ok(Unapplied { history, common, wanted, commits }))
        };
        read().map_err(failed)?
    }

    fn common_tree(&self, draft: &SandboxRecord, history: &mut History) -> io::Result<Tree> {
        let mut common = base(history).ok_or_else(|| io::Error::other("the draft has no base"))?;
        let applied = history.entries().iter().filter_map(|entry| match entry {
            Entry::Applied(application) => Some(application.clone()),
            _ => None,
        });
        let mut applied: Vec<_> = applied.collect();
        let mut taken_back = Vec::new();
        let project = draft.spec.workspace.as_ref().map(|project| self.project_history(project));
        if let Some(folder) = project.filter(|folder| !applied.is_empty() && folder.exists()) {
            let mut project = History::open(&folder)?;
            let journal = Journal::of(&project);
            for undone in journal.those(|record| journal.undone.contains(&record.id)) {
                applied.retain(|application| application.began != undone.origin.began);
            }
            taken_back = undone_in_part(&mut project)?;
        }
        for Application { trees: [before, after], began } in applied {
            let paths = taken_back.iter().filter(|(step, _)| *step == began);
            let paths: HashSet<_> = paths.map(|(_, path)| path).collect();
            common = match common == before && paths.is_empty() {
                true => after,
                false => {
                    let mut changes = history.objects.diff(before, after)?;
                    changes.retain(|change| !paths.contains(&change.path));
                    history.objects.graft(common, &changes)?
                }
            };
        }
        Ok(common)
    }
}

/// Each path that an undo has taken out of a step, with the time at which that step began.
fn undone_in_part(project: &mut History) -> io::Result<Vec<(Moment, Vec<u8>)>> {
    let (journal, mut undos) = (Journal::of(project), Vec::new());
    for undo in journal.those(|record| !journal.undone.contains(&record.id)) {
        for id in &undo.origin.undid_in_part {
            let step = journal.records.iter().find(|step| step.id == *id);
            undos.extend(step.map(|step| (step.origin.began, undo.before, undo.tree)));
        }
    }
    let mut paths = Vec::new();
    for (began, before, after) in undos {
        let changes = project.objects.diff(before, after)?;
        paths.extend(changes.into_iter().map(|change| (began, change.path)));
    }
    Ok(paths)
}

impl Unapplied {
    pub fn is_empty(&self) -> bool {
        self.wanted == self.common && self.commits.is_empty()
    }

    pub fn changes(&mut self) -> Result<Changes> {
        Ok(report::changes(&self.files().map_err(failed)?))
    }

    /// The names that the draft's new commits will have in the project.
    pub fn references(&self) -> &[String] {
        &self.commits.references
    }

    /// Lets the draft go on, however slowly `out` is read.
    pub fn write_patch(mut self, style: PatchStyle, out: &mut impl Write) -> io::Result<()> {
        let changes = self.files()?;
        self.history.release();
        patch::write(&mut self.history.objects, &changes, style, out)
    }

    fn files(&mut self) -> io::Result<Vec<Change>> {
        self.history.objects.diff(self.common, self.wanted)
    }
}
