//! Makes a step of a third-party MCP server's work on one call.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use belljar_protocol::{
    Code, Error, Result,
    guard::Pass,
    hub::HoldStep,
    places,
    wire::{self, Body},
};
use http::Response;
use http_body_util::BodyExt;

use crate::{
    guard::{Action, Guard},
    tracker::Kind,
};

/// Answers once the step has begun, and ends the answer once it has its checkpoint.
pub async fn hold_step(guard: &Rc<Guard>, call: HoldStep, input: Body) -> Result<Response<Body>> {
    let action = Action::nameless(guard);
    action.stand_for(call.action.map(|action| Pass { action, held: false, is_step: true }));
    action.plan(Kind::Script, &call.title).await;
    let cleared = action.clearance(Path::new(places::workspace()), BTreeMap::new()).await;
    cleared.map_err(|reason| Error::new(Code::Forbidden, reason))?;

    let ((open, answer), guard) = (wire::channel(), guard.clone());
    tokio::task::spawn_local(async move {
        input.collect().await.ok();
        drop(action);
        if let Some(tracker) = guard.tracker() {
            tracker.caught_up().await;
        }
        drop(open);
    });
    Ok(wire::response("application/octet-stream", answer))
}
