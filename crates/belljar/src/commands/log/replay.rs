//! `belljar policy test --against-log`: judges what was recorded once more, by another policy.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use belljar_policy::{FileEffect, Judgement, Policy, Scope};
use belljar_protocol::{
    WORKSPACE,
    event::{Detail, Event},
    verdict::{EffectKind, Verdict},
};
use belljar_sandbox::Manager;
use belljar_store::Selection;
use jiff::Timestamp;

use super::{Place, each_event, moment};
use crate::terminal::{printable, shell_words};

/// The exec gate lets a process that needs approval pass under these names.
const EXCUSES: [&str; 2] = ["approved-command", "helper-program"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Instead, show which verdicts in the log this policy would change; exits 1 if any
    #[arg(long)]
    against_log: bool,
    #[command(flatten)]
    place: Place,
    /// With --against-log: only from this time on, such as 7d or 2027-01-31
    #[arg(long, value_name = "TIME", value_parser = moment, requires = "against_log")]
    since: Option<Timestamp>,
}

pub fn run(manager: &Manager, policy: &Policy, args: &Args, out: &mut impl Write) -> Result<u8> {
    let selection = Selection {
        kinds: vec!["action".into(), "process".into()],
        since: args.since.map(Timestamp::as_millisecond),
        ..args.place.selection()?
    };
    // How often each change occurs, and its latest event.
    let (mut changes, mut judged) = (BTreeMap::<_, (u64, u64)>::new(), 0_u64);
    each_event(manager, selection, |event| {
        let Some((subject, before, after)) = replay(manager, policy, &event) else { return };
        judged += 1;
        let (before, verdict) = (outcome(before), outcome(after.verdict));
        if before != verdict {
            let change = changes.entry((verdict, before, after.rule, subject)).or_default();
            *change = (change.0 + 1, event.seq);
        }
    })?;
    ensure!(judged > 0, "the log has no such verdicts; --all looks in every sandbox");
    for ((after, before, rule, subject), (count, seq)) in changes.iter().rev() {
        let rule = rule.as_ref().map(|rule| format!("[{rule}] ")).unwrap_or_default();
        let what = printable(&format!("{rule}{}", subject.replace('\n', " ⏎ ")));
        writeln!(out, "{before:5} -> {after:5}  {what}  ({count}x, last at {seq})")?;
    }
    let changed: u64 = changes.values().map(|(count, _)| count).sum();
    writeln!(out, "{changed} of {judged} verdicts would change.")?;
    Ok(u8::from(changed > 0))
}

/// What is deferred starts, and its processes have verdicts of their own.
fn outcome(verdict: Verdict) -> Verdict {
    if verdict.stops() { verdict } else { Verdict::Allow }
}

/// What was judged, its verdict then, and its judgement now.
fn replay(
    manager: &Manager,
    policy: &Policy,
    event: &Event,
) -> Option<(String, Verdict, Judgement)> {
    let scope = |folder: Option<&String>| {
        let mut scope = Scope::default();
        scope.workspaces.extend(["/home/gem", "/mnt/user-data"].map(String::from));
        scope.workspaces.extend(event.workspace.iter().map(|path| path.display().to_string()));
        // Only a sandbox that still exists can tell its image and mounts.
        if let Ok(Some(record)) = manager.store().sandbox(&event.sandbox) {
            scope.image = record.spec.image.is_some();
            scope.own = Manager::image_folders(&record.spec);
            let mounts = record.spec.mounts.iter().filter(|mount| mount.writable);
            let volumes = record.spec.volumes.iter().filter(|volume| !volume.read_only);
            let targets = mounts.map(|one| &one.target).chain(volumes.map(|one| &one.target));
            scope.workspaces.extend(targets.map(ToString::to_string));
        }
        Scope { folder: Some(folder.map_or(WORKSPACE, String::as_str).into()), ..scope }
    };
    match &event.detail {
        Detail::Action { command: Some(command), folder, judgement, .. } => {
            let now = policy.judge_text(&scope(folder.as_ref()), command);
            Some((command.clone(), judgement.verdict, now))
        }
        Detail::Action { operation, judgement, .. } => {
            let effects = judgement.commands.iter().flat_map(|command| &command.effects);
            let touched: Vec<_> = effects
                .filter_map(|effect| Some((file_effect(effect.kind)?, effect.target.as_ref()?)))
                .collect();
            let paths = shell_words(touched.iter().map(|(_, path)| *path));
            let now = (!touched.is_empty()).then(|| policy.judge_file(&scope(None), &touched))?;
            Some((format!("{operation} {paths}"), judgement.verdict, now))
        }
        Detail::Process { process, verdict, rule } => {
            let scope = scope(Some(&process.folder));
            let now = policy.judge_exec(&scope, &process.program, &process.argv);
            let excused = rule.as_deref().is_some_and(|rule| EXCUSES.contains(&rule));
            let before =
                if excused && now.verdict == Verdict::Ask { now.verdict } else { *verdict };
            Some((format!("process {}", shell_words(&process.argv)), before, now))
        }
        _ => None,
    }
}

fn file_effect(kind: EffectKind) -> Option<FileEffect> {
    match kind {
        EffectKind::Read => Some(FileEffect::Read),
        EffectKind::Create | EffectKind::Write => Some(FileEffect::Write),
        EffectKind::Delete => Some(FileEffect::Delete),
        _ => None,
    }
}
