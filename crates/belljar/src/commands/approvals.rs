//! `belljar approvals`, `approve` and `deny`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use belljar_protocol::{
    approval::{AnswerApproval, Approval, Choice},
    verdict::Risk,
};
use belljar_sandbox::{Manager, redacted};

use crate::{
    approval::{answered, describe, state, time_left},
    prefix,
    terminal::{self, printable, tell},
};

#[derive(clap::Args)]
pub struct List {
    /// Also those that were answered, expired or withdrawn
    #[arg(short, long)]
    all: bool,
    /// Print everything about each, as a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Approve {
    /// Requests' ids, or the start of each
    #[arg(required_unless_present = "low_risk")]
    ids: Vec<String>,
    /// Also allow the same again, for as long as the sandbox exists
    #[arg(long)]
    sandbox: bool,
    /// Every waiting request whose risk is low
    #[arg(long, conflicts_with = "ids")]
    low_risk: bool,
}

#[derive(clap::Args)]
pub struct Deny {
    /// Requests' ids, or the start of each
    #[arg(required = true)]
    ids: Vec<String>,
    /// Tell the agent why, or what to do instead
    #[arg(short, long, value_name = "TEXT")]
    note: Option<String>,
}

pub fn list(manager: &Manager, args: &List) -> Result<()> {
    let approvals = manager.approvals(None, !args.all)?;
    if args.json {
        return Ok(terminal::write_json(&mut io::stdout().lock(), &redacted(&approvals))?);
    }
    approvals.iter().try_for_each(show)?;
    if approvals.is_empty() {
        tell(if args.all { "there are no requests" } else { "no request is waiting" });
    } else if !args.all {
        tell("answer with `belljar approve ID` or `belljar deny ID --note TEXT`");
    }
    Ok(())
}

pub async fn approve(manager: &Manager, args: &Approve) -> Result<()> {
    let mut chosen = named(manager, &args.ids)?;
    if args.low_risk {
        chosen = manager.approvals(None, true)?;
        let riskier = chosen.extract_if(.., |one| one.judgement.risk > Risk::Low).count();
        if riskier > 0 {
            tell(format_args!("riskier requests, which are left waiting: {riskier}"));
        } else if chosen.is_empty() {
            tell("no request is waiting");
        }
    }
    answer(manager, chosen, if args.sandbox { Choice::Sandbox } else { Choice::Once }, None).await
}

pub async fn deny(manager: &Manager, args: &Deny) -> Result<()> {
    answer(manager, named(manager, &args.ids)?, Choice::Deny, args.note.as_ref()).await
}

/// All names are checked before any request is answered.
fn named(manager: &Manager, names: &[String]) -> Result<Vec<Approval>> {
    let waiting = manager.approvals(None, true)?;
    let find = |name: &String| -> Result<_> {
        let only = prefix::only(waiting.clone(), |it| &it.id, name, "requests")?;
        Ok(only.map_or_else(|| manager.approval(name), Ok)?)
    };
    names.iter().map(find).collect()
}

async fn answer(
    manager: &Manager,
    approvals: Vec<Approval>,
    choice: Choice,
    note: Option<&String>,
) -> Result<()> {
    let (mut settled, count) = (Vec::new(), approvals.len());
    for Approval { id, .. } in approvals {
        match manager.answer(AnswerApproval { id, choice, note: note.cloned() }).await {
            Ok(approval) => settled.push(approval),
            Err(error) if count == 1 => return Err(error.into()),
            Err(error) => tell(error),
        }
    }
    settled.iter().try_for_each(show)?;
    ensure!(settled.len() == count, "only {} of {count} requests were answered", settled.len());
    Ok(())
}

fn show(approval: &Approval) -> io::Result<()> {
    let (approval, mut out) = (redacted(approval), io::stdout().lock());
    let status = match (state(&approval), answered(&approval)) {
        (state, Some(answer)) => format!("{state} {answer}"),
        ("waiting", _) => format!("waiting, denied in {}", time_left(&approval)),
        (state, None) => state.into(),
    };
    writeln!(out, "{}  sandbox {}  {}", approval.id, approval.sandbox, printable(&status))?;
    for (label, text) in describe(&approval) {
        writeln!(out, "  {label:8} {text}")?;
    }
    writeln!(out)
}
