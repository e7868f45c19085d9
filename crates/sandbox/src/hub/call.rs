//! A tool's call, once the guard has admitted it: one step, and its end in the log.

use std::{sync::Arc, time::Duration};

use belljar_protocol::{
    Error, Result,
    guard::{Ending, MAX_OUTPUT},
    hub::{CallTool, CallUpdate, HoldStep},
    wire::{self, Body},
};
use http::Response;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};

use super::{server::Server, step::Step};
use crate::door::Visit;

/// Below the minute after which most clients give up.
const START_PATIENCE: Duration = Duration::from_secs(30);
const UNSENT_UPDATES: usize = 64;

type Updates = mpsc::Sender<CallUpdate>;

pub async fn call(visit: Visit, call: CallTool) -> Result<Response<Body>> {
    let server = visit.lease.hub.named(&call.server).and_then(|server| {
        let CallTool { server: name, tool, .. } = &call;
        let unknown =
            || Error::not_found(format_args!("the MCP server {name} has no tool {tool:?}"));
        (server.definition.is_err() || server.offers(tool)).then_some(server).ok_or_else(unknown)
    });
    let server = server.inspect_err(|error| end(&visit, "failed", error.to_string()))?;
    let (updates, mut receiver) = mpsc::channel(UNSENT_UPDATES);
    tokio::spawn(async move {
        let result = carry_out(&visit, server, call, &updates).await.unwrap_or_else(
            |cause| json!({ "content": [{ "type": "text", "text": cause }], "isError": true }),
        );
        let status = if result["isError"] == true { "failed" } else { "completed" };
        end(&visit, status, text_of(&result));
        updates.send(CallUpdate::Done(result)).await.ok();
    });
    let lines = futures_util::stream::poll_fn(move |context| {
        let line = |update| Ok([wire::to_json(&update), b"\n".into()].concat().into());
        receiver.poll_recv(context).map(|update| update.map(line))
    });
    Ok(wire::response("application/jsonl", wire::streamed(lines)))
}

async fn carry_out(
    visit: &Visit,
    server: Arc<Server>,
    call: CallTool,
    updates: &Updates,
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
            () = sleep(limit) => format!("no answer in {} s", limit.as_secs_f64()),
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

fn end(visit: &Visit, status: &str, mut output: String) {
    output.truncate(output.floor_char_boundary(MAX_OUTPUT));
    let ending = Ending { status: status.into(), output, ..Ending::default() };
    visit.action.into_iter().for_each(|action| visit.lease.guard.end(action, ending.clone()));
}

fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().into_iter().flatten();
    blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}
