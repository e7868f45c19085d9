//! A tool's call, once the guard has admitted it: one step, and its end in the log.

use std::{sync::Arc, time::Duration};

use belljar_protocol::{
    Error, Result,
    guard::{Ending, MAX_OUTPUT},
    hub::{CallTool, CallUpdate, HoldStep},
    wire::Body,
};
use http::Response;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

use super::{notes::Notes, server::Server, step::Step};
use crate::{
    door::Visit,
    guard::follow::{Followed, failure},
};

/// Below the minute after which most clients give up.
const START_PATIENCE: Duration = Duration::from_secs(30);
const UNSENT_UPDATES: usize = 64;

type Updates = mpsc::Sender<CallUpdate>;
/// What the server waits for a person to approve.
type Waiting = watch::Sender<Option<String>>;

pub async fn call(visit: Visit, call: CallTool) -> Result<Response<Body>> {
    let server = visit.lease.hub.named(&call.server).and_then(|server| {
        let CallTool { server: name, tool, .. } = &call;
        let unknown =
            || Error::not_found(format_args!("the MCP server {name} has no tool {tool:?}"));
        (server.definition.is_err() || server.offers(tool)).then_some(server).ok_or_else(unknown)
    });
    let server = server.inspect_err(|error| end(&visit, "failed", error.to_string()))?;
    let ((updates, receiver), (waiting, waits)) =
        (mpsc::channel(UNSENT_UPDATES), watch::channel(None));
    let answer =
        Followed::new(&visit.actor, &call, receiver, waits).answer(visit.lease.guard.clone());
    tokio::spawn(async move {
        let result = carry_out(&visit, server, call, &updates, waiting).await;
        let result = result.unwrap_or_else(|cause| failure(&cause));
        let status = if result["isError"] == true { "failed" } else { "completed" };
        end(&visit, status, text_of(&result));
        // A result that nobody fetches must not keep the sandbox awake.
        drop(visit);
        updates.send(CallUpdate::Done(result)).await.ok();
    });
    Ok(answer)
}

async fn carry_out(
    visit: &Visit,
    server: Arc<Server>,
    call: CallTool,
    updates: &Updates,
    waiting: Waiting,
) -> std::result::Result<Value, String> {
    let prepare = async {
        let connection = server.connection(START_PATIENCE).await?;
        let Some(checkpoints) = visit.lease.checkpoints.as_ref().filter(|_| server.is_inside())
        else {
            return Ok((connection, None));
        };
        checkpoints.finish_interrupted(visit).await;
        let hold = HoldStep { title: call.label(), action: visit.action };
        Ok::<_, String>((connection, Some(Step::begin(visit.lease.guest(), hold).await?)))
    };
    let left = || "the caller left before the answer".to_owned();
    let (connection, step) = tokio::select! {
        prepared = prepare => prepared?,
        () = updates.closed() => return Err(left()),
    };
    let limit = server.timeout();
    let give_up = async {
        tokio::select! {
            () = runs_for(limit, &connection.notes, waiting) => format!("no answer in {} s", limit.as_secs_f64()),
            () = updates.closed() => left(),
        }
    };
    // A caller that lags misses some progress, and never the result.
    let report = |progress| _ = updates.try_send(CallUpdate::Progress(progress));
    let result = connection.call(call, report, give_up).await;
    if let Some(step) = step {
        step.end().await;
    }
    result.map_err(|cause| format!("the MCP server {} failed: {cause}", server.name))
}

/// Returns once `limit` has passed, not counting the time that the server waits for a person.
async fn runs_for(mut limit: Duration, notes: &Notes, waiting: Waiting) {
    loop {
        let began = Instant::now();
        let Ok(mut now) = timeout(limit, notes.waiting_other_than(None)).await else { return };
        limit = limit.saturating_sub(began.elapsed());
        while let Some(text) = now {
            waiting.send_replace(Some(text.clone()));
            now = notes.waiting_other_than(Some(&text)).await;
        }
        waiting.send_replace(None);
    }
}

fn end(visit: &Visit, status: &str, mut output: String) {
    output.truncate(output.floor_char_boundary(MAX_OUTPUT));
    let ending = Ending { status: status.into(), output, ..Ending::default() };
    visit.action.into_iter().for_each(|action| visit.lease.guard.end(action, ending.clone()));
}

fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().into_iter().flatten();
    blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}
