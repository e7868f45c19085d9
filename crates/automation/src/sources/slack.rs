//! Slack's Events API.

use belljar_protocol::Result;
use serde_json::Value;

use super::{Delivery, Request, check_time, json};
use crate::{
    Place,
    event::{Event, text_at},
    services::slack::MARK,
};

const WINDOW: u64 = 300;

pub fn open(secret: &str, request: &Request) -> Result<Delivery> {
    let time = request.header("x-slack-request-timestamp");
    request.check_hex("X-Slack-Signature", "v0=", secret, &format!("v0:{time}:"))?;
    check_time(time.parse().ok(), WINDOW)?;
    let payload = json(request.body)?;
    let at = |pointer| text_at(&payload, &[pointer]);
    let challenge = (payload["type"] == "url_verification").then(|| at("/challenge"));
    // A mention also comes as a message, under another id.
    let (id, message) = (at("/event_id"), format!("{} {}", at("/event/channel"), at("/event/ts")));
    let event = read(payload);
    let message = if event.is_comment { message } else { String::new() };
    let keys = [id, message, blake3::hash(request.body).to_string()];
    Ok(Delivery { challenge, ..Delivery::new(event, keys) })
}

pub fn read(payload: Value) -> Event {
    let inner = &payload["event"];
    let at = |pointers: &[&str]| text_at(inner, pointers);
    let (kind, subtype) = (at(&["/type"]), at(&["/subtype"]));
    let is_comment = ["app_mention", "message"].contains(&&*kind)
        && ["", "file_share", "thread_broadcast", "bot_message"].contains(&&*subtype);
    let name = match &*kind {
        // Such as `message_changed`, which asking for messages must not bring.
        "message" if !is_comment => subtype,
        "message" if inner["channel_type"] == "im" => "message.im".into(),
        _ => kind,
    };
    let channel = at(&["/channel", "/item/channel"]);
    let place =
        Place::parse(&format!("slack:{channel}/{}", at(&["/thread_ts", "/ts", "/item/ts"])));
    let own = &payload["authorizations"][0];
    Event {
        name,
        sender: at(&["/user", "/bot_id"]),
        sender_id: at(&["/bot_id"]),
        text: at(&["/text"]).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"),
        thread: place.as_ref().map(Place::to_string),
        place,
        is_comment,
        by_bot: inner["bot_id"].is_string(),
        is_own: inner["metadata"]["event_type"] == MARK
            || own["is_bot"] == true && own["user_id"] == inner["user"],
        payload: payload.clone(),
        ..Event::default()
    }
}
