//! Diff and undo for the agent itself.
//!
//! A history is the user's: it holds other sandboxes' work, and files that the user has since
//! removed or hidden. So these reach only the steps that this sandbox took since it last started,
//! and each path passes the policy as it would in a file call.

use std::{fmt::Write as _, io};

use belljar_policy::FileEffect;
use belljar_protocol::{
    Error, Result,
    checkpoint::{Cause, Checkpoint, DiffOwnSteps, Selection, Undo, UndoOwnStep, Undone},
    tracker::{Settle, display},
};
use belljar_store::content::Change;

use super::{
    PatchStyle, Setup,
    access::net_changes,
    failed,
    journal::{History, Journal},
    patch,
    plan::Paths,
    undo,
};
use crate::door::Visit;

const MAX_PATCH: usize = 30_000;
const LISTED: usize = 10;

struct Chosen {
    /// All that could be chosen, the latest first.
    steps: Vec<Checkpoint>,
    /// The id of the latest that was.
    step: String,
    changes: Vec<Change>,
}

fn choose(history: &mut History, setup: &Setup, step: Option<&str>, all: bool) -> Result<Chosen> {
    let journal = Journal::of(history);
    let mut own = journal.latest(Cause::Step);
    own.retain(|first| first.sandbox == setup.sandbox && first.time >= setup.began);
    let steps = own.iter().map(|first| journal.describe(first)).collect();
    own.retain(|first| step.is_none_or(|step| first.step().to_string() == step));
    let Some(latest) = own.first() else {
        let which = step.map(|step| format!(" {step}")).unwrap_or_default();
        return Err(Error::refused(format_args!(
            "there is no step{which} that changed the workspace since this sandbox started and \
             is not undone"
        )));
    };
    let (step, own) = (latest.step().to_string(), &own[..if all { own.len() } else { 1 }]);
    let records = journal.those(|record| own.iter().any(|first| first.step() == record.step()));
    let records: Vec<_> = records.into_iter().cloned().collect();
    Ok(Chosen { steps, step, changes: net_changes(history, &records).map_err(failed)? })
}

pub async fn diff(visit: Visit, call: DiffOwnSteps) -> Result<String> {
    let (checkpoints, _) = undo::of(&visit)?;
    checkpoints.ask(Settle::default(), None).await?;
    let paths = Paths::new(call.path.as_slice())?;
    let setup = checkpoints.setup.clone();
    let shown = checkpoints.with(move |session| {
        let history = &mut session.history;
        let Chosen { steps, step, mut changes } =
            match choose(history, &setup, call.step.as_deref(), call.all) {
                Ok(chosen) => chosen,
                Err(error) => return Ok(Err(error)),
            };
        changes.retain(|change| paths.holds(&change.path));
        let before = changes.len();
        changes.retain(|change| setup.guard.may_read(&display(&change.path)));

        let mut text = String::from("Steps, the latest first:\n");
        for Checkpoint { step, title, .. } in steps.iter().take(LISTED) {
            _ = writeln!(text, "{step}: {}", title.lines().next().unwrap_or_default());
        }
        let which = if call.all && call.step.is_none() { "all".into() } else { step };
        _ = writeln!(text, "\nChanges of {which}:");
        let mut room = io::Cursor::new(vec![0; MAX_PATCH].into_boxed_slice());
        let written =
            patch::write(&mut history.objects, &changes, PatchStyle::ForPeople, &mut room);
        let length = usize::try_from(room.position()).unwrap_or(MAX_PATCH);
        text += &String::from_utf8_lossy(&room.get_ref()[..length]);
        match written {
            Err(_) if length == MAX_PATCH => text += "\n[... cut; ask for a part by `path` ...]\n",
            written => written?,
        }
        if let withheld @ 1.. = before - changes.len() {
            _ = writeln!(text, "Not shown: {withheld} that the policy does not let you read.");
        }
        Ok(Ok(text))
    });
    shown.await.map_err(failed)?
}

pub async fn take_back(visit: Visit, UndoOwnStep { step }: UndoOwnStep) -> Result<Undone> {
    let (checkpoints, _) = undo::of(&visit)?;
    checkpoints.ask(Settle::default(), None).await?;
    let setup = checkpoints.setup.clone();
    let chosen = checkpoints
        .with(move |session| Ok(choose(&mut session.history, &setup, step.as_deref(), false)));
    let Chosen { step, changes, .. } = chosen.await.map_err(failed)??;
    let reverse = |change: &Change| match change.before {
        None => (FileEffect::Delete, display(&change.path)),
        Some(_) => (FileEffect::Write, display(&change.path)),
    };
    let effects: Vec<_> = changes.iter().map(reverse).collect();
    let subject = format!("undo of step {step}");
    visit.lease.guard.clear_effects(visit.action, subject, &effects).await?;
    let changes = Selection { step: Some(step), ..Selection::default() };
    undo::undo(visit, Undo { changes, ..Undo::default() }).await
}
