//! `exec` and `view` as server-sent events: the command's lines as they come, then the usual answer.

use std::{rc::Rc, time::Duration};

use belljar_protocol::{
    Info, Result,
    wire::{self, Body},
};
use http::Response;
use serde_json::{Value, json};
use tokio::{task::spawn_local, time::sleep};

use super::{Shells, command::Command, transcript::Bookmark};

const MAX_EVENT: usize = 256 << 10;
/// Keeps proxies and clients from taking a quiet command for a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(15);

impl Shells {
    /// `answer` runs to its end also if the caller is slow or leaves.
    pub(super) fn events(
        &self,
        info: Info,
        session_id: &str,
        command: Option<Rc<Command>>,
        answer: impl Future<Output = Result<Response<Body>>> + 'static,
    ) -> Response<Body> {
        let workload = self.workload.clone();
        let mut last = spawn_local(async move {
            // What `Routes` does for an answer, which for this call came before the work.
            let answer = match &workload.git_guard {
                Some(git_guard) => git_guard.around(info, answer).await,
                None => answer.await,
            };
            if let Some(tracker) = workload.guard.tracker() {
                tracker.caught_up().await;
            }
            let reply = async { wire::read_json::<Value>(answer?.into_body()).await };
            match reply.await {
                Ok(reply) => event("result", &reply),
                Err(error) => event("error", &json!(error)),
            }
        });

        let first = event("started", &json!({ "session_id": session_id }));
        let (sender, body) = wire::channel();
        spawn_local(async move {
            let send = async |text: String| sender.send(Ok(text.into())).await.ok();
            send(first).await?;
            let Some(command) = command else { return send(last.await.ok()?).await };
            let mut place = Bookmark::default();
            let mut lines = |to_the_end| {
                let text = command.transcript.borrow().unread(&mut place, to_the_end, MAX_EVENT);
                (!text.is_empty()).then(|| event("output", &json!({ "output": text })))
            };
            let last = loop {
                if !last.is_finished()
                    && let Some(text) = lines(false)
                {
                    send(text).await?;
                    continue;
                }
                tokio::select! {
                    last = &mut last => break last.ok()?,
                    () = command.printed.notified() => {}
                    () = sleep(HEARTBEAT) => send(":\n\n".into()).await?,
                }
            };
            // A background job can print without end.
            let pieces = command.transcript.borrow().len() / MAX_EVENT as u64 + 2;
            for _ in 0..pieces {
                let Some(text) = lines(true) else { break };
                send(text).await?;
            }
            send(last).await
        });
        wire::response(wire::EVENTS, body)
    }
}

fn event(name: &str, data: &Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}
