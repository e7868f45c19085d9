//! What the guard tells a caller. A model reads it, so each text says what happened and what to do.

use belljar_protocol::{
    Error,
    approval::{About, Approval, ApprovalState},
    verdict::Judgement,
};

pub const USED_UP: &str =
    "belljar: not run, as an identical call has just run under the same approval.";

/// Only where it is true: a command line or an agent in the sandbox would start a second one.
pub const REPEAT: &str = " Repeating this exact call waits for it too, and does not run it twice.";

pub fn denied(judgement: &Judgement) -> String {
    format!("belljar: denied by policy. {}", judgement.reason)
}

pub fn unattended(judgement: &Judgement) -> String {
    format!(
        "belljar: denied, as it needs approval and nobody is there to give it. {}",
        judgement.reason
    )
}

pub fn too_many(judgement: &Judgement) -> String {
    format!(
        "belljar: denied, as too many requests are waiting for approval already. {}",
        judgement.reason
    )
}

pub fn unfinished(error: &belljar_policy::SyntaxError) -> String {
    format!("belljar: syntax error: unexpected EOF ({error}). No part of the command ran.")
}

pub fn unrecorded(error: &Error) -> String {
    format!("belljar: not run, as it could not be recorded: {error}")
}

pub fn waiting(approval: &Approval) -> String {
    let next = match approval.about {
        About::File | About::Tool => {
            "Repeat this exact call to wait for the answer; once approved, that call runs it."
        }
        _ => "It goes ahead by itself if approved. Wait for it.",
    };
    format!(
        "belljar: waiting for a person's approval (request {}, until {:.0}). {} {next}",
        approval.id, approval.expires_at, approval.judgement.reason,
    )
}

pub fn not_approved(approval: &Approval) -> String {
    let what =
        match (approval.state, approval.answer.as_ref().and_then(|answer| answer.note.as_ref())) {
            (ApprovalState::Expired, _) => {
                "denied, as nobody answered the request for approval in time.".into()
            }
            (ApprovalState::Withdrawn, _) => {
                "not run; the request for approval was withdrawn.".into()
            }
            (_, Some(note)) => format!("denied by a person, who wrote: \"{note}\""),
            (_, None) => {
                "denied by a person. Do not try another way to the same end without asking.".into()
            }
        };
    format!("belljar: {what} {}", approval.judgement.reason)
}

/// Shell text that runs exactly `argv`.
pub fn shell_text(argv: &[impl AsRef<str>]) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.join(argv.iter().map(AsRef::as_ref)).expect("only a NUL can be refused")
}
