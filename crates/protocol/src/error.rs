//! The error that every layer hands to its caller.

use std::fmt::Display;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal or failure, with a message that names the cause.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{}{message}", .field.as_ref().map(|field| format!("{field}: ")).unwrap_or_default())]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// The parameter at fault, such as `limits.memory`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// With [`Code::RateLimited`], in seconds.
    #[serde(skip)]
    pub retry_after: Option<u32>,
}

/// The stable part of an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// A parameter is missing or malformed.
    Invalid,
    /// The request is well formed, but cannot be done in the present state.
    Refused,
    Unauthorized,
    Forbidden,
    NotFound,
    Conflict,
    TooLarge,
    /// Nothing ran, as the key has called too often.
    RateLimited,
    /// Nothing ran: the machine lacks room or a feature, or the sandbox could not start.
    Unavailable,
    /// The action may have begun, so clients must not repeat it blindly.
    Failed,
}

impl Code {
    /// Only `RateLimited` and `Unavailable` have a status that AIO's TypeScript SDK retries.
    pub fn status(self) -> StatusCode {
        match self {
            Self::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Refused => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Failed => StatusCode::FAILED_DEPENDENCY,
        }
    }
}

impl Error {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), field: None, retry_after: None }
    }

    pub fn invalid(field: impl Into<String>, message: impl Display) -> Self {
        Self { field: Some(field.into()), ..Self::new(Code::Invalid, message) }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(Code::Refused, message)
    }

    pub fn missing_component(name: &str) -> Self {
        let out_of_reach = match name {
            // These are system packages, and an image replaces the system.
            "browser" | "desktop" => "a pod, a container or any other sandbox from an image",
            _ => "a pod, or a container on another machine's engine,",
        };
        Self::refused(format_args!(
            "the component \"{name}\" is not installed; run `belljar setup {name}` on the host \
             ({out_of_reach} does not see that, and needs an image that has it)"
        ))
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(Code::NotFound, message)
    }

    /// Also for one that the caller may not know of, so the two cannot be told apart.
    pub fn no_sandbox(id: &str) -> Self {
        Self::not_found(format_args!("there is no sandbox {id:?}"))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(Code::Unavailable, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(Code::Failed, message)
    }
}

/// What went wrong at the bottom, without the words of the libraries that passed it on.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl<E: Display> From<serde_path_to_error::Error<E>> for Error {
    fn from(error: serde_path_to_error::Error<E>) -> Self {
        let message = error.inner().to_string();
        let known = error.path().iter().next().map(|_| error.path().to_string());
        let mut path = Vec::from_iter(known);
        // Serde reports a missing field at the object that lacks it.
        if let Some(rest) = message.strip_prefix("missing field `") {
            path.extend(rest.split('`').next().map(str::to_owned));
        }
        Self {
            field: (!path.is_empty()).then(|| path.join(".")),
            ..Self::new(Code::Invalid, message)
        }
    }
}
