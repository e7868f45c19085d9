//! The latest console messages and uncaught errors of all tabs.

use std::collections::VecDeque;

use belljar_protocol::browser::ConsoleMessage;
use serde_json::Value;

use super::cdp::text;

const KEPT: usize = 1000;
const LONGEST: usize = 10_000;

#[derive(Default)]
pub struct Console(VecDeque<ConsoleMessage>);

impl Console {
    pub fn hear(&mut self, method: &str, params: &Value) {
        let (kind, message, source, time) = match method {
            "Runtime.consoleAPICalled" => {
                let values = params["args"].as_array().into_iter().flatten().map(shown);
                let source = &params["stackTrace"]["callFrames"][0];
                (
                    text(&params["type"]),
                    Vec::from_iter(values).join(" "),
                    source,
                    &params["timestamp"],
                )
            }
            "Runtime.exceptionThrown" => {
                let details = &params["exceptionDetails"];
                let message =
                    format!("{} {}", text(&details["text"]), shown(&details["exception"]));
                ("error", message, details, &params["timestamp"])
            }
            // A worker's own session reports its messages.
            "Log.entryAdded" if params["entry"]["source"] != "worker" => {
                let entry = &params["entry"];
                (text(&entry["level"]), text(&entry["text"]).into(), entry, &entry["timestamp"])
            }
            _ => return,
        };
        let line = source["lineNumber"].as_u64().map(|line| format!(":{}", line + 1));
        let url = Some(text(&source["url"])).filter(|url| !url.is_empty());
        let cut = |text: &str| text.chars().take(LONGEST).collect::<String>();
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(ConsoleMessage {
            kind: kind.into(),
            text: cut(&message),
            location: url.map(|url| cut(url) + &line.unwrap_or_default()),
            timestamp: time.as_f64().unwrap_or(0.0) / 1000.0,
        });
    }

    pub fn list(&mut self, clear: bool) -> Vec<ConsoleMessage> {
        if clear { std::mem::take(&mut self.0).into() } else { self.0.clone().into() }
    }
}

/// A value of the page, much as a console shows it.
pub fn shown(object: &Value) -> String {
    let is_array = object["subtype"] == "array";
    let is_plain = is_array || object["className"] == "Object";
    match (&object["value"], object["preview"]["properties"].as_array()) {
        (Value::String(text), _) => text.clone(),
        (_, Some(properties)) if is_plain => {
            let items = properties.iter().map(|it| match is_array {
                true => text(&it["value"]).into(),
                false => format!("{}: {}", text(&it["name"]), text(&it["value"])),
            });
            let items = Vec::from_iter(items).join(", ");
            if is_array { format!("[{items}]") } else { format!("{{{items}}}") }
        }
        _ if object["type"] == "undefined" => "undefined".into(),
        (value, _) => {
            object["description"].as_str().map_or_else(|| value.to_string(), String::from)
        }
    }
}
