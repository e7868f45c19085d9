//! Answers a tool's caller. One whose server waits for a person is told so, and the call goes on
//! until a repeat takes it up again.

use std::{future::pending, time::Duration};

use belljar_protocol::{
    AnyOperation, Subject,
    hub::{CallTool, CallUpdate},
    wire::{self, Body},
};
use futures_util::stream;
use http::Response;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

use super::lock;
use crate::{door::Visit, owner::Lease};

/// An answer that comes this soon spares the caller a second call.
const PROMPTLY: Duration = Duration::from_secs(1);
/// Below the time after which common clients give up on a call.
const LONGEST_JOIN: Duration = Duration::from_secs(25);
/// Later, the same call is no repeat of one that has ended.
const KEPT_FOR: Duration = Duration::from_mins(30);
const MAX_LEFT: usize = 16;
const COME_BACK: &str = "The call goes on. Repeat this exact call for its result; it runs once.";

/// The caller's end of a call. Dropping it cancels the call.
pub struct Call {
    identity: blake3::Hash,
    updates: mpsc::Receiver<CallUpdate>,
    waiting: watch::Receiver<Option<String>>,
    /// What its caller last heard that it waits for, and when.
    told: Option<(String, Instant)>,
}

impl Call {
    pub fn new(
        visit: &Visit,
        call: &CallTool,
        updates: mpsc::Receiver<CallUpdate>,
        waiting: watch::Receiver<Option<String>>,
    ) -> Self {
        Self { identity: identity(visit, call), updates, waiting, told: None }
    }

    pub fn answer(self, lease: Lease) -> Response<Body> {
        let lines = stream::unfold(Some((self, lease)), async |state| {
            let (mut call, lease) = state?;
            let known = call.told.as_ref().map(|(text, _)| text.as_str());
            let next = tokio::select! {
                biased;
                update = call.updates.recv() => Ok(update?),
                text = keeps_waiting(&mut call.waiting, known) => Err(text),
            };
            let (update, state) = match next {
                Ok(update) => (update, Some((call, lease))),
                Err(text) => (call.leave(&lease, text), None),
            };
            Some((Ok([wire::to_json(&update), b"\n".into()].concat().into()), state))
        });
        wire::response("application/jsonl", wire::streamed(lines))
    }

    fn leave(mut self, lease: &Lease, text: String) -> CallUpdate {
        let result = failure(&format!("{text}\n{COME_BACK}"));
        self.told = Some((text, Instant::now()));
        let mut left = lock(&lease.hub.left);
        if left.len() == MAX_LEFT {
            left.remove(0);
        }
        left.push(self);
        CallUpdate::Done(result)
    }

    fn is_forgotten(&self) -> bool {
        self.updates.is_closed() && self.told.as_ref().is_some_and(|it| it.1.elapsed() > KEPT_FOR)
    }
}

/// The answer to `operation`, if it repeats a call that was left. Nothing runs anew, so the guard
/// has nothing to judge.
pub fn rejoin(visit: &Visit, operation: &AnyOperation) -> Option<Response<Body>> {
    let mut left = lock(&visit.lease.hub.left);
    left.retain(|call| !call.is_forgotten());
    let subject = (!left.is_empty()).then(|| operation.parameters.subject());
    let Some(Subject::Tool(repeat)) = subject else { return None };
    let wanted = identity(visit, repeat);
    let first = left.extract_if(.., |call| call.identity == wanted).next()?;
    Some(first.answer(visit.lease.clone()))
}

/// MCP's result of a call that failed.
pub fn failure(cause: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": cause }], "isError": true })
}

fn identity(visit: &Visit, call: &CallTool) -> blake3::Hash {
    blake3::hash(&wire::to_json(&(&*visit.actor, call)))
}

/// Returns what the call waits for, once a caller who has heard of `known` should be answered.
async fn keeps_waiting(
    waiting: &mut watch::Receiver<Option<String>>,
    known: Option<&str>,
) -> String {
    loop {
        let now = waiting.borrow_and_update().clone();
        let change = async {
            if waiting.changed().await.is_err() {
                // Its result is on the way.
                pending::<()>().await;
            }
        };
        let Some(text) = now else {
            change.await;
            continue;
        };
        let patience = if known == Some(&text) { LONGEST_JOIN } else { PROMPTLY };
        if timeout(patience, change).await.is_err() {
            return text;
        }
    }
}
