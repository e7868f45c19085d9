//! Errors as clients see them: AIO's envelope, plus a stable code.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use belljar_protocol::{Code, Error, Reply};
use http::{
    HeaderValue,
    header::{RETRY_AFTER, WWW_AUTHENTICATE},
};
use schemars::JsonSchema;
use serde::Serialize;

pub type Answer<T = Response> = Result<T, Failure>;

pub struct Failure {
    error: Error,
    /// The part of the request that holds the field at fault.
    place: &'static str,
}

impl Failure {
    pub fn in_query(error: Error) -> Self {
        Self { error, place: "query" }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, place: "body" }
    }
}

/// A refusal or failure.
#[derive(Serialize, JsonSchema)]
pub struct ErrorReply {
    #[serde(flatten)]
    reply: Reply<()>,
    code: Code,
    /// With status 422: the field at fault, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    errors: Vec<FieldError>,
    /// The same, in the form that AIO's Python SDK reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    detail: Vec<FieldDetail>,
}

#[derive(Serialize, JsonSchema)]
struct FieldError {
    /// `body` or `query`, then the path to the field.
    location: Vec<String>,
    message: String,
    r#type: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct FieldDetail {
    loc: Vec<String>,
    msg: String,
    r#type: &'static str,
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self { mut error, place } = self;
        let (code, retry_after) = (error.code, error.retry_after);
        if code == Code::Invalid {
            shorten(&mut error.message);
        }
        let reply = Reply::failure(error.to_string(), ());
        let mut body = ErrorReply { reply, code, errors: Vec::new(), detail: Vec::new() };
        if code == Code::Invalid {
            let path = error.field.iter().flat_map(|field| field.split('.'));
            let location: Vec<_> = [place].into_iter().chain(path).map(str::to_owned).collect();
            let message = error.message;
            let r#type =
                if message.starts_with("missing field") { "missing" } else { "value_error" };
            body.detail.push(FieldDetail { loc: location.clone(), msg: message.clone(), r#type });
            body.errors.push(FieldError { location, message, r#type });
        }
        let mut response = (code.status(), Json(body)).into_response();
        if code == Code::Unauthorized {
            // Not `Basic`: a browser would keep that password and add it to other sites' requests.
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
            .headers_mut()
            .extend(retry_after.map(|seconds| (RETRY_AFTER, HeaderValue::from(seconds))));
        response
    }
}

/// Serde quotes a wrong value whole, however large, and names the cause after it.
fn shorten(message: &mut String) {
    const EACH_END: usize = 500;
    if message.len() > 3 * EACH_END {
        let tail = message.ceil_char_boundary(message.len() - EACH_END);
        message.replace_range(message.floor_char_boundary(EACH_END)..tail, "…");
    }
}
