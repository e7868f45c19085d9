//! Speaks Jupyter's protocol to an ipykernel that `kernel.py` has started.

use std::{io, os::fd::AsFd, rc::Rc, time::Duration};

use belljar_protocol::{random_id, wire};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{task::spawn_local, time::timeout};

use super::{
    inbox::Inbox,
    interpreter::Request,
    outputs::MAX_RICH,
    process::{Launch, Process},
    zmtp::{self, Reader, Writer},
};
use crate::pty::Channel;

/// The exit code of `kernel.py` where Python lacks ipykernel.
pub const NO_IPYKERNEL: i32 = 78;
const DELIMITER: &[u8] = b"<IDS|MSG>";
const SUBSCRIBE_TO_ALL: &[u8] = b"\x01";
/// A subscription takes effect unannounced, and what is published before that is lost.
const ASK_AGAIN: Duration = Duration::from_millis(100);

pub struct Kernel {
    bound: Channel,
    /// The shell channel, and the subscription, which ends when its writer is dropped.
    sockets: Option<[Writer; 2]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    msg_id: String,
    msg_type: String,
}

impl Kernel {
    pub fn start(launch: &Launch<'_>) -> io::Result<(Process, Self)> {
        let (bound, theirs) = Channel::from_process()?;
        Ok((launch.start("serve", &[(theirs.as_fd(), 3)])?, Self { bound, sockets: None }))
    }

    pub fn is_connected(&self) -> bool {
        self.sockets.is_some()
    }

    pub async fn connect(&mut self, process: &Process, inbox: &Rc<Inbox>) -> io::Result<()> {
        self.bound.read().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        let socket = |port: u8| process.home.path().join(format!("socket-{port}"));
        let (broadcasts, mut subscription) = zmtp::connect(&socket(2), "SUB").await?;
        subscription.send(&[SUBSCRIBE_TO_ALL]).await?;
        let (replies, shell) = zmtp::connect(&socket(1), "DEALER").await?;
        self.sockets = Some([shell, subscription]);
        for reader in [broadcasts, replies] {
            spawn_local(listen(reader, inbox.clone()));
        }

        let id = random_id(16);
        inbox.expect(&id);
        loop {
            self.send(&id, "kernel_info_request", &json!({}), &json!({})).await?;
            if timeout(ASK_AGAIN, inbox.until(|progress| progress.idle)).await.is_ok() {
                return Ok(());
            }
        }
    }

    pub async fn execute(&mut self, request: &Request<'_>) -> io::Result<()> {
        let wishes = json!({ "folder": request.folder, "flush": request.may_be_last });
        let content = json!({
            "code": request.code.trim_start_matches('\u{feff}'),
            "silent": false,
            "store_history": true,
            "user_expressions": {},
            "allow_stdin": false,
            "stop_on_error": false,
        });
        self.send(request.id, "execute_request", &wishes, &content).await
    }

    async fn send(
        &mut self,
        id: &str,
        kind: &str,
        metadata: &Value,
        content: &Value,
    ) -> io::Result<()> {
        let header = json!({
            "msg_id": id,
            "msg_type": kind,
            "session": "belljar",
            "username": "belljar",
            "date": format!("{:.6}", Timestamp::now()),
            "version": "5.3",
        });
        let [header, metadata, content] = [&header, metadata, content].map(wire::to_json);
        let [shell, _] = self.sockets.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        shell.send(&[DELIMITER, b"", &header, b"{}", &metadata, &content]).await
    }
}

async fn listen(mut reader: Reader, inbox: Rc<Inbox>) {
    while let Ok(frames) = reader.receive(MAX_RICH).await {
        let start = frames.iter().position(|frame| frame == DELIMITER).unwrap_or(frames.len());
        if let [_, _signature, header, parent, _metadata, content, ..] = &frames[start..] {
            let [header, parent] = [header, parent]
                .map(|json| serde_json::from_slice::<Header>(json).unwrap_or_default());
            // Python passes on the bytes of a file name that is not UTF-8 as they are.
            inbox.hear(&parent.msg_id, &header.msg_type, &String::from_utf8_lossy(content));
        }
    }
}
