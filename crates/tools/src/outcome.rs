//! What a tool gives back.

use base64::prelude::{BASE64_STANDARD, Engine};
use belljar_protocol::{Error, Reply};
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    pub content: Vec<Content>,
    /// The same as the content, for programs.
    pub structured: Option<Value>,
    pub is_error: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Text(String),
    /// `data` is in base64.
    Image {
        media_type: String,
        data: String,
    },
    /// Another kind of block from a third-party server, such as audio, as that server sent it.
    Other(Value),
}

impl Outcome {
    pub fn text(text: impl Into<String>) -> Self {
        Self::default().and_text(text)
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self::text(text).failed_if(true)
    }

    pub fn image(media_type: &str, bytes: &[u8]) -> Self {
        Self::default().and_image(media_type, bytes)
    }

    /// `value` as JSON text, and if it is an object as structured content too.
    pub fn json(value: impl Serialize) -> Self {
        Self::of_value(serde_json::to_value(value).expect("results have string keys"))
    }

    /// [`json`](Self::json), without the copy.
    pub fn of_value(value: Value) -> Self {
        let outcome = Self::text(serde_json::to_string(&value).expect("values are JSON"));
        Self { structured: value.is_object().then_some(value), ..outcome }
    }

    pub fn and_text(mut self, text: impl Into<String>) -> Self {
        self.content.push(Content::Text(text.into()));
        self
    }

    pub fn and_image(mut self, media_type: &str, bytes: &[u8]) -> Self {
        let data = BASE64_STANDARD.encode(bytes);
        self.content.push(Content::Image { media_type: media_type.into(), data });
        self
    }

    pub fn and_hint(self, hint: Option<String>) -> Self {
        hint.into_iter().fold(self, Self::and_text)
    }

    pub fn failed_if(self, is_error: bool) -> Self {
        Self { is_error, ..self }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self::error(error.to_string())
    }
}

/// The `data`, as it is if that is text and else as JSON, then any hint.
impl<T: Serialize> From<Reply<T>> for Outcome {
    fn from(Reply { success, message, data, hint }: Reply<T>) -> Self {
        let hint = hint.filter(|hint| *hint != message);
        let outcome = match serde_json::to_value(data).expect("results have string keys") {
            _ if !success => Self::error(message),
            Value::Null => Self::text(message),
            Value::String(text) => Self::text(text),
            data => Self::of_value(data),
        };
        outcome.and_hint(hint)
    }
}
