//! Taking a checkpoint on request, and taking changes back.

use std::{collections::HashMap, io, sync::Arc};

use belljar_protocol::{
    Code, Error, Operation, Reply, Result,
    checkpoint::{Cause, Checkpoint, CreateCheckpoint, Problem, Undo, Undone},
    tracker::{Restore, Restored, Settle, Settled, UNFINISHED, display, split},
    wire::{self, Body},
};
use belljar_store::content::{Change, Objects, OnConflict, Tree};
use futures_util::stream;

use super::{
    Checkpoints,
    edits::Edits,
    failed,
    journal::{self, Journal, Origin},
    notes::Intent,
    plan::{self, Plan},
    report,
    session::{Restoring, Session},
};
use crate::{
    door::{self, Visit},
    input::{self, MAX_NAME},
    room_among,
};

/// Of restoring, each time that the workspace has changed first.
const MAX_TRIES: usize = 20;

/// Who asked, and the `seq` of their call.
#[derive(Clone)]
pub struct Caller {
    pub actor: Arc<str>,
    pub action: Option<u64>,
}

pub(super) fn of(visit: &Visit) -> Result<(Arc<Checkpoints>, Caller)> {
    let off = || Error::refused("checkpoints are turned off (checkpoints.enabled)");
    let action = visit.lease.guard.origin(visit.action).1;
    Ok((
        visit.lease.checkpoints.clone().ok_or_else(off)?,
        Caller { actor: visit.actor.clone(), action },
    ))
}

pub async fn create(
    visit: Visit,
    CreateCheckpoint { name }: CreateCheckpoint,
) -> Result<Checkpoint> {
    let is_name = |name: &String| {
        input::is_name(name, "-_") && name.starts_with(|c: char| c.is_ascii_alphabetic())
    };
    if !name.iter().all(is_name) {
        let rule =
            format!("it must be a letter, then letters, digits, - and _, up to {MAX_NAME} in all");
        return Err(Error::invalid("name", rule));
    }
    let (checkpoints, caller) = of(&visit)?;
    checkpoints.finish_interrupted(&visit).await;
    let began = checkpoints.ask(Settle::default(), None).await?.now;
    let created = checkpoints.with(move |session| {
        if let Some(Ok(taken)) =
            name.as_deref().map(|name| Journal::of(&session.history).find("name", name))
        {
            let error =
                Error::new(Code::Conflict, format_args!("checkpoint {} has this name", taken.id));
            return Ok(Err(Error { field: Some("name".into()), ..error }));
        }
        let named = || {
            journal::records(&session.history)
                .filter(|it| it.origin.name.is_some() && it.origin.cause != Cause::Start)
        };
        if name.is_some()
            && let Err(error) = room_among(named().count(), "a workspace's named checkpoints")
        {
            return Ok(Err(error));
        }
        let origin =
            Origin { name, began, action: caller.action, ..Origin::new(Cause::Request, "") };
        session.record([session.base; 2], origin, &caller.actor)?;
        Ok(Ok(Journal::of(&session.history).describe(session.last().expect("just recorded"))))
    });
    checkpoints.tend_soon();
    created.await.map_err(failed)?
}

/// Runs to its end even if the caller goes away.
pub async fn undo(visit: Visit, undo: Undo) -> Result<Undone> {
    let (checkpoints, caller) = of(&visit)?;
    let whole = async move {
        let _turn = checkpoints.turn.lock().await;
        let _hold = checkpoints.hold().await.map_err(failed)?;
        let finished = if undo.dry_run { None } else { checkpoints.resume(&caller).await? };
        match finished {
            // Whoever repeats an undo that was interrupted does not mean one more.
            Some(finished) if undo.changes.step.is_none() && undo.changes.since.is_none() => {
                Ok(finished)
            }
            _ => checkpoints.undo(undo, &caller).await,
        }
    };
    tokio::spawn(whole).await.map_err(Error::failed)?
}

impl Checkpoints {
    /// Waits for an undo that is under way in any process, or finishes one whose process died.
    pub(crate) async fn finish_interrupted(self: &Arc<Self>, visit: &Visit) {
        if !Intent::exists(&self.setup.folder) {
            return;
        }
        let (this, caller) = (self.clone(), Caller { actor: visit.actor.clone(), action: None });
        let whole = async move {
            let _turn = this.turn.lock().await;
            let _hold = this.hold().await.map_err(failed)?;
            this.resume(&caller).await
        };
        if let Ok(Err(error)) = tokio::spawn(whole).await {
            tracing::warn!("an interrupted undo cannot be finished: {error}");
        }
    }

    async fn resume(self: &Arc<Self>, caller: &Caller) -> Result<Option<Undone>> {
        let actor = caller.actor.clone();
        let found = self.with(move |session| {
            let (folder, mut left) =
                (session.history.folder().to_owned(), HashMap::<_, Vec<_>>::new());
            let objects = &mut session.history.objects;
            // A power failure can have taken its trees.
            let is_whole = |intent: &Intent| {
                intent.trees.iter().all(|tree| objects.has_tree(*tree).unwrap_or(false))
            };
            let Some(mut intent) = Intent::read(&folder).filter(is_whole) else {
                Intent::remove(&folder);
                return Ok(None);
            };
            for [from, to] in intent.trees.array_windows() {
                for Change { path, after, .. } in objects.diff(*from, *to)? {
                    left.entry(path).or_default().push(after);
                }
            }
            let journal = Journal::of(&session.history);
            intent.origin.step = journal
                .those(|record| record.origin.began == intent.origin.began)
                .first()
                .map(|first| first.id);
            let undid = journal.those(|record| {
                intent.origin.undid.contains(&record.id) && record.step() == record.id
            });
            let steps = undid.into_iter().map(|record| journal.describe(record)).collect();
            let saved = journal
                .those(|record| record.tree == intent.trees[0])
                .last()
                .map(|record| record.id.to_string());
            session.restoring =
                Some(Restoring { origin: intent.origin.clone(), actor, left_behind: Some(left) });
            Ok(Some((
                intent,
                Undone { steps, saved: saved.unwrap_or_default(), ..Undone::default() },
            )))
        });
        let Some((intent, undone)) = found.await.map_err(failed)? else { return Ok(None) };
        self.carry_out(intent, None, undone).await.map(Some)
    }

    async fn undo(self: &Arc<Self>, undo: Undo, caller: &Caller) -> Result<Undone> {
        let mut settled = self.ask(Settle::default(), None).await?;
        let (mut present, mut plan) = self.plan(&undo).await?;
        let is_step = undo.changes.since.is_none() && !undo.changes.run;
        if plan.since.is_some() && !undo.dry_run && (plan.target != present || !is_step) {
            let round = settled.round;
            settled = self
                .ask(Settle { end_processes_since: plan.since, spare_programs: is_step }, None)
                .await?;
            if settled.round != round {
                (present, plan) = self.plan(&undo).await?;
            }
        }
        let Settled { round, now, ended, .. } = settled;
        let (caller, shared) = (caller.clone(), self.setup.project.is_some());
        let guard = self.setup.guard.clone();
        let begun = self.with(move |session| {
            let Plan { records, steps, target, renames, conflicts, .. } = plan;
            let mut changes = report::changes(&session.history.objects.diff(present, target)?);
            renames.list(&mut session.history.objects, &mut changes)?;
            let is_bounded = undo.changes.step.is_some() || undo.changes.until.is_some();
            let until = records.last().map(|last| last.time).filter(|_| is_bounded);
            let irreversible =
                report::irreversible(&guard.recorder, &records, until).map_err(io::Error::other)?;
            let mut undone =
                Undone { steps, changes, conflicts, ended, irreversible, ..Undone::default() };
            if undo.dry_run || target == present && renames.staged == present {
                undone.saved = session.last().map(|last| last.id.to_string()).unwrap_or_default();
                return Ok((None, undone));
            }
            undone.saved = save_present(session, present, &caller)?.to_string();
            let vetted = match records.first().filter(|_| shared) {
                Some(first) => {
                    plan::vetted_part(&mut session.history.objects, present, target, first.vetted)?
                }
                None => present,
            };
            let (undid, undid_in_part) =
                records.iter().map(|record| record.id).partition(|_| undo.changes.paths.is_empty());
            let origin = Origin {
                began: now,
                action: caller.action,
                undid,
                undid_in_part,
                renamed: renames.all,
                ..Origin::new(Cause::Undo, &title(&undo, &undone))
            };
            let intent = Intent {
                trees: [present, vetted, target],
                staged: renames.staged,
                origin: origin.clone(),
            };
            session.history.commit(None)?;
            intent.write(session.history.folder())?;
            session.restoring = Some(Restoring { origin, actor: caller.actor, left_behind: None });
            Ok((Some(intent), undone))
        });
        match begun.await.map_err(failed)? {
            (Some(intent), undone) => self.carry_out(intent, Some(round), undone).await,
            (None, undone) => Ok(undone),
        }
    }

    async fn plan(self: &Arc<Self>, undo: &Undo) -> Result<(Tree, Plan)> {
        let (undo, shared) = (undo.clone(), self.setup.project.is_some());
        let planned = self.with(move |session| {
            Ok(plan::plan(&mut session.history, session.base, &undo, shared)
                .map(|plan| (session.base, plan)))
        });
        planned.await.map_err(failed)?
    }

    /// Without the `round` that it was planned in, `intent` is one that was interrupted.
    pub(super) async fn carry_out(
        self: &Arc<Self>,
        intent: Intent,
        round: Option<u64>,
        mut undone: Undone,
    ) -> Result<Undone> {
        let restored = self.restore_all(&intent, round, &mut undone).await;
        let is_done = restored.is_ok();
        let ended = self.with(move |session| {
            undone.checkpoint =
                session.restoring.take().and_then(|undo| undo.origin.step).map(|id| id.to_string());
            if is_done {
                Intent::remove(session.history.folder());
            }
            if round.is_none() {
                undone.changes = report::changes(
                    &session.history.objects.diff(intent.trees[0], intent.trees[2])?,
                );
            }
            report::drop_unmade(&mut undone.changes, &undone.problems);
            Ok(undone)
        });
        let undone = ended.await.map_err(failed);
        restored.and(undone)
    }

    async fn restore_all(
        self: &Arc<Self>,
        intent: &Intent,
        mut round: Option<u64>,
        undone: &mut Undone,
    ) -> Result<()> {
        let (is_resumed, mut trees) = (round.is_none(), intent.trees);
        if !intent.origin.renamed.is_empty() {
            (trees, round) = (self.rename_back(intent, undone).await?, None);
        }
        let phases = [([trees[0], trees[1]], true), ([trees[1], trees[2]], false)];
        for (phase, vetted) in phases.into_iter().filter(|([from, to], _)| from != to) {
            let edits = move |objects: &mut Objects, now| towards(objects, now, phase, is_resumed);
            let (conflicts, problems) = self.restore_phase(&mut round, vetted, edits).await?;
            if !(is_resumed && vetted) {
                undone.conflicts.extend(conflicts.iter().map(|path| display(path)));
            }
            undone.problems.extend(problems);
        }
        Ok(())
    }

    /// Carries out the `edits` for the workspace as it then is. Returns their conflicts and problems.
    pub(super) async fn restore_phase(
        self: &Arc<Self>,
        round: &mut Option<u64>,
        vetted: bool,
        edits: impl Fn(&mut Objects, Tree) -> io::Result<Prepared> + Clone + Send + 'static,
    ) -> Result<(Vec<Vec<u8>>, Vec<Problem>)> {
        for _ in 0..MAX_TRIES {
            let known = match round.take() {
                Some(round) => round,
                None => self.ask(Settle::default(), None).await?.round,
            };
            let prepare = edits.clone();
            let prepared = self.with(move |session| {
                let objects = &mut session.history.objects;
                let (mut edits, conflicts) = prepare(objects, session.base)?;
                Ok(((edits.next_frame(objects)?, edits), conflicts))
            });
            let (edits, conflicts) = prepared.await.map_err(failed)?;
            if let Restored::Done { round: next, problems } =
                self.ask(Restore { round: known, vetted }, Some(self.body(edits))).await?
            {
                *round = Some(next);
                return Ok((conflicts, problems));
            }
        }
        Err(Error::failed("the workspace keeps changing; end what writes to it, and try again"))
    }

    /// Reads the store only as fast as the guest takes the frames.
    fn body(self: &Arc<Self>, (first, edits): (bytes::Bytes, Edits)) -> Body {
        let rest = stream::try_unfold((self.clone(), edits), async |(this, mut edits)| {
            if edits.is_finished() {
                return Ok(None);
            }
            let next = this
                .with(move |session| Ok((edits.next_frame(&mut session.history.objects)?, edits)));
            let (frame, edits) = next.await?;
            io::Result::Ok(Some((frame, (this, edits))))
        });
        wire::streamed(futures_util::StreamExt::chain(stream::iter([Ok(first)]), rest))
    }

    pub(super) async fn ask<O: Operation>(
        &self,
        operation: O,
        input: Option<Body>,
    ) -> Result<O::Output> {
        let answer = door::send(self.guest.clone(), operation, input).await?;
        Ok(wire::read_json::<Reply<O::Output>>(answer.into_body()).await?.data)
    }
}

type Prepared = (Edits, Vec<Vec<u8>>);

/// The edits that make a phase's changes in the workspace as it now is, and the paths that it leaves.
fn towards(
    objects: &mut Objects,
    present: Tree,
    phase: [Tree; 2],
    is_resumed: bool,
) -> io::Result<Prepared> {
    let on_conflict = if is_resumed { OnConflict::FillGaps } else { OnConflict::Keep };
    let (mut target, conflicts) = objects.merge(phase, present, on_conflict)?;
    if is_resumed {
        let reverse = objects.diff(target, phase[1])?;
        target = objects.graft(
            target,
            reverse.iter().filter(|change| split(&change.path).1 == UNFINISHED.as_bytes()),
        )?;
    }
    Ok((Edits::new(objects, present, target)?, conflicts))
}

/// The id of a checkpoint that holds `present`.
fn save_present(session: &mut Session, present: Tree, caller: &Caller) -> io::Result<u64> {
    match session.last() {
        Some(last) if last.tree == present => Ok(last.id),
        _ => session.record(
            [present; 2],
            Origin::new(Cause::Request, "before an undo"),
            &caller.actor,
        ),
    }
}

fn title(undo: &Undo, undone: &Undone) -> String {
    let what = match (&undo.changes.since, &undo.changes.until, &undone.steps[..]) {
        (Some(since), None, _) => format!("back to {since}"),
        (_, _, [step]) => format!("of {}", step.id),
        (_, _, steps) => format!("of {} steps", steps.len()),
    };
    format!("undo {what}{}", if undo.changes.paths.is_empty() { "" } else { ", for some paths" })
}
