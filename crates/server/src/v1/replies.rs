//! Passes a guest's answer on. Its headers are never copied, as the guest is not trusted.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use belljar_protocol::{AnyOperation, Error, Result, wire};
use futures_util::StreamExt;
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::CancellationToken;

pub const BYTES: &str = "application/octet-stream";
pub const PNG: &str = "image/png";
const JPEG: &str = "image/jpeg";
const GZIP: &str = "application/gzip";
const JSON: &str = "application/json";

/// An answer up to this size is gathered first, to leave in one write with its headers.
const SMALL: usize = 64 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

type GuestReply = http::Response<wire::Body>;

pub async fn json(reply: GuestReply) -> Result<Response> {
    if length(&reply).is_none_or(|length| length > SMALL as u64) {
        return Ok(streamed(reply, JSON));
    }
    let whole = Limited::new(reply.into_body(), SMALL).collect().await.map_err(|error| {
        Error::failed(format_args!("the sandbox's answer was cut short: {error}"))
    })?;
    Ok(([(CONTENT_TYPE, JSON)], Body::from(whole.to_bytes())).into_response())
}

pub fn download(reply: GuestReply, name: &str) -> Response {
    let is_archive = reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == GZIP);
    let content = streamed(reply, if is_archive { GZIP } else { BYTES });
    ([(CONTENT_DISPOSITION, attachment(name))], content).into_response()
}

pub fn picture(reply: GuestReply) -> Response {
    let is_jpeg = reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == JPEG);
    ([(CACHE_CONTROL, "no-store")], streamed(reply, if is_jpeg { JPEG } else { PNG }))
        .into_response()
}

/// The stream ends when the server begins to shut down.
pub fn events(reply: GuestReply, closing: &CancellationToken) -> Response {
    let events = reply.into_body().into_data_stream().take_until(closing.clone().cancelled_owned());
    let headers = [(CONTENT_TYPE, wire::EVENTS), (CACHE_CONTROL, "no-cache")];
    // Without the last header, nginx holds events back.
    (headers, [("x-accel-buffering", "no")], Body::from_stream(events)).into_response()
}

/// The last part of a download's `path` parameter, or the name of a report.
pub fn file_name(operation: &AnyOperation) -> String {
    let fields = operation.parameters.summary();
    if let Some(id) = fields["report_id"].as_str() {
        return format!("{id}.tar.gz");
    }
    let path = std::path::Path::new(fields["path"].as_str().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn streamed(reply: GuestReply, media_type: &'static str) -> Response {
    let length = length(&reply).map(|length| [(CONTENT_LENGTH, length)]);
    ([(CONTENT_TYPE, media_type)], length, Body::new(reply.into_body())).into_response()
}

fn length(reply: &GuestReply) -> Option<u64> {
    reply.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// RFC 6266: the exact name, after a plain one for clients that cannot read it.
fn attachment(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !" .-_".contains(c), "_");
    let exact = utf8_percent_encode(name, ESCAPED);
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}")
}
