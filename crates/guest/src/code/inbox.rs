//! What an interpreter has said, in Jupyter's messages or on its own streams.

use std::cell::{RefCell, RefMut};

use belljar_protocol::{
    code::{CellOutput, OutputType},
    json::count_values,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::watch;

use super::outputs::{MAX_RICH, Outputs, Stream};

/// About what one value of JSON takes once it is parsed.
const VALUE_SIZE: usize = 64;

#[derive(Default)]
pub struct Inbox {
    /// What comes between two cells goes to the second.
    outputs: RefCell<Outputs>,
    progress: watch::Sender<Progress>,
}

/// How far the latest request has come.
#[derive(Default, Clone)]
pub struct Progress {
    request: String,
    /// Whether it succeeded, once it is answered.
    pub succeeded: Option<bool>,
    /// All of its output has come.
    pub idle: bool,
    pub count: Option<u64>,
    /// The cell has told the interpreter to exit.
    pub exits: bool,
}

/// The fields that we read of any message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    name: String,
    text: String,
    execution_state: String,
    execution_count: Option<u64>,
    status: String,
    wait: bool,
    payload: Vec<Payload>,
    transient: Transient,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload {
    source: String,
    data: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
struct Transient {
    display_id: Option<String>,
}

impl Inbox {
    pub fn outputs(&self) -> RefMut<'_, Outputs> {
        self.outputs.borrow_mut()
    }

    pub fn take_outputs(&self) -> Vec<CellOutput> {
        self.outputs.take().finish()
    }

    pub fn expect(&self, request: &str) {
        self.progress.send_replace(Progress { request: request.into(), ..Progress::default() });
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    pub async fn until(&self, condition: impl FnMut(&Progress) -> bool) {
        _ = self.progress.subscribe().wait_for(condition).await;
    }

    /// Takes a message about the request `parent`. One that was too large has no `json`.
    pub fn hear(&self, parent: &str, kind: &str, json: &str) {
        let advance = |change: &dyn Fn(&mut Progress)| {
            if self.progress.borrow().request == parent {
                self.progress.send_modify(change);
            }
        };
        let size = json.len().max(count_values(json.as_bytes()) * VALUE_SIZE);
        let json = if size > MAX_RICH { "" } else { json };
        let parsed = serde_json::from_str::<Content>(json);
        let (is_whole, content) = (parsed.is_ok(), parsed.unwrap_or_default());
        let mut outputs = self.outputs();
        match kind {
            "status" if content.execution_state == "idle" => advance(&|now| now.idle = true),
            "execute_reply" => {
                let exits = content.payload.iter().any(|payload| payload.source == "ask_exit");
                advance(&|now| {
                    now.succeeded = Some(content.status == "ok");
                    (now.count, now.exits) = (content.execution_count, exits);
                });
                // Help, as `len?` asks for.
                for data in content.payload.into_iter().filter_map(|payload| payload.data) {
                    let (output_type, data) = (OutputType::DisplayData, Some(data));
                    let page = CellOutput { output_type, data, ..CellOutput::default() };
                    outputs.add(page, None, size);
                }
            }
            "clear_output" if content.wait => outputs.stale = true,
            "clear_output" => *outputs = Outputs::default(),
            "stream" if is_whole => {
                let stream = if content.name == "stderr" { Stream::Err } else { Stream::Out };
                outputs.add_text(stream, content.text.as_bytes());
            }
            "stream" | "execute_result" | "error" | "display_data" | "update_display_data" => {
                let Ok(mut output) = serde_json::from_str::<CellOutput>(json) else {
                    return outputs.leave_out();
                };
                output.output_type = match kind {
                    "execute_result" => OutputType::ExecuteResult,
                    "error" => OutputType::Error,
                    _ => OutputType::DisplayData,
                };
                let id = content.transient.display_id;
                match kind {
                    "update_display_data" => outputs.update(output, id.as_deref(), size),
                    _ => outputs.add(output, id, size),
                }
            }
            _ => {}
        }
    }
}
