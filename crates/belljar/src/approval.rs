//! How a request for approval reads, in a listing or a prompt.

use belljar_protocol::{
    approval::{About, Approval, ApprovalState, Choice},
    verdict::{EffectKind, JudgedEffect},
};
use jiff::Timestamp;

use crate::terminal::{duration, printable, shell_words};

/// Labelled lines, fit for a terminal. What stopped the request comes first, so that a long
/// command cannot push it out of sight.
pub fn describe(approval: &Approval) -> Vec<(&'static str, String)> {
    let judgement = &approval.judgement;
    let rule = judgement.rule.as_ref().map(|rule| format!(", by rule {rule}")).unwrap_or_default();
    let mut lines = vec![("Risk", format!("{}{rule}", judgement.risk))];
    let mut add = |label, texts: Vec<String>| {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        lines.extend(labels.zip(texts.iter().map(|text| printable(&text.replace('\t', "    ")))));
    };
    add("Why", judgement.reason.lines().map(Into::into).collect());

    let mut effects: Vec<_> = judgement.commands.iter().flat_map(|one| &one.effects).collect();
    effects.sort_by_key(|effect| (!effect.verdict.stops(), effect.kind == EffectKind::Read));
    let mut effects: Vec<_> = effects.into_iter().filter_map(effect).collect();
    effects.dedup();
    add("Effects", effects);
    let programs = judgement.granted_programs().join(", ");
    let reach = format!(
        "Approval for the sandbox allows any use of {programs} up to {} risk.",
        judgement.risk
    );
    add("Reach", Vec::from_iter((!programs.is_empty()).then_some(reach)));

    let label = match approval.about {
        About::Command => "Command",
        About::Process => "Process",
        About::File => "File",
        About::Connection => "Connect",
        About::Tool => "Tool",
    };
    add(label, approval.subject.lines().map(Into::into).collect());
    add("In", approval.folder.iter().cloned().collect());
    let programs: Vec<_> = judgement.commands.iter().filter(|one| !one.argv.is_empty()).collect();
    let words = shlex::split(&approval.subject).unwrap_or_default();
    let says_it_all = |argv: &[String]| {
        words.first().is_some_and(|name| argv[0].ends_with(name)) && argv[1..] == words[1..]
    };
    if !matches!(programs[..], [only] if says_it_all(&only.argv)) {
        let parsed =
            programs.iter().map(|one| format!("{:5} {}", one.verdict, shell_words(&one.argv)));
        add("Parsed", parsed.collect());
    }
    lines
}

fn effect(effect: &JudgedEffect) -> Option<String> {
    let verb = match effect.kind {
        EffectKind::Network => "contact",
        EffectKind::Hazard => "hazard:",
        other => other.as_str(),
    };
    Some(format!("{verb} {}", effect.target.as_ref()?))
}

pub fn state(approval: &Approval) -> &'static str {
    match approval.state {
        ApprovalState::Pending => "waiting",
        ApprovalState::Approved => "approved",
        ApprovalState::Denied => "denied",
        ApprovalState::Expired => "expired",
        ApprovalState::Withdrawn => "withdrawn",
    }
}

pub fn time_left(approval: &Approval) -> String {
    match Timestamp::now().duration_until(approval.expires_at).as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => duration(seconds.cast_unsigned() * 1000),
    }
}

/// Who answered, how and how fast.
pub fn answered(approval: &Approval) -> Option<String> {
    let answer = approval.answer.as_ref()?;
    let reach = match answer.choice {
        Choice::Once => "once ",
        Choice::Sandbox => "for this sandbox ",
        Choice::Deny => "",
    };
    let stamp = if answer.rubber_stamp { " (too fast to have read it)" } else { "" };
    let note = answer.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    Some(format!("{reach}by {} after {}{stamp}{note}", answer.by, duration(answer.took_ms)))
}
