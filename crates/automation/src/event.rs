//! What happened, in the same terms for every source.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Place;

/// What templates and filters can name, besides `payload` and the paths below it.
pub const VARIABLES: [&str; 9] =
    ["event", "sender", "title", "text", "url", "repository", "number", "branch", "label"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Event {
    pub name: String,
    pub sender: String,
    /// Another name under which the sender may be listed.
    pub sender_id: String,
    pub title: String,
    pub text: String,
    pub url: String,
    pub repository: String,
    pub number: Option<u64>,
    pub branch: String,
    /// Those that this event added.
    pub labels: Vec<String>,
    pub payload: Value,

    pub thread: Option<String>,
    pub place: Option<Place>,
    /// What to fetch from `repository`, if not its default branch.
    pub revision: Option<String>,
    pub is_pull_request: bool,
    /// Someone's words in a thread, which can continue its conversation.
    pub is_comment: bool,
    /// A comment was edited or removed, perhaps not by its author.
    pub alters_comment: bool,
    pub by_bot: bool,
    /// Belljar's own post or push caused it.
    pub is_own: bool,
}

impl Event {
    /// None if it is absent, and several for a list.
    pub fn values(&self, variable: &str) -> Vec<Cow<'_, str>> {
        let text = match variable {
            "event" => &self.name,
            "sender" => &self.sender,
            "title" => &self.title,
            "text" => &self.text,
            "url" => &self.url,
            "repository" => &self.repository,
            "branch" => &self.branch,
            "number" => return self.number.iter().map(|it| it.to_string().into()).collect(),
            "label" => return self.labels.iter().map(Cow::from).collect(),
            path => {
                let steps = path.split('.').skip(1);
                let found = steps.fold(vec![&self.payload], |values, step| {
                    values.into_iter().flat_map(|value| below(value, step)).collect()
                });
                return found.into_iter().flat_map(texts).collect();
            }
        };
        vec![text.into()]
    }
}

/// In a list, a name leads into every item.
fn below<'a>(value: &'a Value, step: &str) -> Vec<&'a Value> {
    match (value, step.parse::<usize>()) {
        (Value::Array(items), Ok(index)) => Vec::from_iter(items.get(index)),
        (Value::Array(items), Err(_)) => items.iter().filter_map(|item| item.get(step)).collect(),
        _ => Vec::from_iter(value.get(step)),
    }
}

pub fn texts(value: &Value) -> Vec<Cow<'_, str>> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.into()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        other => vec![other.to_string().into()],
    }
}

pub fn is_variable(name: &str) -> bool {
    let is_step = |step: &str| !step.is_empty() && !step.contains(char::is_whitespace);
    VARIABLES.contains(&name)
        || name.split('.').next() == Some("payload") && name.split('.').all(is_step)
}

pub fn unknown(name: &str) -> String {
    format!("{name:?} is not one of {}, or payload.PATH", VARIABLES.join(", "))
}

/// The text at the first of `pointers` that has one.
pub fn text_at(value: &Value, pointers: &[&str]) -> String {
    let found = pointers.iter().find_map(|pointer| value.pointer(pointer)?.as_str());
    found.unwrap_or_default().into()
}
