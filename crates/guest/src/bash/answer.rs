//! Writes a reply that holds output, without having all of that in memory.

use std::io;

use belljar_protocol::{
    Reply,
    wire::{self, Body},
};
use bytes::Bytes;
use http::Response;
use serde::Serialize;
use serde_json::Value;

use crate::truncate::Excerpt;

/// Less output than this is sent in one piece.
const SMALL: u64 = 128 << 10;

/// `reply`, with each stream that is not empty as the field of its name in `data`.
pub fn with_output(
    reply: &Reply<impl Serialize>,
    [stdout, stderr]: [Excerpt; 2],
) -> Response<Body> {
    let mut reply = serde_json::to_value(reply).expect("protocol types have string keys");
    let size = stdout.size() + stderr.size();
    let streams = [("stdout", stdout), ("stderr", stderr)];
    let streams = streams.into_iter().filter(|(_, excerpt)| excerpt.size() > 0);
    if size <= SMALL {
        streams
            .for_each(|(name, excerpt)| reply["data"][name] = excerpt.collect::<String>().into());
        return wire::json_response(&reply);
    }

    let mut data = take_field(&mut reply, "data");
    let mut pieces: Vec<Box<dyn Iterator<Item = Bytes>>> = vec![literal(r#"{"data":{"#.into())];
    for (name, excerpt) in streams {
        take_field(&mut data, name);
        pieces.push(literal(format!(r#""{name}":""#)));
        pieces.push(Box::new(excerpt.map(|text| inside(&text))));
        pieces.push(literal(r#"","#.into()));
    }
    pieces.push(Box::new([inside(&data), "},".into(), inside(&reply), "}".into()].into_iter()));

    let (sender, body) = wire::channel();
    tokio::task::spawn_local(async move {
        for piece in pieces.into_iter().flatten() {
            if sender.send(io::Result::Ok(piece)).await.is_err() {
                break;
            }
            tokio::task::yield_now().await;
        }
    });
    wire::response("application/json", body)
}

fn take_field(object: &mut Value, name: &str) -> Value {
    object.as_object_mut().and_then(|object| object.remove(name)).unwrap_or_default()
}

fn literal(text: String) -> Box<dyn Iterator<Item = Bytes>> {
    Box::new(std::iter::once(text.into()))
}

/// The JSON of a string or an object, without its quotes or braces.
fn inside(value: &impl Serialize) -> Bytes {
    let json = Bytes::from(wire::to_json(value));
    json.slice(1..json.len() - 1)
}
