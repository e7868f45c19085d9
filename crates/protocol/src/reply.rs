//! AIO's envelope around an operation's result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reply<T> {
    pub success: bool,
    pub message: String,
    pub data: T,
    /// Advice for the agent that made the call.
    #[serde(default)]
    pub hint: Option<String>,
}

impl<T> Reply<T> {
    pub fn ok(data: T) -> Self {
        Self { success: true, message: "Operation successful".into(), data, hint: None }
    }

    /// A failure that AIO reports with status 200, such as a missing file.
    pub fn failure(message: impl Into<String>, data: T) -> Self {
        Self { success: false, message: message.into(), data, hint: None }
    }

    pub fn with_hint(self, hint: Option<String>) -> Self {
        Self { hint, ..self }
    }
}
