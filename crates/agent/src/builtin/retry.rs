//! What a failed request to a model means, and when to send it again.

use std::{
    error::Error as StdError,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use belljar_protocol::root_cause;
use reqwest::header::HeaderMap;
use serde_json::Value;

const RETRIES: u32 = 8;
/// A server that is not there at all is more often a mistake than an outage.
const RETRIES_TO_CONNECT: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A provider that asks for more is not waited for.
const LONGEST_WAIT: Duration = Duration::from_mins(5);
const LONGEST_REASON: usize = 500;
/// How OpenAI and vLLM, Anthropic, Gemini and llama.cpp say that the context is full.
const OVERFLOW: [&str; 8] = [
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "prompt is too long",
    "exceed context limit",
    "request_too_large",
    "exceeds the maximum number of tokens",
    "exceed_context_size",
];
/// Errors that waiting does not mend, though their status may suggest so.
const LASTING: [&str; 3] = ["insufficient_quota", "invalid_request_error", "INVALID_ARGUMENT"];

pub struct Failure {
    pub reason: String,
    pub is_overflow: bool,
    retries: u32,
    asked_wait: Option<Duration>,
}

impl Failure {
    pub fn passing(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_overflow: false, retries: RETRIES, asked_wait: None }
    }

    pub fn lasting(reason: impl Into<String>) -> Self {
        Self { retries: 0, ..Self::passing(reason) }
    }

    /// `None` if the request is not to be sent again. `retried` counts from 0.
    pub fn wait(&self, retried: u32) -> Option<Duration> {
        // Up to a quarter less, so that conversations which failed together do not return together.
        let jitter = 1.0 - (RandomState::new().hash_one(()) % 250) as f64 / 1000.0;
        let backoff = (FIRST_WAIT * (1 << retried.min(RETRIES))).min(LONGEST_BACKOFF);
        Some(self.asked_wait.unwrap_or(backoff.mul_f64(jitter)))
            .filter(|wait| retried < self.retries && *wait <= LONGEST_WAIT)
    }

    /// Without a status, the error came within a stream.
    pub fn answered(status: Option<u16>, headers: &HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name)?.to_str().ok();
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        let error = parsed.get("error").unwrap_or(&parsed);
        let is_overflow = OVERFLOW.iter().any(|sign| body.contains(sign));
        let passes = match header("x-should-retry") {
            Some(told) => told == "true",
            None if is_overflow || LASTING.iter().any(|sign| body.contains(sign)) => false,
            None => status.is_none_or(|status| matches!(status, 408 | 409 | 429 | 500..)),
        };
        let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
        let mut details = error["details"].as_array().into_iter().flatten();
        let asked_wait = header("retry-after-ms")
            .and_then(|text| Some(seconds(text)? / 1000))
            .or_else(|| seconds(header("retry-after")?))
            .or_else(|| {
                details.find_map(|it| seconds(it["retryDelay"].as_str()?.strip_suffix('s')?))
            });
        let message = error["message"].as_str().or(error.as_str()).unwrap_or(body);
        let message: String = message.trim().chars().take(LONGEST_REASON).collect();
        let reason = match status {
            Some(status) => format!("status {status}: {message}"),
            None => message,
        };
        Self { reason, is_overflow, retries: if passes { RETRIES } else { 0 }, asked_wait }
    }

    pub fn unsent(error: &(dyn StdError + 'static)) -> Self {
        let retries = match error.downcast_ref::<reqwest::Error>() {
            Some(error) if error.is_builder() => 0,
            Some(error) if error.is_connect() => RETRIES_TO_CONNECT,
            _ => RETRIES,
        };
        Self { retries, ..Self::passing(root_cause(error)) }
    }
}

impl From<&genai::Error> for Failure {
    fn from(error: &genai::Error) -> Self {
        use genai::Error::{ChatResponse, StreamParse, WebStream};
        match error {
            ChatResponse { body, .. } => Self::answered(None, &HeaderMap::new(), &body.to_string()),
            WebStream { error, .. } => match error.downcast_ref::<genai::Error>() {
                Some(inner) => inner.into(),
                None => Self::unsent(&**error),
            },
            // The library also reports a failed response of OpenAI's this way.
            StreamParse { serde_error, .. } => {
                Self::answered(None, &HeaderMap::new(), &serde_error.to_string())
            }
            other => Self::lasting(other.to_string()),
        }
    }
}
