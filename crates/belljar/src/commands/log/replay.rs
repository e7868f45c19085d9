//! `belljar policy test --against-log`: judges what was recorded once more, by another policy.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use belljar_policy::{FileEffect, Judgement, Policy, Scope};
use belljar_protocol::{
    event::{Detail, Event},
    verdict::{EffectKind, Verdict},
};
use belljar_sandbox::{Manager, is_excused};
use belljar_store::Selection;
use jiff::Timestamp;

use super::{Place, each_event, moment};
use crate::terminal::{printable, shell_words};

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
    let mut scopes = BTreeMap::new();
    each_event(manager, selection, |event| {
        let scope = (scopes.entry(event.sandbox.clone()))
            .or_insert_with(|| manager.past_scope(&event.sandbox, event.workspace.as_deref()));
        let Some((subject, before, after)) = replay(policy, scope, &event) else { return };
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
fn replay(policy: &Policy, usual: &Scope, event: &Event) -> Option<(String, Verdict, Judgement)> {
    let scope = |folder: Option<&String>| Scope {
        folder: folder.or(usual.folder.as_ref()).cloned(),
        ..usual.clone()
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
            let now = (!touched.is_empty()).then(|| policy.judge_file(usual, &touched))?;
            Some((format!("{operation} {paths}"), judgement.verdict, now))
        }
        Detail::Process { process, verdict, rule } => {
            let scope = scope(Some(&process.folder));
            let now = policy.judge_exec(&scope, &process.program, &process.argv);
            let excused =
                rule.as_deref().is_some_and(|rule| is_excused(process, rule, now.verdict));
            let before = if excused { now.verdict } else { *verdict };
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
