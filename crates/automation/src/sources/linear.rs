//! Linear's webhooks.

use belljar_protocol::Result;
use serde_json::Value;

use super::{Delivery, Request, check_time, json};
use crate::{
    Place,
    event::{Event, text_at},
    services::linear::is_own_id,
};

const WINDOW: u64 = 60;
const TIME: &str = "webhookTimestamp";

pub fn open(secret: &str, request: &Request) -> Result<Delivery> {
    request.check_hex("Linear-Signature", "", secret, "")?;
    let payload = json(request.body)?;
    check_time(payload[TIME].as_i64().map(|milliseconds| milliseconds / 1000), WINDOW)?;
    // A retry can differ in its time.
    let mut timeless = payload.clone();
    timeless[TIME].take();
    let content = blake3::hash(timeless.to_string().as_bytes()).to_string();
    Ok(Delivery::new(read(payload), [request.header("linear-delivery").into(), content]))
}

pub fn read(payload: Value) -> Event {
    let at = |pointers: &[&str]| text_at(&payload, pointers);
    let (kind, action, data) = (at(&["/type"]), at(&["/action"]), &payload["data"]);
    let issue = at(&[if kind == "Issue" { "/data/id" } else { "/data/issueId" }]);
    let thread = Place::parse(&format!("linear:{issue}"));
    let place = match &*kind {
        // Comments nest only one level deep.
        "Comment" => {
            Place::parse(&format!("linear:{issue}/{}", at(&["/data/parentId", "/data/id"])))
        }
        _ => thread.clone(),
    };
    let had = payload["updatedFrom"]["labelIds"].as_array();
    let is_added =
        |label: &&Value| action == "create" || had.is_some_and(|had| !had.contains(&label["id"]));
    let added = data["labels"].as_array().into_iter().flatten().filter(is_added);
    Event {
        name: format!("{kind}.{action}"),
        sender: at(&["/actor/email", "/actor/id"]),
        sender_id: at(&["/actor/id"]),
        title: at(&["/data/title", "/data/issue/title"]),
        text: at(&["/data/body", "/data/description"]),
        url: at(&["/url", "/data/url"]),
        number: data["number"].as_u64(),
        labels: added.map(|label| text_at(label, &["/name"])).collect(),
        thread: thread.as_ref().map(Place::to_string),
        place,
        is_comment: kind == "Comment" && action == "create",
        alters_comment: kind == "Comment" && action != "create",
        by_bot: payload["actor"]["type"] != "user",
        is_own: is_own_id(&at(&["/data/id"])),
        payload: payload.clone(),
        ..Event::default()
    }
}
