//! Brings a draft's changes to its project, through a guest that has the project mounted.

use std::{collections::HashSet, io, sync::Arc};

use belljar_protocol::{
    Result,
    checkpoint::{Cause, Undone},
    draft::{Applied, Apply},
    tracker::{Settle, display, is_within, split},
};
use belljar_store::content::{Change, Editor, Node, Objects, Tree};

use super::{Application, Unapplied, merge};
use crate::{
    blocking,
    checkpoints::{
        Checkpoints, failed,
        journal::{Entry, Origin},
        notes::Intent,
        report,
        session::Restoring,
    },
    door::Visit,
};

impl Checkpoints {
    /// `self` is the project's.
    pub(crate) async fn apply(
        self: &Arc<Self>,
        visit: &Visit,
        (name, mut draft): (&str, Unapplied),
        Apply { force, dry_run, .. }: Apply,
    ) -> Result<Applied> {
        self.finish_interrupted(visit).await;
        let _turn = self.turn.lock().await;
        let _hold = self.hold().await.map_err(failed)?;
        self.ask(Settle::default(), None).await?;
        let planned = self.with(move |session| {
            let (objects, present) = (&mut session.history.objects, session.base);
            for tree in [draft.common, draft.wanted, draft.commits.tree] {
                objects.import(&mut draft.history.objects, tree)?;
            }
            let fetched = fetch(objects, [draft.common, draft.commits.tree], present)?;
            let merged = merge::merge(objects, [draft.common, draft.wanted], fetched, force)?;
            let changes = report::changes(&objects.diff(fetched, merged.tree)?);
            Ok((draft, [present, fetched], merged, changes))
        });
        let (mut draft, [present, fetched], merged, changes) = planned.await.map_err(failed)?;
        let shown = |paths: &[Vec<u8>]| paths.iter().map(|path| display(path)).collect();
        let mut applied = Applied {
            changes,
            merged: shown(&merged.by_line),
            conflicts: shown(&merged.conflicts),
            problems: draft.commits.stranded.clone(),
            references: draft.commits.references.clone(),
            ..Applied::default()
        };
        if dry_run {
            return Ok(applied);
        }

        // No step, as the user's later commits can need these objects, so an undo must leave them.
        let origin = Origin::new(Cause::Outside, &format!("commits of draft {name}"));
        applied.problems.extend(self.write([present, fetched], origin, visit).await?.problems);
        let origin = Origin::new(Cause::Step, &format!("apply draft {name}"));
        let began = origin.began;
        let written = self.write([fetched, merged.tree], origin, visit).await?;
        applied.checkpoint = written.checkpoint;
        applied.conflicts.extend(written.conflicts);
        applied.problems.extend(written.problems);
        report::drop_unmade(&mut applied.changes, &applied.problems);

        let missing = self.with(move |session| {
            session.history.unsynced()?.sync()?;
            session.history.objects.diff(session.base, merged.tree)
        });
        let missing = missing.await.map_err(failed)?;
        let mut remember = move || {
            let after = draft.without(&missing, &merged.conflicts)?;
            let application = Application { trees: [draft.common, after], began };
            draft.history.commit((after != draft.common).then_some(Entry::Applied(application)))
        };
        blocking(move || remember().map_err(failed)).await.map(|()| applied)
    }

    /// Whatever is written counts as a sandbox's doing for the git guard.
    pub(super) async fn write(
        self: &Arc<Self>,
        [from, to]: [Tree; 2],
        origin: Origin,
        visit: &Visit,
    ) -> Result<Undone> {
        if from == to {
            return Ok(Undone::default());
        }
        let round = self.ask(Settle::default(), None).await?.round;
        let intent = Intent { trees: [from, from, to], staged: from, origin: origin.clone() };
        let (noted, actor) = (intent.clone(), visit.actor.clone());
        let begun = self.with(move |session| {
            session.history.commit(None)?;
            noted.write(session.history.folder())?;
            session.restoring = Some(Restoring { origin, actor, left_behind: None });
            Ok(())
        });
        begun.await.map_err(failed)?;
        self.carry_out(intent, Some(round), Undone::default()).await
    }
}

impl Unapplied {
    /// The common tree, with all changes but those that did not reach the project.
    fn without(&mut self, missing: &[Change], conflicts: &[Vec<u8>]) -> io::Result<Tree> {
        let missing = missing.iter().filter(|change| {
            !change.before.as_ref().zip(change.after.as_ref()).is_some_and(|(a, b)| a.looks_like(b))
        });
        let missing: HashSet<_> = missing.map(|change| &change.path).collect();
        let mut changes = self.files()?;
        changes.extend(self.history.objects.diff(self.common, self.commits.tree)?);
        changes.retain(|Change { path, .. }| {
            !missing.contains(path) && !conflicts.iter().any(|conflict| is_within(path, conflict))
        });
        self.history.objects.graft(self.common, &changes)
    }
}

/// Adds a draft's objects and references to `project`. An object that it has stays as it is.
fn fetch(objects: &mut Objects, [common, with]: [Tree; 2], project: Tree) -> io::Result<Tree> {
    let mut editor = Editor::new(project);
    for Change { path, after, .. } in objects.diff(common, with)? {
        let Some(file @ Node::File(_)) = after else { continue };
        let is_reference = split(&path).0.windows(13).any(|part| part == b"/refs/drafts/");
        if is_reference || editor.get(objects, &path)?.is_none() {
            editor.set(objects, &path, file)?;
        }
    }
    editor.finish(objects)
}
