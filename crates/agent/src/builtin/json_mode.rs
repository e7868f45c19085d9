//! Actions as JSON objects, for models that have no tool calls.

use belljar_protocol::conversation::Entry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{EXECUTE, WRITE};

pub const INSTRUCTIONS: &str = r#"Answer with one JSON object and nothing else:
{"thought": "what you found and what you do next", "command": "a shell command", "wait": true}
The next message is that command's output. The shell keeps its folder and variables. With "wait": false the command runs in the background, which is for servers. While a command is still running, your next "command" is typed into it; "\u0003" stops it.
When the task is done, leave "command" empty and put your answer to the user in "thought"."#;
pub const MALFORMED: &str = r#"That was not a JSON object like {"thought": "...", "command": "...", "wait": true}, so nothing ran. Answer with one."#;
/// In seconds. This mode has no way to wait for longer.
pub const PATIENCE: u64 = 600;

#[derive(Default, Serialize, Deserialize)]
pub struct Action {
    pub thought: String,
    pub command: Option<String>,
    wait: Option<bool>,
}

impl Action {
    /// The first one in `text`, whatever prose or fences are around it.
    pub fn find(text: &str) -> Option<Self> {
        let text = text.rsplit_once("</think>").map_or(text, |(_, answer)| answer);
        text.match_indices('{').find_map(|(start, _)| {
            serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?.ok()
        })
    }

    /// The tool and its arguments, unless the model has finished.
    pub fn call(&self, shell_is_busy: bool) -> Option<(&'static str, Value)> {
        let command = self.command.as_ref().filter(|command| !command.trim().is_empty())?;
        Some(match self.wait {
            _ if shell_is_busy => (WRITE, json!({"input": command})),
            Some(false) => (EXECUTE, json!({"cmd": command, "background": true})),
            _ => (EXECUTE, json!({"cmd": command, "timeout": PATIENCE})),
        })
    }
}

pub fn schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "thought": {"type": "string"},
            "command": {"type": "string"},
            "wait": {"type": "boolean"},
        },
        "required": ["thought", "command", "wait"],
        "additionalProperties": false,
    })
}

/// A step in the form that the model is to use, unless it did not keep to that.
pub fn restate(step: &[Entry]) -> String {
    if let [_, Entry::Thought { text: malformed }] = step {
        return malformed.clone();
    }
    let mut action = Action { command: Some(String::new()), wait: Some(true), ..Action::default() };
    for entry in step {
        match entry {
            Entry::Thought { text } | Entry::Reply { text } => action.thought.clone_from(text),
            Entry::Call { arguments, .. } => {
                let command = arguments["cmd"].as_str().or(arguments["input"].as_str());
                action.command = command.map(Into::into);
                action.wait = Some(arguments["background"] != true);
            }
            _ => {}
        }
    }
    serde_json::to_string(&action).expect("it is text and a flag")
}

#[test]
fn an_action_is_found_among_prose() {
    let text = "<think>{\"thought\": \"no\"}</think> Use {braces}:\n```json\n{\"thought\": \"t\", \"command\": \"ls\"}\n```";
    let (tool, arguments) = Action::find(text).unwrap().call(false).unwrap();
    assert_eq!((tool, &arguments["cmd"]), (EXECUTE, &json!("ls")));
    assert!(Action::find(r#"{"thought": "t", "command": "rm -r"#).is_none());
}
