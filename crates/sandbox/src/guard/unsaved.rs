//! What happens to an action before which no checkpoint could be taken.

use belljar_protocol::{
    approval::About,
    guard::Decision,
    verdict::{Judgement, Risk, Verdict},
};
use futures_util::FutureExt;

use super::{
    Guard,
    approvals::{Asked, Question},
    words,
};

const RULE: &str = "no-checkpoint";
const MAX_TEXT: usize = 4096;

/// One answer for the whole sandbox covers all such questions.
pub fn is_about_checkpoint(judgement: &Judgement) -> bool {
    judgement.rule.as_deref() == Some(RULE) && judgement.commands.is_empty()
}

impl Guard {
    pub(super) fn unsaved(&self, action: Option<u64>, subject: &str, cause: &str) -> Question {
        let [subject, cause] =
            [subject, cause].map(|text| &text[..text.floor_char_boundary(MAX_TEXT)]);
        let reason = format!(
            "It could not be undone, as no checkpoint can be taken: {}. Free some space or move large paths \
             away, leave them out with --exclude or checkpoints.exclude, raise checkpoints.max_size, or approve \
             running without one.",
            cause.trim_end_matches('.')
        );
        let judgement = Judgement {
            verdict: Verdict::Ask,
            rule: Some(RULE.into()),
            reason,
            risk: Risk::High,
            ..Judgement::default()
        };
        let (actor, action) = self.origin(action);
        Question {
            about: About::Process,
            actor,
            action,
            subject: subject.into(),
            folder: None,
            judgement,
        }
    }

    /// A file call does not wait. Its caller repeats it, and one repeat uses the answer.
    pub(super) fn ask_without_waiting(&self, question: Question) -> Decision {
        let identity = format!("{RULE} {}", question.subject);
        match self.approvals.ask_jointly(&identity, Question { about: About::File, ..question }).0 {
            Asked::Granted => Decision::Proceed,
            Asked::Refused(reason) => Decision::Refuse(reason),
            Asked::Waiting(request) => match request.outcome().now_or_never() {
                None => Decision::Refuse(words::waiting(&request.approval())),
                Some(outcome) => {
                    self.approvals.use_up(&identity);
                    outcome.map_or_else(Decision::Refuse, |()| Decision::Proceed)
                }
            },
        }
    }
}
