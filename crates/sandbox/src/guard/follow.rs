//! Answers a tool's caller. One whose server waits for a person is told so, and the call goes on
//! until a repeat takes it up again.

use std::{future::pending, sync::Arc, time::Duration};

use belljar_protocol::{
    guard::LONGEST_JOIN,
    hub::{CallTool, CallUpdate},
    lock,
    wire::{self, Body},
};
use futures_util::stream;
use http::Response;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

use super::Guard;

/// An answer that comes this soon spares the caller a second call.
const PROMPTLY: Duration = Duration::from_secs(1);
/// Later, the same call is no repeat of one that has ended.
const KEPT_FOR: Duration = Duration::from_mins(30);
const MAX_LEFT: usize = 16;
const COME_BACK: &str = "The call goes on. Repeat this exact call for its result; it runs once.";

/// The caller's end of a call. Dropping it cancels the call.
pub struct Followed {
    identity: blake3::Hash,
    updates: mpsc::Receiver<CallUpdate>,
    waiting: watch::Receiver<Option<String>>,
    /// What its caller last heard that it waits for, and when.
    told: Option<(String, Instant)>,
}

impl Followed {
    pub fn new(
        actor: &str,
        call: &CallTool,
        updates: mpsc::Receiver<CallUpdate>,
        waiting: watch::Receiver<Option<String>>,
    ) -> Self {
        Self { identity: identity(actor, call), updates, waiting, told: None }
    }

    pub fn answer(self, guard: Arc<Guard>) -> Response<Body> {
        let lines = stream::unfold(Some((self, guard)), async |state| {
            let (mut call, guard) = state?;
            let known = call.told.as_ref().map(|(text, _)| text.as_str());
            let next = tokio::select! {
                biased;
                update = call.updates.recv() => Ok(update?),
                text = keeps_waiting(&mut call.waiting, known) => Err(text),
            };
            let (update, state) = match next {
                Ok(update) => (update, Some((call, guard))),
                Err(text) => (call.leave(&guard, text), None),
            };
            Some((Ok([wire::to_json(&update), b"\n".into()].concat().into()), state))
        });
        wire::response("application/jsonl", wire::streamed(lines))
    }

    fn leave(mut self, guard: &Guard, text: String) -> CallUpdate {
        let result = failure(&format!("{text}\n{COME_BACK}"));
        self.told = Some((text, Instant::now()));
        let mut left = lock(&guard.left);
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

impl Guard {
    /// The answer to `repeat`, if its caller left the same call. Nothing runs anew then, so there
    /// is nothing to judge.
    pub(super) fn rejoin(
        self: &Arc<Self>,
        actor: &str,
        repeat: &CallTool,
    ) -> Option<Response<Body>> {
        let mut left = lock(&self.left);
        left.retain(|call| !call.is_forgotten());
        let wanted = (!left.is_empty()).then(|| identity(actor, repeat))?;
        let first = left.extract_if(.., |call| call.identity == wanted).next()?;
        Some(first.answer(self.clone()))
    }
}

/// MCP's result of a call that failed.
pub fn failure(cause: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": cause }], "isError": true })
}

fn identity(actor: &str, call: &CallTool) -> blake3::Hash {
    blake3::hash(&wire::to_json(&(actor, call)))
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
