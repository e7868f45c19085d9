//! Admits commands, and keeps what is needed of those that are judged again before they start.

use belljar_protocol::{
    Result,
    verdict::{Judgement, Verdict},
};

use super::{
    Admission, Guard,
    actions::{Action, Call},
    words,
};
use crate::audit::redact;

/// A command until the guest says where it would run.
pub struct Held {
    /// As it was sent.
    pub text: String,
    /// With stand-ins for what bash runs before it.
    pub judged: String,
    /// With the call's variables, for whoever approves.
    pub shown: String,
    /// With no folder and no variables. It is recorded if the guest never asks.
    pub judgement: Judgement,
}

impl Guard {
    /// Only the guest knows a session's folder and variables. Most commands are allowed whatever
    /// they are; the others are held until the guest has told us.
    pub(super) fn admit_command(
        &self,
        call: Call,
        text: String,
        variables: &[(&str, Option<&str>)],
        argv: Option<&[String]>,
    ) -> Result<Admission> {
        let judged = startup(variables) + &text;
        let mut judgement = self.policy().judge_text(&self.scope, &judged);
        if let Some(argv @ [program, ..]) = argv {
            judgement = self.spare_agent(judgement, program, argv);
        }
        let mut action = if judgement.verdict == Verdict::Allow {
            let seq = self.record_action(&call, Some(text), None, &judgement)?;
            Action::recorded(call, seq)
        } else {
            let shown = settings(variables) + &text;
            Action::held(call, Held { text, judged, shown, judgement })
        };
        action.is_script = argv.is_none();
        Ok(Admission::Command(self.actions().add(action)))
    }

    /// Records a held command that ends before the guest has asked about it, as a repeat does.
    pub(super) fn record_unheard(&self, action: u64) {
        if let Some(action) = self.actions().get(action)
            && let Some(Held { text, judgement, .. }) = action.held.take()
        {
            action.seq = self.record_action(&action.call, Some(text), None, &judgement).ok();
        }
    }
}

/// Shell text for the code that bash takes from these variables. In a subshell, it leaves what is
/// known of the command as it is.
fn startup(variables: &[(&str, Option<&str>)]) -> String {
    let names = variables.iter().filter(|(_, value)| value.is_some_and(|value| !value.is_empty()));
    let steps = names.filter_map(|(name, _)| match *name {
        "BASH_ENV" => Some(r#"(. "$BASH_ENV"); "#),
        name => name.starts_with("BASH_FUNC_").then_some(r#"(eval "$BASH_FUNC"); "#),
    });
    steps.collect()
}

/// A line for each variable. A request is stored, so it gets no secret.
fn settings(variables: &[(&str, Option<&str>)]) -> String {
    let line = |&(name, value): &(&str, Option<&str>)| match value {
        None => format!("unset {}\n", words::shell_text(&[name])),
        Some(value) => {
            let value = if redact::is_secret_name(name) { redact::MASK } else { value };
            format!("export {}={}\n", words::shell_text(&[name]), words::shell_text(&[value]))
        }
    };
    variables.iter().map(line).collect()
}
