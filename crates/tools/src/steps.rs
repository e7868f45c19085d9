//! What the agent's own commands and calls changed, and taking that back.

use std::fmt::Write;

use belljar_protocol::{
    Operation, Result,
    checkpoint::{ChangeKind, DiffOwnSteps, UndoOwnStep},
};

use crate::{Outcome, Sandbox, catalog::Catalog};

const LISTED: usize = 50;

pub fn add_tools(tools: &mut Catalog) {
    tools.add_operation::<DiffOwnSteps>(
        "sandbox_diff",
        "List your recent steps, which are the commands and calls that changed the workspace, and \
         show one as a patch. Covers files that git ignores.",
    );
    tools.add(
        "sandbox_undo",
        "Take back one of your steps in the workspace, deletions included. Repeat it to go further \
         back. Files that changed again since are left as they are.",
        &[UndoOwnStep::INFO],
        undo,
    );
}

async fn undo(sandbox: Sandbox, call: UndoOwnStep) -> Result<Outcome> {
    let undone = sandbox.call(call).await?.data;
    let mut text = String::new();
    for step in &undone.steps {
        _ = writeln!(text, "Undo of step {}: {}", step.step, step.title);
    }
    let changed = undone.changes.paths.iter().map(|entry| match entry.change {
        ChangeKind::Added => format!("restored {}", entry.path),
        ChangeKind::Modified => format!("reverted {}", entry.path),
        ChangeKind::Deleted => format!("removed {}", entry.path),
    });
    let conflicts =
        undone.conflicts.iter().map(|path| format!("left, as it changed since: {path}"));
    let problems =
        undone.problems.iter().map(|it| format!("not restored: {}: {}", it.path, it.reason));
    let lasting = undone.irreversible.iter().map(|what| format!("cannot be taken back: {what}"));
    let lines: Vec<_> = conflicts.chain(problems).chain(lasting).chain(changed).collect();
    for line in lines.iter().take(LISTED) {
        _ = writeln!(text, "{line}");
    }
    match lines.len() {
        0 => text += "Nothing had to change.\n",
        1..=LISTED => {}
        _ => text += "and more\n",
    }
    let is_whole = undone.conflicts.is_empty() && undone.problems.is_empty();
    Ok(Outcome::text(text).failed_if(!is_whole))
}
