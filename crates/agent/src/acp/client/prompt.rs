//! One prompt, from when it is sent until the agent has answered it.

use std::{collections::HashMap, pin::pin, time::Duration};

use belljar_protocol::{
    Error, Result,
    conversation::{Entry, Stop, Usage},
};
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    permission::{self, Grant},
    session::Session,
    transcript::Transcript,
};
use crate::{
    Turn,
    acp::{
        rpc::{Fault, Message},
        schema::{PermissionOption, RequestPermissionRequest, SessionNotification, SessionUpdate},
    },
};

const MAX_QUESTIONS: usize = 64;
/// An agent that has not answered this long after it was told to stop is ended.
const GRACE: Duration = Duration::from_secs(8);

/// A request for permission.
struct Question {
    id: Value,
    call: String,
    options: Vec<PermissionOption>,
}

type Decision = Result<Result<Grant, String>>;

struct Prompt<'a> {
    session: &'a mut Session,
    turn: &'a Turn,
    transcript: Transcript<'a>,
    /// By their ids, as JSON.
    questions: HashMap<String, Question>,
    decisions: FuturesUnordered<BoxFuture<'a, (String, Decision)>>,
    /// By call, until that has ended.
    grants: HashMap<String, Grant>,
    /// Why the agent was told to stop.
    stopping: Option<Stop>,
}

pub async fn run(session: &mut Session, turn: &Turn, texts: Vec<String>) -> Result<Stop> {
    let blocks: Vec<_> = texts.iter().map(|text| json!({ "type": "text", "text": text })).collect();
    turn.save_state(&session.saved)?;
    let params = json!({ "sessionId": session.saved.id, "prompt": blocks });
    let asked = session.process.ask("session/prompt", params);
    let mut prompt = Prompt {
        session,
        turn,
        transcript: Transcript::new(turn),
        questions: HashMap::new(),
        decisions: FuturesUnordered::new(),
        grants: HashMap::new(),
        stopping: None,
    };
    let outcome = prompt.follow(asked).await;
    prompt.transcript.flush()?;
    let Some(outcome) = outcome? else {
        prompt.session.process.kill().await;
        return Ok(prompt.stopping.unwrap_or(Stop::Interrupted));
    };
    // Codex answers a cancel and lets its command run on. The next turn takes up its session.
    if prompt.stopping.is_some() && prompt.transcript.has_open_call() {
        prompt.session.process.kill().await;
    } else if outcome.is_ok() || prompt.stopping.is_some() {
        prompt.session.saved.known = turn.history(<[Entry]>::len);
        turn.save_state(&prompt.session.saved)?;
    }
    prompt.conclude(outcome)
}

impl Prompt<'_> {
    /// `None` if the agent goes on although it was told to stop.
    async fn follow(&mut self, asked: u64) -> Result<Option<Result<Value, Fault>>> {
        let turn = self.turn;
        // It begins when it is first polled.
        let mut grace = pin!(async { sleep(GRACE).await });
        loop {
            let (goes_on, is_between_calls) =
                (self.stopping.is_none(), !self.transcript.has_open_call());
            tokio::select! {
                biased;
                () = turn.cancelled.cancelled(), if goes_on => self.stop(Stop::Interrupted),
                () = turn.pausing.cancelled(), if goes_on && is_between_calls => self.stop(Stop::Paused),
                () = &mut grace, if !goes_on => return Ok(None),
                Some((question, decision)) = self.decisions.next() => self.settle(&question, decision?)?,
                message = self.session.process.next() => match message? {
                    Message::Response { id, outcome } if id == asked => return Ok(Some(outcome)),
                    Message::Request { id, method, params } if method == "session/request_permission" => {
                        self.hear(id, params)?;
                    }
                    Message::Request { id, .. } => self.session.process.decline(id),
                    Message::Notification { method, params } if method == "session/update" => {
                        self.update(params)?;
                    }
                    _ => {}
                },
            }
        }
    }

    /// Kinds of update that are not known here are no error.
    fn update(&mut self, params: Value) -> Result<()> {
        let Ok(SessionNotification { update, .. }) = serde_json::from_value(params) else {
            return Ok(());
        };
        if let SessionUpdate::UsageUpdate(usage) = &update
            && let Some(total) = usage.cost.as_ref().filter(|cost| cost.currency == "USD")
            && total.amount > self.session.cost
        {
            let cost = Some(total.amount - std::mem::replace(&mut self.session.cost, total.amount));
            self.transcript.flush()?;
            self.transcript.emit(Entry::Usage(Usage { cost, ..Usage::default() }))?;
        }
        if let Some(call) = self.transcript.take(update)? {
            self.end_call(&call);
        }
        Ok(())
    }

    fn end_call(&mut self, call: &str) {
        self.grants.remove(call);
        if let Some(stop) = self.turn.exhausted().filter(|_| !self.transcript.has_open_call()) {
            self.stop(stop);
        }
    }

    fn hear(&mut self, id: Value, params: Value) -> Result<()> {
        let request = match serde_json::from_value::<RequestPermissionRequest>(params) {
            Ok(request) if self.stopping.is_none() && self.decisions.len() < MAX_QUESTIONS => {
                request
            }
            _ => {
                self.respond(id, permission::cancelled());
                return Ok(());
            }
        };
        self.transcript.count(&(&id, &request.options))?;
        let call = request.tool_call.tool_call_id.to_string();
        let intent = permission::intent(self.transcript.before_permission(request.tool_call)?);
        let (key, turn) = (id.to_string(), self.turn);
        self.questions.insert(key.clone(), Question { id, call, options: request.options });
        self.decisions.push(Box::pin(async move { (key, permission::decide(turn, intent).await) }));
        Ok(())
    }

    fn settle(&mut self, question: &str, decision: Result<Grant, String>) -> Result<()> {
        let Some(Question { id, call, options }) = self.questions.remove(question) else {
            return Ok(());
        };
        self.respond(id, permission::answer(&options, decision.is_ok()));
        match decision {
            Ok(grant) if self.transcript.is_open(&call) => drop(self.grants.insert(call, grant)),
            // Nothing would end it before the turn does.
            Ok(_) => {}
            Err(reason) => {
                self.transcript.end_call(&call, Some(reason), true)?;
                self.end_call(&call);
            }
        }
        Ok(())
    }

    fn stop(&mut self, why: Stop) {
        if self.stopping.is_none() {
            self.stopping = Some(why);
            let cancel = Message::notification(
                "session/cancel",
                json!({ "sessionId": self.session.saved.id }),
            );
            self.session.process.send(cancel);
            self.decisions.clear();
            for question in std::mem::take(&mut self.questions).into_values() {
                self.respond(question.id, permission::cancelled());
            }
        }
    }

    fn respond(&mut self, id: Value, result: Value) {
        self.session.process.send(Message::Response { id, outcome: Ok(result) });
    }

    fn conclude(self, outcome: Result<Value, Fault>) -> Result<Stop> {
        // An agent that watches its cost itself reports the limit as a failure.
        let spent = self.turn.exhausted().filter(|stop| *stop == Stop::CostBudget);
        let result = match (outcome, self.stopping.or(spent)) {
            (Ok(result), _) => result,
            // Some agents report a cancelled request to their model as a failure.
            (Err(_), Some(stop)) => return Ok(stop),
            (Err(fault), None) => return Err(self.session.process.explain(&fault)),
        };
        // Not yet a stable part of the protocol, but the usual agents send it.
        if let Some(usage) = result.get("usage").filter(|usage| usage.is_object()) {
            let count = |name: &str| usage[name].as_u64().unwrap_or_default().min(u32::MAX.into());
            self.turn.emit(Entry::Usage(Usage {
                input_tokens: count("inputTokens")
                    + count("cachedReadTokens")
                    + count("cachedWriteTokens"),
                cached_tokens: count("cachedReadTokens"),
                output_tokens: count("outputTokens"),
                ..Usage::default()
            }))?;
        }
        match (result["stopReason"].as_str(), self.stopping) {
            (_, Some(stop)) => Ok(stop),
            (Some("refusal"), _) => Ok(Stop::Refused),
            (Some("cancelled"), _) => Ok(Stop::Interrupted),
            (Some("max_turn_requests"), _) => Ok(spent.unwrap_or(Stop::StepBudget)),
            (Some("max_tokens"), _) => {
                Err(Error::failed("the model's answer reached its length limit"))
            }
            _ => Ok(Stop::Finished),
        }
    }
}
