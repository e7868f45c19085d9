//! File calls pass the same path rules as commands.
//!
//! One that needs approval is not kept waiting, as an upload's bytes or a read's answer have
//! nowhere to stay. Its caller repeats it, which joins the request and runs once it is approved.

use std::{any::Any, time::Duration};

use belljar_policy::FileEffect;
use belljar_protocol::{
    AnyOperation, Code, Error, Reply, Result, Shape, Touch, WORKSPACE,
    approval::About,
    convert::ConvertToMarkdown,
    file::{FileError, FileErrorType},
    guard::{Ending, LONGEST_JOIN, Pass, ResolveLinks},
    verdict::Judgement,
    wire::{self, Body},
};
use hyper::client::conn::http2::SendRequest;
use tokio::time::timeout;

use super::{
    Admission, Guard,
    actions::{Action, Call},
    approvals::{Asked, Question},
    words,
};
use crate::door;

/// Why a call does not run now.
pub(super) struct Stop {
    pub reason: String,
    waiting: bool,
}

impl Guard {
    /// Only a conversion takes a relative path. It starts at the workspace, which `host` moves.
    pub(super) fn place(
        &self,
        operation: &AnyOperation,
        touched: Vec<(Touch, String)>,
    ) -> Vec<(Touch, String)> {
        let parameters: &dyn Any = &*operation.parameters;
        let uri = parameters.downcast_ref::<ConvertToMarkdown>().map(|call| call.uri.trim());
        let placed = |(touch, path): (Touch, String)| match uri {
            Some(uri) if path == format!("{WORKSPACE}/{uri}") => {
                (touch, format!("{}/{uri}", self.workspace()))
            }
            _ => (touch, path),
        };
        touched.into_iter().map(placed).collect()
    }

    /// Puts what the paths lead to ahead of them, where it differs and the policy could mind.
    pub(super) async fn follow_links(
        &self,
        guest: SendRequest<Body>,
        touched: Vec<(Touch, String)>,
    ) -> Result<Vec<(Touch, String)>> {
        let (policy, reads) = (self.policy(), touched.iter().all(|(it, _)| *it == Touch::Read));
        if policy.is_off() || reads && !policy.minds_read_paths() {
            return Ok(touched);
        }
        let paths = touched.iter().map(|(touch, path)| (path.clone(), *touch != Touch::Delete));
        let answer = door::send(guest, ResolveLinks { paths: paths.collect() }, None).await?;
        let real: Reply<Vec<String>> = wire::read_json(answer.into_body()).await?;
        let real = touched.iter().map(|(touch, _)| *touch).zip(real.data);
        let behind: Vec<_> = real.filter(|real| !touched.contains(real)).collect();
        Ok([behind, touched].concat())
    }

    pub(super) async fn admit_file_call(
        &self,
        operation: &AnyOperation,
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
        let paths: Vec<_> = touched.into_iter().map(|(_, path)| path).collect();
        let Stop { reason, waiting } =
            match self.clear(call, seq, judgement, || describe(operation, &paths)).await {
                Ok(pass) => return Ok(Admission::Call(pass)),
                Err(stop) => stop,
            };
        // The results of other operations have no place for a failure.
        let has_file_errors = operation.info.name.starts_with("file.");
        if operation.info.shape == Shape::Download || !has_file_errors {
            return Err(Error::new(Code::Forbidden, reason));
        }
        let path = paths.into_iter().next_back().unwrap_or_default();
        let error = FileError::new(
            operation.info.name,
            path,
            reason.clone(),
            FileErrorType::PermissionDenied,
        );
        let reply =
            FileError { retryable: waiting, ..error }.into_reply::<()>().with_hint(Some(reason));
        Ok(Admission::Answered(wire::json_response(&reply)))
    }

    /// A script that later commands will source is judged as sourcing it now.
    pub(super) async fn admit_sourced(
        &self,
        operation: &AnyOperation,
        call: Call,
        path: &str,
    ) -> Result<Admission> {
        let text = words::shell_text(&[".", path]);
        let judgement = self.policy().judge_text(&self.scope, &text);
        let seq = self.record_action(&call, Some(text), None, &judgement)?;
        let pass = self.clear(call, seq, judgement, || describe(operation, &[path.into()])).await;
        pass.map(Admission::Call).map_err(|stop| Error::new(Code::Forbidden, stop.reason))
    }

    /// Whether the policy lets the workspace's `path` be read unasked.
    pub fn may_read(&self, path: &str) -> bool {
        let policy = self.policy();
        !policy.minds_read_paths()
            || !policy.judge_file(&self.scope, &[(FileEffect::Read, path)]).verdict.stops()
    }

    /// For an admitted action whose paths became known only then.
    pub async fn clear_effects(
        &self,
        action: Option<u64>,
        subject: String,
        effects: &[(FileEffect, String)],
    ) -> Result<()> {
        let mut judgement = self.policy().judge_file(&self.scope, effects);
        if !judgement.verdict.stops() {
            return Ok(());
        }
        for command in &mut judgement.commands {
            command.effects.retain(|effect| effect.verdict.stops());
        }
        let (identity, (actor, action)) = (subject.clone(), self.origin(action));
        let question =
            Question { about: About::File, actor, action, subject, folder: None, judgement };
        let asked = self.ask_or_join(&identity, question).await;
        asked.map_err(|stop| Error::new(Code::Forbidden, stop.reason))
    }

    /// Asks about a recorded call if the policy says so, and ends it unless it may run. `describe`
    /// gives what it is about, what tells it from other calls, and what a person is shown.
    pub(super) async fn clear(
        &self,
        call: Call,
        seq: u64,
        judgement: Judgement,
        describe: impl FnOnce() -> (About, String, String),
    ) -> Result<Pass, Stop> {
        let actor = call.actor.clone();
        let pass = self.actions().add(Action::recorded(call, seq));
        if !judgement.verdict.stops() {
            return Ok(pass);
        }
        let (about, identity, subject) = describe();
        let question =
            Question { about, actor, action: Some(seq), subject, folder: None, judgement };
        let stop = self.ask_or_join(&identity, question).await.err();
        let Some(stop) = stop else { return Ok(pass) };
        let status = if stop.waiting { "waiting" } else { "refused" };
        let output = stop.reason.clone();
        self.end(pass.action, Ending { status: status.into(), output, ..Ending::default() });
        Err(stop)
    }

    async fn ask_or_join(&self, identity: &str, question: Question) -> Result<(), Stop> {
        let (reason, waiting) = match self.approvals.ask_jointly(identity, question) {
            (Asked::Granted, _) => return Ok(()),
            (Asked::Refused(reason), _) => (reason, false),
            (Asked::Waiting(request), joined) => {
                let patience = if joined { LONGEST_JOIN } else { Duration::ZERO };
                let outcome = timeout(patience, request.outcome()).await;
                match outcome.map(|outcome| (outcome, self.approvals.use_up(identity))) {
                    Ok((Ok(()), true)) => return Ok(()),
                    Ok((Ok(()), false)) => (words::USED_UP.into(), false),
                    Ok((Err(reason), _)) => (reason, false),
                    Err(_) => (words::waiting(&request.approval()), true),
                }
            }
        };
        Err(Stop { reason, waiting })
    }
}

fn describe(operation: &AnyOperation, paths: &[String]) -> (About, String, String) {
    let subject = format!("{} {}", operation.info.name, words::shell_text(paths));
    // With the subject, a link that leads elsewhere by now makes it another call.
    let identity = format!("{subject} {}", blake3::hash(&operation.parameters.to_json()));
    (About::File, identity, subject)
}
