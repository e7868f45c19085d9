//! The agent's process in the sandbox, as a source and sink of messages. Dropping it hangs up.

use std::{collections::BTreeMap, io};

use belljar_protocol::{
    Error, Result,
    frame::{self, Control, Frame},
    process::ProcessRun,
    wire,
};
use belljar_sandbox::Agent;
use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt, stream, stream::BoxStream};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{
    Turn,
    acp::{
        rpc::{Fault, MAX_LINE, Message},
        schema::ErrorCode,
    },
};

const SIGKILL: i32 = 9;
const CHUNK: usize = 64 << 10;
/// Chunks that the agent has not read. An agent that reads none ends its turn.
const MAX_UNSENT: usize = 1024;
/// How much of its standard error is kept, to explain its end.
const LAST_WORDS: usize = 2048;

pub struct Process {
    agent: Agent,
    input: mpsc::Sender<Frame>,
    frames: BoxStream<'static, io::Result<Frame>>,
    output: BytesMut,
    /// So much of `output` has no line's end.
    searched: usize,
    errors: Vec<u8>,
    ending: Option<String>,
    last_id: u64,
}

impl Process {
    pub async fn start(agent: &Agent, turn: &Turn) -> Result<Self> {
        let model = turn.conversation.model.as_ref().map(|model| agent.choosing(model));
        let run = ProcessRun {
            argv: agent.command.iter().map(Into::into).collect(),
            env: BTreeMap::from_iter(model.transpose()?),
            folder: None,
            terminal: None,
        };
        let (input, mut unsent) = mpsc::channel::<Frame>(MAX_UNSENT);
        let frames = stream::poll_fn(move |context| unsent.poll_recv(context));
        let body = Some(wire::streamed(frames.map(|frame| Ok(frame.encode()))));
        let answer = turn.manager.open(&turn.conversation.sandbox, run, body).await?;
        Ok(Self {
            agent: agent.clone(),
            input,
            frames: frame::read(answer.into_body()).boxed(),
            output: BytesMut::new(),
            searched: 0,
            errors: Vec::new(),
            ending: None,
            last_id: 0,
        })
    }

    pub fn send(&mut self, message: Message) {
        let send = |chunk: &[u8]| self.input.try_send(Frame::Input(Bytes::copy_from_slice(chunk)));
        let sent = message.into_line().chunks(CHUNK).try_for_each(send);
        if let Err(mpsc::error::TrySendError::Full(_)) = sent {
            self.ending = Some("does not read its input".into());
        }
    }

    /// Returns the id that the response will have.
    pub fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(Message::request(self.last_id, method, params));
        self.last_id
    }

    /// For between turns. What else the agent says meanwhile, such as a replay, is dropped.
    pub async fn call(&mut self, method: &str, params: Value) -> Result<Result<Value, Fault>> {
        let asked = self.ask(method, params);
        loop {
            match self.next().await? {
                Message::Response { id, outcome } if id == asked => return Ok(outcome),
                Message::Request { id, .. } => self.decline(id),
                _ => {}
            }
        }
    }

    pub fn decline(&mut self, id: Value) {
        self.send(Message::Response { id, outcome: Err(Fault::method_not_found()) });
    }

    /// Nothing is lost if this is cancelled. Lines that are no messages are kept as errors are.
    pub async fn next(&mut self) -> Result<Message> {
        loop {
            if let Some(end) = self.output[self.searched..].iter().position(|byte| *byte == b'\n') {
                let line = self.output.split_to(std::mem::take(&mut self.searched) + end + 1);
                match Message::parse(&line) {
                    Ok(message) => return Ok(message),
                    Err(_) => self.keep_error(&line),
                }
            } else if let Some(how) = &self.ending {
                let words = String::from_utf8_lossy(&self.errors);
                let text = format!("{} {how}. {}", self.agent.name, words.trim());
                return Err(Error::failed(text.trim_end()));
            } else if self.output.len() > MAX_LINE {
                self.ending = Some("sent a message of more than 32 MiB".into());
            } else {
                self.searched = self.output.len();
                let frame = self.frames.next().await;
                self.take(frame);
            }
        }
    }

    /// Ends it with all that it has started.
    pub async fn kill(&mut self) {
        if self.input.try_send(Frame::Control(Control::Signal(SIGKILL))).is_ok() {
            while self.next().await.is_ok() {}
        }
    }

    pub fn has_ended(&mut self) -> bool {
        while self.ending.is_none()
            && self.output.len() <= MAX_LINE
            && let Some(frame) = self.frames.next().now_or_never()
        {
            self.take(frame);
        }
        self.ending.is_some()
    }

    pub fn explain(&self, fault: &Fault) -> Error {
        let name = &self.agent.name;
        let details = fault.data.as_ref().map(|data| format!(" ({data})")).unwrap_or_default();
        Error::failed(match fault.code {
            ErrorCode::AuthRequired => {
                format!(
                    "{name} is not signed in: {}. {}",
                    fault.message,
                    self.agent.sign_in_advice()
                )
            }
            _ => format!("{name}: {:.LAST_WORDS$}{details:.LAST_WORDS$}", fault.message),
        })
    }

    fn take(&mut self, frame: Option<io::Result<Frame>>) {
        match frame {
            Some(Ok(Frame::Output(bytes))) => self.output.extend_from_slice(&bytes),
            Some(Ok(Frame::ErrorOutput(bytes))) => self.keep_error(&bytes),
            Some(Ok(Frame::Control(Control::Exit(code)))) => {
                self.ending = Some(format!("ended with exit code {code}"));
            }
            Some(Ok(_)) => {}
            Some(Err(_)) | None => self.ending = Some("ended with its sandbox".into()),
        }
    }

    fn keep_error(&mut self, bytes: &[u8]) {
        self.errors.extend_from_slice(bytes);
        self.errors.drain(..self.errors.len().saturating_sub(LAST_WORDS));
    }
}
