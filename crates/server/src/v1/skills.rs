//! Reads the form that registers skills. Unlike an upload's, its file is optional.

use axum::{body::to_bytes, extract::Request};
use belljar_protocol::{Code, Error, Result, skills::MAX_ZIP, wire};
use http::header::CONTENT_TYPE;
use multer::{Constraints, Multipart, SizeLimit};
use serde_json::{Value, json};

use super::upload::{Content, malformed, second_file};
use crate::parameters::{self, Fields};

const MAX_FIELDS: usize = 64 << 10;

/// Without a file, AIO's Python SDK sends a URL-encoded form, and curl says that JSON is one.
pub async fn read(request: Request) -> Result<(Fields, Option<Content>)> {
    let media_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(media_type.unwrap_or_default());
    let (mut fields, mut zip) = (Fields::new(), None);
    if let Ok(boundary) = boundary {
        let limit = SizeLimit::new().whole_stream((MAX_ZIP + MAX_FIELDS) as u64);
        let (body, limit) = (request.into_body(), Constraints::new().size_limit(limit));
        let mut form = Multipart::with_constraints(body.into_data_stream(), boundary, limit);
        while let Some(part) = form.next_field().await.map_err(unreadable)? {
            let name = part.name().unwrap_or_default().to_owned();
            let bytes = part.bytes().await.map_err(unreadable)?;
            if name != "file" {
                let text = str::from_utf8(&bytes).map_err(|error| Error::invalid(&name, error))?;
                fields.insert(name, text.into());
            } else if !bytes.is_empty() && zip.replace(bytes).is_some() {
                return Err(second_file());
            }
        }
    } else {
        let body = to_bytes(request.into_body(), MAX_FIELDS).await;
        let body = body.map_err(|_| Error::invalid("file", "send it as multipart/form-data"))?;
        if body.trim_ascii_start().starts_with(b"{") {
            fields = parameters::json_fields(body.into(), MAX_FIELDS).await?;
        } else {
            let pairs = form_urlencoded::parse(&body);
            fields.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        }
    }
    fields.retain(|_, value| value != "");
    fields.insert("zip".into(), zip.is_some().into());
    Ok((fields, zip.map(|zip| Content { bytes: wire::full(zip), fault: Default::default() })))
}

fn unreadable(error: multer::Error) -> Error {
    match error {
        multer::Error::StreamSizeExceeded { .. } => {
            Error::new(Code::TooLarge, format_args!("the zip file is over {} MiB", MAX_ZIP >> 20))
        }
        other => malformed(other),
    }
}

/// The form, for the OpenAPI document.
pub fn describe() -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let schema = json!({
        "type": "object",
        "properties": {
            "file": {
                "type": "string",
                "contentMediaType": "application/zip",
                "description": "A zip file of one skill or several.",
            },
            "path": text("A skill's folder, or a folder of skills. With `file`: where they go."),
            "name": text("Takes the place of the one skill's own name."),
        },
    });
    json!({ "required": true, "content": { "multipart/form-data": { "schema": schema } } })
}
