//! A paired machine, as a caller on this one sees it.

use std::sync::Arc;

use belljar_protocol::{
    AnyOperation, Code, Error, Operation, Result,
    checkpoint::{CreateCheckpoint, Undo, UndoOwnStep},
    sandbox::{SandboxSpec, State},
    wire::{self, Body},
};
use belljar_store::MachineRecord;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    calls::{Call, MANAGE, Verb},
    link::Link,
};
use crate::{Manager, door};

const MAX_ANSWER: usize = 64 << 20;
const MAX_MESSAGE: usize = 8 << 10;
/// These answer with a checkpoint, or with several as `steps`.
const OF_CHECKPOINTS: [&str; 3] =
    [CreateCheckpoint::INFO.name, Undo::INFO.name, UndoOwnStep::INFO.name];

/// Its calls are made in the name of its manager's actor.
#[derive(Clone)]
pub struct Machine {
    pub(super) manager: Manager,
    pub(super) record: MachineRecord,
    pub(super) link: Arc<Link>,
}

impl Manager {
    /// The machine that runs a sandbox, unless this one does.
    pub fn machine_of(&self, id: &str) -> Result<Option<Machine>> {
        if self.runs(id) {
            return Ok(None);
        }
        Ok(self.store().far_sandbox(id)?.map(|(record, _)| self.machine(record)))
    }

    /// [`machine_of`](Self::machine_of), also for a sandbox that was deleted.
    pub fn machine_that_made(&self, id: &str) -> Result<Option<Machine>> {
        Ok(self.store().machine_that_made(id)?.map(|record| self.machine(record)))
    }

    /// The machine that `spec` names as its runtime, by `NAME` or `NAME/RUNTIME`.
    pub fn machine_for(&self, spec: &SandboxSpec) -> Result<Option<Machine>> {
        let runtime = self.runtime_asked_by(spec);
        if self.0.runtimes.get(runtime).is_ok() {
            return Ok(None);
        }
        let name = runtime.split('/').next();
        Ok(self.machines()?.into_iter().find(|it| Some(it.name()) == name))
    }

    pub(crate) fn machines(&self) -> Result<Vec<Machine>> {
        Ok(self.store().machines(false)?.into_iter().map(|it| self.machine(it)).collect())
    }

    /// Those that run sandboxes for this one.
    pub(super) fn machines_in_use(&self) -> Result<Vec<Machine>> {
        Ok(self.store().machines(true)?.into_iter().map(|it| self.machine(it)).collect())
    }

    fn machine(&self, record: MachineRecord) -> Machine {
        Machine { manager: self.clone(), link: self.0.links.to(&record), record }
    }
}

impl Machine {
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// Has an operation pass the machine's door.
    pub(crate) async fn open(
        &self,
        id: &str,
        operation: AnyOperation,
        input: Option<Body>,
    ) -> Result<Response<Body>> {
        let was_stopped = self.manager.inspect(id)?.state == State::Stopped;
        let name = operation.info.name;
        let path = format!("s/{id}/{name}");
        self.follow();
        let answer = self.exchange(wire::named(&path, wire::request(operation, input).into_body()));
        let answer = answer.await?;
        if OF_CHECKPOINTS.contains(&name) {
            return self.renumbered(answer).await;
        } else if was_stopped {
            self.catch_up().await.ok();
        }
        Ok(answer)
    }

    /// With each checkpoint's `action` as a `seq` of this log.
    async fn renumbered(&self, answer: Response<Body>) -> Result<Response<Body>> {
        let mut reply: Value = wire::read_json(answer.into_body()).await?;
        self.catch_up().await.ok();
        let renumber = |checkpoint: &mut Value| {
            if let Some(action) = checkpoint.get_mut("action") {
                *action = action.as_u64().and_then(|far| self.local_seq(far)).into();
            }
        };
        reply.get_mut("data").into_iter().for_each(renumber);
        let steps = reply.pointer_mut("/data/steps").and_then(Value::as_array_mut);
        steps.into_iter().flatten().for_each(renumber);
        Ok(wire::json_response(&reply))
    }

    /// Sends `call` to one of the machine's services, and returns the body of its answer.
    pub async fn send(
        &self,
        service: &str,
        call: &impl Serialize,
        input: Option<Body>,
    ) -> Result<Body> {
        let mut line = wire::to_json(call);
        line.push(b'\n');
        let body = match input {
            Some(input) => wire::prefixed(line.into(), input),
            None => wire::full(line),
        };
        Ok(self.exchange(wire::named(service, body)).await?.into_body())
    }

    /// [`send`](Self::send), for a call that answers with JSON. Whatever it has changed is known
    /// here when this returns.
    pub async fn call<T: DeserializeOwned>(
        &self,
        service: &str,
        call: &impl Serialize,
    ) -> Result<T> {
        let answer = self.read(self.send(service, call, None).await?).await?;
        self.catch_up().await.map_err(|error| self.lost(&error))?;
        Ok(answer)
    }

    pub(super) async fn on<T: DeserializeOwned>(&self, id: &str, verb: Verb) -> Result<T> {
        self.call(MANAGE, &Call::On(id.into(), verb)).await
    }

    pub(super) async fn read<T: DeserializeOwned>(&self, body: Body) -> Result<T> {
        let bytes = Limited::new(body, MAX_ANSWER).collect().await.map_err(|it| self.lost(&it))?;
        serde_json::from_slice(&bytes.to_bytes()).map_err(|error| {
            Error::failed(format_args!(
                "the answer of the machine {} is malformed: {error}",
                self.name()
            ))
        })
    }

    async fn exchange(&self, mut request: Request<Body>) -> Result<Response<Body>> {
        door::name_actor(&mut request, self.manager.actor())?;
        let mut is_first_try = true;
        let answer = loop {
            let mut connection = self.link.connect(self.manager.home(), &self.record).await?;
            match connection.try_send_request(request).await {
                Ok(answer) => break answer.map(wire::incoming),
                // It comes back only if the connection had ended before any of it was sent.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if std::mem::take(&mut is_first_try) => request = unsent,
                    _ => return Err(self.lost(&error.into_error())),
                },
            }
        };
        if answer.status().is_success() {
            return Ok(answer);
        }
        let mut error: Error = self.read(answer.into_body()).await?;
        error.message.truncate(error.message.floor_char_boundary(MAX_MESSAGE));
        // Clients would take it for this server's word on their own key.
        if error.code == Code::Unauthorized {
            error.code = Code::Forbidden;
        }
        Err(error)
    }

    pub(super) fn lost(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::failed(format_args!(
            "the link to the machine {} was lost before it answered ({cause}); the action may have \
             run, or still be running, and was not repeated",
            self.name()
        ))
    }
}
