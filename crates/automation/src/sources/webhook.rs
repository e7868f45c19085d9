//! Any other sender, which signs as the Standard Webhooks specification says.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use belljar_protocol::{Error, Result};
use serde_json::Value;

use super::{Delivery, Request, check_time, json, unsigned};
use crate::event::{Event, text_at, texts};

const WINDOW: u64 = 300;

pub fn open(secret: &str, request: &Request) -> Result<Delivery> {
    let decode = |text: &str| BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok();
    let key = secret.strip_prefix("whsec_").map_or(Some(secret.into()), decode);
    let key = key.ok_or_else(|| Error::unavailable("this hook's whsec_ secret is not Base64"))?;
    let (id, time) = (request.header("webhook-id"), request.header("webhook-timestamp"));
    // There are several while a sender changes its key.
    let tags = request.header("webhook-signature").split(' ').take(8);
    let mut tags = tags.filter_map(|tag| decode(tag.strip_prefix("v1,")?));
    if id.is_empty() || !tags.any(|tag| request.is_signed(&key, &format!("{id}.{time}."), &tag)) {
        return Err(unsigned("webhook-signature"));
    }
    check_time(time.parse().ok(), WINDOW)?;
    Ok(Delivery::new(read(json(request.body)?), [id.into()]))
}

pub fn read(payload: Value) -> Event {
    let at = |pointer| text_at(&payload, &[pointer]);
    Event {
        name: payload["type"].as_str().unwrap_or("webhook").into(),
        sender: at("/sender"),
        title: at("/title"),
        text: at("/text"),
        url: at("/url"),
        thread: texts(&payload["thread"]).first().map(|thread| format!("webhook:{thread}")),
        payload: payload.clone(),
        ..Event::default()
    }
}
