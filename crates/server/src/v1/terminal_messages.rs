//! Translates between AIO's terminal messages and a guest's frames.

use std::num::NonZeroU16;

use axum::extract::ws::Message;
use belljar_protocol::{
    Error, Result,
    frame::{Control, Frame, TerminalSize},
};
use bytes::Bytes;
use encoding_rs::{Decoder, UTF_8};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::parameters::{Fields, from_fields};

#[derive(Debug, PartialEq)]
pub enum FromClient {
    Forward(Frame),
    Answer(Message),
}

/// Whatever is not one of the protocol's messages is typed into the terminal.
pub fn read(message: Message) -> Option<FromClient> {
    let text = match message {
        Message::Text(text) => text,
        Message::Binary(bytes) => return Some(FromClient::Forward(Frame::Input(bytes))),
        Message::Ping(_) | Message::Pong(_) | Message::Close(_) => return None,
    };
    let fields: Fields = serde_json::from_str(&text).unwrap_or_default();
    let frame = match fields.get("type").and_then(Value::as_str) {
        Some("input") => input(fields),
        Some("resize") => resize(fields),
        Some("ping") => {
            let timestamp =
                fields.get("timestamp").or_else(|| fields.get("data")?.get("timestamp"));
            let data = json!({ "timestamp": timestamp });
            let pong = json!({ "type": "pong", "timestamp": timestamp, "data": data });
            return Some(FromClient::Answer(text_message(&pong)));
        }
        Some("pong") => return None,
        _ => Ok(Frame::Input(text.into())),
    };
    Some(frame.map_or_else(|cause| FromClient::Answer(error(&cause)), FromClient::Forward))
}

fn input(fields: Fields) -> Result<Frame> {
    #[derive(Deserialize)]
    struct Input {
        data: String,
    }
    Ok(Frame::Input(from_fields::<Input>(fields)?.data.into()))
}

fn resize(mut fields: Fields) -> Result<Frame> {
    #[derive(Deserialize)]
    struct Size {
        cols: NonZeroU16,
        rows: NonZeroU16,
    }
    if let Some(Value::Object(data)) = fields.remove("data") {
        fields = data;
    }
    let Size { cols, rows } = from_fields(fields)?;
    Ok(Frame::Control(Control::Resize(TerminalSize { cols: cols.get(), rows: rows.get() })))
}

pub fn ping() -> Message {
    text_message(&json!({ "type": "ping", "timestamp": Timestamp::now().as_millisecond() }))
}

pub fn error(error: &Error) -> Message {
    text_message(&json!({ "type": "error", "data": error.to_string(), "code": error.code }))
}

pub struct Renderer {
    binary: bool,
    /// Whether the client knows the messages that set a replay apart from live output.
    marks_replay: bool,
    /// Holds a character whose bytes are split over two frames.
    decoder: Decoder,
}

impl Renderer {
    pub fn new(binary: bool, marks_replay: bool) -> Self {
        Self { binary, marks_replay, decoder: UTF_8.new_decoder_without_bom_handling() }
    }

    pub fn render(&mut self, frame: Frame) -> Vec<Message> {
        match frame {
            Frame::Replay(bytes) if self.marks_replay => {
                let done = text_message(&json!({ "type": "terminal_restored" }));
                self.screen("restore_output", bytes).into_iter().chain([done]).collect()
            }
            Frame::Output(bytes) | Frame::Replay(bytes) => {
                self.screen("output", bytes).into_iter().collect()
            }
            Frame::Control(Control::Attached { session_id, resumed }) => vec![
                with_data("session_id", session_id.as_str()),
                text_message(&json!({
                    "type": "ready",
                    "data": "The terminal is ready",
                    "session_id": session_id,
                    "resumed": resumed,
                })),
            ],
            Frame::Control(Control::Notice(text)) => vec![with_data("notice", text)],
            Frame::Control(Control::Exit(code)) => vec![with_data("exit", code)],
            _ => Vec::new(),
        }
    }

    fn screen(&mut self, kind: &str, bytes: Bytes) -> Option<Message> {
        if self.binary {
            return (!bytes.is_empty()).then_some(Message::Binary(bytes));
        }
        let room = self.decoder.max_utf8_buffer_length(bytes.len()).expect("frames are bounded");
        let mut text = String::with_capacity(room);
        _ = self.decoder.decode_to_string(&bytes, &mut text, false);
        (!text.is_empty()).then(|| with_data(kind, text))
    }
}

fn with_data(kind: &str, data: impl Into<Value>) -> Message {
    text_message(&json!({ "type": kind, "data": data.into() }))
}

fn text_message(value: &Value) -> Message {
    Message::text(value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_split_over_frames_arrives_whole() {
        let mut renderer = Renderer::new(false, false);
        let messages: Vec<_> = "a界🙂"
            .bytes()
            .flat_map(|byte| renderer.render(Frame::Output(vec![byte].into())))
            .collect();
        assert_eq!(messages, ["a", "界", "🙂"].map(|text| with_data("output", text)));
    }

    #[test]
    fn other_text_is_typed() {
        for text in ["ls\r", "7", r#"{"a": 1}"#, r#"{"type": "module"}"#] {
            let typed = FromClient::Forward(Frame::Input(text.into()));
            assert_eq!(read(Message::text(text)), Some(typed));
        }
    }

    #[test]
    fn a_malformed_message_is_answered_and_not_typed() {
        let resize = r#"{"type": "resize", "data": {"cols": 80}}"#;
        let answer = error(&Error::invalid("rows", "missing field `rows`"));
        assert_eq!(read(Message::text(resize)), Some(FromClient::Answer(answer)));
    }
}
