//! Answers an agent in the sandbox that asks before it acts.

use std::sync::Arc;

use belljar_policy::{FileEffect, Scope};
use belljar_protocol::{
    Operation, Result,
    approval::About,
    guard::Ending,
    permission::{AskPermission, Intent, Permission},
    verdict::Judgement,
    wire::{self, Body},
};
use futures_util::{StreamExt, stream};
use http::Response;

use super::{
    Guard,
    actions::{Action, Call},
    approvals::{Asked, Question, Request},
    words,
};
use crate::door::Visit;

/// Lasts for as long as the caller listens.
struct Hearing {
    guard: Arc<Guard>,
    action: u64,
    request: Option<Request>,
}

impl Drop for Hearing {
    fn drop(&mut self) {
        self.request.iter().for_each(|request| self.guard.approvals.withdraw(request));
        self.guard.end(self.action, Ending { status: "completed".into(), ..Ending::default() });
    }
}

pub async fn ask(visit: Visit, asked: AskPermission) -> Result<Response<Body>> {
    let (guard, actor) = (visit.lease.guard.clone(), visit.actor);
    let (about, subject, judgement) = guard.judge_intent(&asked.intent);
    let parameters = serde_json::json!(asked.intent);
    let call = Call { actor: actor.clone(), operation: AskPermission::INFO.name, parameters };
    let seq = guard.record_action(&call, Some(subject.clone()), None, &judgement)?;
    let action = guard.actions().add(Action::recorded(call, seq)).action;

    let mut hearing = Hearing { guard: guard.clone(), action, request: None };
    let mut outcome = Ok(());
    if judgement.verdict.stops() {
        let (action, judgement) = (Some(seq), judgement.clone());
        let question = Question { about, actor, action, subject, folder: None, judgement };
        outcome = match guard.approvals.ask(question) {
            Asked::Granted => Ok(()),
            Asked::Refused(reason) => Err(reason),
            Asked::Waiting(request) => hearing.request.insert(request).outcome().await,
        };
    }
    let permission = match outcome {
        Ok(()) => {
            if let Some(action) = guard
                .actions()
                .get(action)
                .filter(|_| judgement.verdict.stops() && matches!(asked.intent, Intent::Run(_)))
            {
                (action.approved, action.vouches) = (Some(judgement), true);
            }
            Permission::Granted
        }
        Err(reason) => {
            let output = reason.clone();
            guard.end(action, Ending { status: "refused".into(), output, ..Ending::default() });
            Permission::Refused(reason)
        }
    };
    let line = [wire::to_json(&permission), vec![b'\n']].concat();
    let body = stream::iter([line]).chain(stream::pending()).map(move |line| {
        let _held = &hearing;
        Ok(line.into())
    });
    Ok(wire::response("application/jsonl", wire::streamed(body)))
}

impl Guard {
    fn judge_intent(&self, intent: &Intent) -> (About, String, Judgement) {
        // A command may run in another folder by now. The gate sees it there.
        let scope = Scope { folder: Some(self.workspace().into()), ..self.scope.clone() };
        let command = |text: String| {
            let judgement = self.policy().judge_text(&scope, &text);
            (About::Command, text, judgement)
        };
        let files = |verb: &str, effect, paths: &[String]| {
            let touched: Vec<_> = paths.iter().map(|path| (effect, path)).collect();
            let subject = format!("{verb} {}", words::shell_text(paths));
            (About::File, subject, self.policy().judge_file(&scope, &touched))
        };
        match intent {
            Intent::Run(text) => command(text.clone()),
            Intent::Use(tool) => command(words::shell_text(&["agent-tool", tool])),
            Intent::Read(paths) => files("read", FileEffect::Read, paths),
            Intent::Write(paths) => files("write", FileEffect::Write, paths),
            Intent::Delete(paths) => files("delete", FileEffect::Delete, paths),
        }
    }
}
