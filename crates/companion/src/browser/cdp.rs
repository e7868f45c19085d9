//! The DevTools protocol, over the pair of pipes that Chromium is started with.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use belljar_protocol::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    sync::{mpsc, oneshot},
    task::spawn_local,
};

/// The session of the browser as a whole.
pub const BROWSER: &str = "";

pub struct Cdp {
    output: mpsc::UnboundedSender<Vec<u8>>,
    last_id: Cell<u64>,
    /// By id, each with its session. `None` once the browser has ended.
    pending: RefCell<Option<HashMap<u64, Pending>>>,
}

struct Pending {
    session: String,
    answer: oneshot::Sender<Result<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Message {
    id: Option<u64>,
    result: Value,
    error: Option<Value>,
    pub session_id: String,
    pub method: String,
    pub params: Value,
}

impl Cdp {
    pub fn new(mut pipe: pipe::Sender) -> Self {
        let (output, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        spawn_local(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, 64).await > 0 {
                if pipe.write_all(&batch.concat()).await.is_err() {
                    return;
                }
                batch.clear();
            }
        });
        Self { output, last_id: Cell::new(0), pending: RefCell::new(Some(HashMap::new())) }
    }

    /// Sends a command whose answer does not matter.
    pub fn tell(&self, session: &str, method: &str, params: Value) -> u64 {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let mut command = json!({ "id": id, "method": method });
        command["params"] = params;
        if session != BROWSER {
            command["sessionId"] = session.into();
        }
        let mut bytes = command.to_string().into_bytes();
        bytes.push(0);
        self.output.send(bytes).ok();
        id
    }

    /// Commands go out in the order in which this is called, whenever they are awaited. One that
    /// Chromium rejects is `Refused`; one whose tab or browser has ended is `Failed`.
    pub fn call(
        &self,
        session: &str,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Value>> + use<> {
        let id = self.tell(session, method, params);
        let (answer, answered) = oneshot::channel();
        if let Some(pending) = self.pending.borrow_mut().as_mut() {
            pending.insert(id, Pending { session: session.into(), answer });
        }
        async { answered.await.unwrap_or_else(|_| Err(browser_ended())) }
    }

    /// Fails the commands that `session` will never answer.
    pub fn abandon(&self, session: &str, error: &Error) {
        if let Some(pending) = self.pending.borrow_mut().as_mut() {
            for (_, Pending { answer, .. }) in pending.extract_if(|_, it| it.session == session) {
                answer.send(Err(error.clone())).ok();
            }
        }
    }

    pub fn is_open(&self) -> bool {
        self.pending.borrow().is_some()
    }

    /// Delivers answers and events, in their order, until the browser ends.
    pub async fn listen(&self, pipe: pipe::Receiver, on_event: impl Fn(Message)) {
        let (mut pipe, mut bytes) = (BufReader::with_capacity(256 << 10, pipe), Vec::new());
        while pipe.read_until(0, &mut bytes).await.is_ok() && bytes.pop() == Some(0) {
            let message = parse(&bytes);
            bytes = Vec::new();
            let Some(id) = message.id else {
                on_event(message);
                continue;
            };
            let pending = self.pending.borrow_mut().as_mut().and_then(|all| all.remove(&id));
            let result = match message.error {
                Some(error) => Err(Error::refused(text(&error["message"]))),
                None => Ok(message.result),
            };
            pending.map(|pending| pending.answer.send(result));
        }
        self.pending.take();
    }
}

pub fn browser_ended() -> Error {
    Error::failed("the browser ended during this call; the next call starts it again")
}

/// A field's text, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A page's strings can hold half of a surrogate pair, which no Rust string can.
fn parse(bytes: &[u8]) -> Message {
    serde_json::from_slice(bytes)
        .or_else(|_| serde_json::from_slice(&without_lone_surrogates(bytes)))
        .unwrap_or_default()
}

fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (json.to_vec(), 0);
    while at < json.len() {
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                mended[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ if json[at] == b'\\' => 2,
            _ => 1,
        };
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_does_not_lose_the_message() {
        let message = parse(br#"{"id":1,"result":"\ud83d\ude00 \ud83d \\ud83d"}"#);
        assert_eq!(message.result, "😀 \u{fffd} \\ud83d");
    }
}
