//! Speaks to the Node.js process that runs `repl.cjs`.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, Seek},
    os::{fd::AsFd, unix::fs::FileExt},
    rc::Rc,
};

use belljar_protocol::wire;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::task::spawn_local;

use super::{
    inbox::Inbox,
    interpreter::{Request, drain},
    outputs::MAX_RICH,
    process::{Launch, Process},
};
use crate::pty::Channel;

pub struct Repl {
    requests: Channel,
    interrupts: Channel,
    stdin: File,
    answers: Rc<Answers>,
}

struct Answers {
    channel: Channel,
    unfinished: RefCell<Vec<u8>>,
    pipes: Rc<[Channel; 2]>,
    inbox: Rc<Inbox>,
}

#[derive(Deserialize)]
struct Message<'a> {
    parent: &'a str,
    kind: &'a str,
    #[serde(borrow)]
    content: &'a RawValue,
}

impl Repl {
    /// Unless it `lasts`, it exits as a script does, once its one cell has nothing left to do.
    pub fn start(
        launch: &Launch<'_>,
        inbox: &Rc<Inbox>,
        lasts: bool,
    ) -> io::Result<(Process, Self)> {
        let stdin = File::from(memfd_create("stdin", MemfdFlags::CLOEXEC)?);
        let (requests, their_requests) = Channel::to_process()?;
        let (channel, their_answers) = Channel::from_process()?;
        let (interrupts, their_interrupts) = Channel::to_process()?;
        let descriptors = [
            (stdin.as_fd(), 0),
            (their_requests.as_fd(), 3),
            (their_answers.as_fd(), 4),
            (their_interrupts.as_fd(), 5),
        ];
        let process = launch.start(if lasts { "session" } else { "once" }, &descriptors)?;
        let (pipes, inbox) = (process.pipes.clone(), inbox.clone());
        let answers = Rc::new(Answers { channel, unfinished: RefCell::default(), pipes, inbox });
        let listener = answers.clone();
        spawn_local(async move {
            while let Some(bytes) = listener.channel.read().await {
                listener.hear(&bytes);
            }
        });
        Ok((process, Self { requests, interrupts, stdin, answers }))
    }

    pub async fn execute(&mut self, request: &Request<'_>) -> io::Result<()> {
        self.stdin.set_len(0)?;
        self.stdin.write_all_at(request.stdin.as_bytes(), 0)?;
        self.stdin.rewind()?;
        let Request { id, code, folder, files, .. } = request;
        let mut line =
            wire::to_json(&json!({ "id": id, "code": code, "folder": folder, "files": files }));
        line.push(b'\n');
        self.requests.write_all(&line).await
    }

    pub fn interrupt(&self) {
        _ = rustix::io::write(&self.interrupts, b"!");
    }

    /// Takes what it has answered so far.
    pub fn drain(&self) {
        self.answers.channel.drain().for_each(|bytes| self.answers.hear(&bytes));
    }
}

impl Answers {
    fn hear(&self, bytes: &[u8]) {
        // What was printed before a value or an error comes before it.
        drain(&self.pipes, &self.inbox);
        let mut line = self.unfinished.borrow_mut();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if line.len() < MAX_RICH {
                line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                match serde_json::from_slice(&std::mem::take(&mut *line)) {
                    Ok(Message { parent, kind, content }) => {
                        self.inbox.hear(parent, kind, content.get());
                    }
                    Err(_) => self.inbox.outputs().leave_out(),
                }
            }
        }
    }
}
