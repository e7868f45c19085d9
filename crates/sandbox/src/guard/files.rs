//! File calls pass the same path rules as commands.
//!
//! One that needs approval is not kept waiting, as an upload's bytes or a read's answer have
//! nowhere to stay. Its caller repeats it, which joins the request and runs once it is approved.

use std::time::Duration;

use belljar_policy::FileEffect;
use belljar_protocol::{
    Code, Error, Operation, Result, Shape, Touch,
    approval::About,
    file::{FileError, FileErrorType},
    guard::Ending,
    wire,
};
use tokio::time::timeout;

use super::{
    Admission, Guard,
    actions::{Action, Call},
    approvals::{Asked, Question},
    words,
};

/// How long a repeated call waits for the answer; below the timeout of AIO's clients.
const JOIN_PATIENCE: Duration = Duration::from_secs(25);

impl Guard {
    pub(super) async fn admit_file_call<O: Operation>(
        &self,
        operation: &O,
        call: Call,
        touched: Vec<(Touch, String)>,
    ) -> Result<Admission> {
        let effect = |touch: &Touch| match touch {
            Touch::Read => FileEffect::Read,
            Touch::Write => FileEffect::Write,
            Touch::Delete => FileEffect::Delete,
        };
        let effects: Vec<_> = touched.iter().map(|(touch, path)| (effect(touch), path)).collect();
        let judgement = self.policy().judge_file(&self.scope, &effects);
        let seq = self.record_action(&call, None, None, &judgement)?;
        let actor = call.actor.clone();
        let pass = self.actions().add(Action::recorded(call, seq));
        if !judgement.verdict.stops() {
            return Ok(Admission::Call(pass));
        }

        let paths: Vec<_> = touched.into_iter().map(|(_, path)| path).collect();
        let subject = format!("{} {}", O::INFO.name, words::shell_text(&paths));
        let question = Question {
            about: About::File,
            actor,
            action: Some(seq),
            subject,
            folder: None,
            judgement,
        };
        let identity = format!("{} {}", O::INFO.name, blake3::hash(&wire::to_json(operation)));
        let (reason, waiting) = match self.approvals.ask_jointly(&identity, question) {
            (Asked::Granted, _) => return Ok(Admission::Call(pass)),
            (Asked::Refused(reason), _) => (reason, false),
            (Asked::Waiting(request), joined) => {
                let patience = if joined { JOIN_PATIENCE } else { Duration::ZERO };
                let outcome = timeout(patience, request.outcome()).await;
                match outcome.map(|outcome| (outcome, self.approvals.use_up(&identity))) {
                    Ok((Ok(()), true)) => return Ok(Admission::Call(pass)),
                    Ok((Ok(()), false)) => (words::USED_UP.into(), false),
                    Ok((Err(reason), _)) => (reason, false),
                    Err(_) => (words::waiting(&request.approval()), true),
                }
            }
        };

        let status = if waiting { "waiting" } else { "refused" };
        self.end(
            pass.action,
            Ending { status: status.into(), output: reason.clone(), ..Ending::default() },
        );
        if O::INFO.shape == Shape::Download {
            return Err(Error::new(Code::Forbidden, reason));
        }
        let path = paths.into_iter().next_back().unwrap_or_default();
        let error =
            FileError::new(O::INFO.name, path, reason.clone(), FileErrorType::PermissionDenied);
        let reply =
            FileError { retryable: waiting, ..error }.into_reply::<()>().with_hint(Some(reason));
        Ok(Admission::Stopped(wire::json_response(&reply)))
    }
}
