//! A workspace's history from any process, whether or not a sandbox is running.

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use belljar_policy::Profile;
use belljar_protocol::{
    Error, Operation, Result,
    checkpoint::{Cause, Changes, Checkpoint, Selection},
    sandbox::{PolicyChoice, SandboxSpec},
    tracker::Settle,
};
use belljar_store::{
    Role, SandboxRecord,
    content::{Change, Editor, OnConflict, Tree},
};

use super::{
    Checkpoints, PatchStyle, failed,
    journal::{self, Entry, History, Journal, Record},
    patch,
    plan::{self, Paths},
    report, thin,
};
use crate::{Machine, Manager, blocking, disk, guard::policies, project, remote::FarHistory};

/// A link to the project's folder on the host. It is never followed to write.
pub const ORIGIN: &str = "origin";

#[derive(Debug, Clone)]
pub enum Workspace {
    /// A host folder, whose history all of its sandboxes and runs share.
    Project(PathBuf),
    /// That of the sandbox with this id.
    Sandbox(String),
}

/// A history as it was when it was read. Its methods block.
pub struct Timeline(Option<History>, Option<FarHistory>);

impl Manager {
    pub(crate) fn history_folder(&self, record: &SandboxRecord) -> PathBuf {
        match record.spec.mounted() {
            Some(project) => self.project_history(project),
            None => self.folder(&record.id).join("history"),
        }
    }

    pub(super) fn project_history(&self, project: &Path) -> PathBuf {
        self.home().histories().join(project::digest(project))
    }

    fn history_of(&self, workspace: &Workspace) -> Result<PathBuf> {
        match workspace {
            Workspace::Project(project) => Ok(self.project_history(project)),
            Workspace::Sandbox(id) => Ok(self.history_folder(&self.record(id)?)),
        }
    }

    /// The nearest folder at or above `folder` that has a history.
    pub fn project_around<'a>(&self, folder: &'a Path) -> Option<&'a Path> {
        folder.ancestors().find(|folder| self.project_history(folder).exists())
    }

    /// The checkpoints of a sandbox that this process runs, unless they are turned off.
    pub fn checkpoints(&self, id: &str) -> Option<Arc<Checkpoints>> {
        self.owned(id)?.checkpoints.clone()
    }

    /// With what a running sandbox has changed up to now.
    pub async fn timeline(&self, workspace: &Workspace) -> Result<Timeline> {
        if let Some((machine, id)) = self.far(workspace)? {
            return Ok(Timeline(None, Some(machine.history(id).await?)));
        }
        let timeline = self.read_timeline(workspace).await?;
        let Some(id) = self.running_on(workspace, &timeline)? else { return Ok(timeline) };
        // If the present cannot be saved, the past can still be shown.
        self.call(&id, Settle::default()).await.ok();
        self.read_timeline(workspace).await
    }

    /// The machine that has a sandbox's history, unless this one does, and that sandbox.
    fn far<'a>(&self, workspace: &'a Workspace) -> Result<Option<(Machine, &'a str)>> {
        let Workspace::Sandbox(id) = workspace else { return Ok(None) };
        Ok(self.machine_of(id)?.map(|machine| (machine, id.as_str())))
    }

    async fn read_timeline(&self, workspace: &Workspace) -> Result<Timeline> {
        let folder = self.history_of(workspace)?;
        let read = move || folder.exists().then(|| History::open(&folder)).transpose();
        let mut history = blocking(move || read().map_err(failed)).await?;
        history.iter_mut().for_each(History::release);
        Ok(Timeline(history, None))
    }

    /// Of several, the one that made the last step, as it has the processes.
    fn running_on(&self, workspace: &Workspace, timeline: &Timeline) -> Result<Option<String>> {
        let ids = match workspace {
            Workspace::Sandbox(id) => vec![id.clone()],
            Workspace::Project(project) => {
                let last = timeline
                    .0
                    .iter()
                    .flat_map(journal::records)
                    .rfind(|record| record.origin.cause == Cause::Step);
                let mut records = self.store().sandboxes(None)?;
                records.retain(|record| {
                    record.spec.mounted() == Some(project) && record.role != Role::Keeper
                });
                records.retain(|record| {
                    self.is_running(&record.id) && !self.is_read_only(record.spec.policy.clone())
                });
                records.sort_by_key(|record| last.is_none_or(|last| last.sandbox != record.id));
                records.into_iter().map(|record| record.id).collect()
            }
        };
        Ok(ids.into_iter().find(|id| self.is_running(id)))
    }

    fn is_read_only(&self, choice: Option<PolicyChoice>) -> bool {
        let choice = policies::chosen(choice.as_ref(), self.settings());
        policies::load(self.home(), &choice).is_ok_and(|policy| policy.is_read_only())
    }

    /// Has a sandbox of the workspace serve `operation`. For a project without one, one is started
    /// for the call, as only a guest touches the files.
    pub async fn call_on<O: Operation>(
        &self,
        workspace: &Workspace,
        operation: O,
    ) -> Result<O::Output> {
        let project = match workspace {
            Workspace::Sandbox(id) => return Ok(self.call(id, operation).await?.data),
            Workspace::Project(project) => project,
        };
        let timeline = self.read_timeline(workspace).await?;
        if let Some(id) = self.running_on(workspace, &timeline)? {
            return Ok(self.call(&id, operation).await?.data);
        }
        let exclude = timeline.0.as_ref().map(journal::excluded).unwrap_or_default().into();
        let spec = SandboxSpec {
            exclude,
            unattended: Some(true),
            policy: self.is_read_only(None).then(|| PolicyChoice::Named(Profile::Dev.to_string())),
            ..self.spec_to_restore(project)?
        };
        let id = self.create_for_run(spec, false).await?.id;
        let reply = self.call(&id, operation).await;
        self.finish(&id).await.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
        Ok(reply?.data)
    }

    /// Lets a named checkpoint thin out like any other.
    pub async fn forget_name(&self, workspace: &Workspace, name: String) -> Result<()> {
        if let Some((machine, id)) = self.far(workspace)? {
            return machine.forget_name(id, name).await;
        }
        let Timeline(history, _) = self.read_timeline(workspace).await?;
        let mut history =
            history.ok_or_else(|| Error::not_found("this workspace has no checkpoints"))?;
        blocking(move || {
            history.hold().map_err(failed)?;
            let named = Journal::of(&history).find("name", &name)?;
            if named.origin.cause == Cause::Start {
                return Err(Error::refused("a workspace's starting state always stays"));
            }
            let (id, mut entries) = (named.id, history.entries().to_vec());
            for entry in &mut entries {
                if let Entry::Record(record) = entry {
                    record.origin.name.take_if(|_| record.id == id);
                }
            }
            history.rewrite(entries, None).map_err(failed)
        })
        .await
    }

    /// Each project's history: its folder, the project's, and when it last changed.
    pub(crate) fn project_histories(&self) -> impl Iterator<Item = (PathBuf, PathBuf, SystemTime)> {
        disk::children(&self.home().histories()).map(|folder| {
            let changed = disk::children(&folder)
                .filter_map(|file| file.symlink_metadata().ok()?.modified().ok())
                .max();
            let project = fs::read_link(folder.join(ORIGIN)).unwrap_or_default();
            (folder, project, changed.unwrap_or_else(SystemTime::now))
        })
    }

    /// Lets retention drop the connections of sandboxes that have no step left to undo. Blocks.
    pub(crate) fn release_effects(&self) -> Result<()> {
        let mut gone: HashSet<_> = self.store().gone_with_effects()?.into_iter().collect();
        for folder in disk::children(&self.home().histories()) {
            if gone.is_empty() {
                break;
            }
            // What cannot be read now may still need them.
            let Ok(history) = History::open(&folder) else { return Ok(()) };
            let steps = journal::records(&history).filter(|it| it.origin.cause == Cause::Step);
            steps.for_each(|step| _ = gone.remove(&step.sandbox));
        }
        gone.iter().try_for_each(|sandbox| self.store().unpin_effects(sandbox))
    }

    /// Drops what no checkpoint needs, if that is a tenth or more. Returns the bytes. Blocks.
    pub(crate) fn collect_history(&self, folder: &Path, dry_run: bool) -> io::Result<u64> {
        let (mut history, budget) = (History::open(folder)?, self.settings().checkpoints.budget.0);
        let needed =
            thin::survey(&mut history, budget, &[], true)?.1.map_or(0, |reachable| reachable.bytes);
        let spare = Some(history.bytes().saturating_sub(needed))
            .filter(|spare| *spare > history.bytes() / 10);
        if spare.is_some() && !dry_run {
            thin::thin(&mut history, budget, &[], true)?;
        }
        Ok(spare.unwrap_or(0))
    }
}

impl Checkpoints {
    /// All that this sandbox has changed and that is not undone. Blocks.
    pub fn summary(&self) -> Result<Changes> {
        let mut session = self.session();
        let Some(history) = session.as_mut().map(|session| &mut session.history) else {
            return Ok(Changes::default());
        };
        let journal = Journal::of(history);
        let records = journal.run_of(&self.setup.sandbox).into_iter().cloned().collect::<Vec<_>>();
        // A workload can pass a new file off as the user's, by growing it without a write.
        let unproven = journal.those(|record| {
            record.sandbox == self.setup.sandbox
                && record.origin.cause == Cause::Outside
                && record.vetted != record.tree
        });
        let unproven = unproven.into_iter().cloned().collect::<Vec<_>>();
        let mut of = |records| net_changes(history, records).map(|all| report::changes(&all));
        let (mut changes, unproven) =
            (of(&records).map_err(failed)?, of(&unproven).map_err(failed)?);
        changes.sensitive.extend(unproven.sensitive);
        changes.sensitive.sort();
        changes.sensitive.dedup();
        Ok(changes)
    }
}

impl Timeline {
    /// Oldest first.
    pub fn checkpoints(&self, after: u64, limit: usize) -> Vec<Checkpoint> {
        if let Some(far) = &self.1 {
            let is_later = |it: &&Checkpoint| it.id.parse().is_ok_and(|id: u64| id > after);
            return far.checkpoints.iter().filter(is_later).take(limit).cloned().collect();
        }
        let Some(journal) = self.0.as_ref().map(Journal::of) else { return Vec::new() };
        journal
            .records
            .iter()
            .filter(|record| record.id > after)
            .take(limit)
            .map(|record| journal.describe(record))
            .collect()
    }

    pub fn changes(&mut self, selection: &Selection) -> Result<Changes> {
        match &self.1 {
            Some(far) => far.changes(selection),
            None => Ok(report::changes(&self.diff(selection)?)),
        }
    }

    /// The outer error is the selection's, and the inner one that of reading or writing.
    pub fn write_patch(
        &mut self,
        selection: &Selection,
        style: PatchStyle,
        out: &mut impl Write,
    ) -> Result<io::Result<()>> {
        if let Some(far) = &self.1 {
            return Ok(out.write_all(&far.patch(selection, style)?));
        }
        let changes = self.diff(selection)?;
        Ok(self
            .0
            .iter_mut()
            .try_for_each(|history| patch::write(&mut history.objects, &changes, style, out)))
    }

    /// Between two checkpoints it is all that differs. Of steps, it is only what they did.
    fn diff(&mut self, selection: &Selection) -> Result<Vec<Change>> {
        let history =
            self.0.as_mut().ok_or_else(|| Error::not_found("this workspace has no checkpoints"))?;
        let (paths, journal) = (Paths::new(&selection.paths)?, Journal::of(history));
        let records: Vec<_> = journal.select(selection, false)?.into_iter().cloned().collect();
        let present = journal.records.last().map(|last| last.tree);
        let present = present.filter(|_| selection.sandbox.is_some() && selection.until.is_none());
        let changes = match selection.since.as_ref().filter(|_| selection.sandbox.is_none()) {
            Some(since) => {
                let [from, to] =
                    journal.range(since, selection.until.as_deref())?.map(|record| record.tree);
                history.objects.diff(from, to)
            }
            None => net_changes(history, &records).and_then(|changes| match present {
                Some(present) => still_in(history, present, changes),
                None => Ok(changes),
            }),
        };
        Ok(changes
            .map_err(failed)?
            .into_iter()
            .filter(|change| paths.holds(&change.path))
            .collect())
    }
}

/// Without the paths that are as they were before, such as those that were undone alone.
fn still_in(history: &mut History, present: Tree, changes: Vec<Change>) -> io::Result<Vec<Change>> {
    let (mut present, mut kept) = (Editor::new(present), Vec::new());
    for change in changes {
        let is_back = match (present.get(&mut history.objects, &change.path)?, &change.before) {
            (Some(now), Some(before)) => now.looks_like(before),
            (now, before) => now.is_none() && before.is_none(),
        };
        kept.extend((!is_back).then_some(change));
    }
    Ok(kept)
}

pub(super) fn net_changes(history: &mut History, records: &[Record]) -> io::Result<Vec<Change>> {
    let Some(last) = records.last() else { return Ok(Vec::new()) };
    history.objects.scratch(|objects| {
        let (before, _) = plan::revert(objects, last.tree, records, OnConflict::Overwrite)?;
        objects.diff(before, last.tree)
    })
}
