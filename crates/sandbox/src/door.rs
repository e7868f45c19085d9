//! The one way by which an operation reaches a sandbox, whoever asked for it: judge, record,
//! forward, record.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use belljar_protocol::{
    AnyOperation, Code, Effect, Error, Operation, Reply, Result, Shape, Visitor,
    guard::{Ending, Pass},
    visit_operations,
    wire::{self, Body},
};
use bytes::{Bytes, BytesMut};
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::SendRequest;
use serde::de::IgnoredAny;

use crate::{guard::Admission, hosted, owner::Lease};

/// Tells an owner who a call from another process is for. That process has the owner's own rights.
const ACTOR: &str = "belljar-actor";

/// Who is calling which sandbox.
#[derive(Clone)]
pub struct Visit {
    pub lease: Lease,
    pub actor: Arc<str>,
    /// The number of the call's action, once it is admitted.
    pub action: Option<u64>,
}

/// The answer's body holds the lease, so the sandbox stays awake while it streams.
pub async fn pass(
    mut visit: Visit,
    operation: AnyOperation,
    input: Option<Body>,
) -> Result<Response<Body>> {
    let info = operation.info;
    let (pass, ends_here) =
        match visit.lease.guard.admit(visit.lease.guest(), &visit.actor, &operation).await? {
            Admission::Free => (None, false),
            Admission::Command(pass) => (Some(pass), false),
            Admission::Call(pass) => (Some(pass), true),
            Admission::Answered(answer) => {
                return Ok(Stay { lease: visit.lease, action: None }.during(answer));
            }
        };
    let mut stay = Stay {
        lease: visit.lease.clone(),
        action: pass.filter(|_| ends_here).map(|pass| pass.action),
    };

    visit.action = pass.map(|pass| pass.action);
    let answer = match hosted::serve(&visit, operation) {
        Ok(served) => served.await,
        Err(operation) => {
            let changes = info.effect == Effect::Changes;
            if let Some(checkpoints) = visit.lease.checkpoints.as_ref().filter(|_| changes) {
                checkpoints.finish_interrupted(&visit).await;
            }
            let is_step = changes && operation.parameters.is_step();
            let mut request = wire::request(operation, input);
            pass.into_iter().for_each(|pass| Pass { is_step, ..pass }.write(request.headers_mut()));
            exchange(visit.lease.guest(), request).await
        }
    };
    let answer = answer.map_err(|mut error| {
        stay.end("failed", error.to_string());
        // Clients retry these, and a recorded action must run at most once.
        if matches!(error.code, Code::RateLimited | Code::Unavailable) && pass.is_some() {
            error.code = Code::Failed;
        }
        error
    })?;
    if !matches!(info.shape, Shape::Json | Shape::Upload) {
        stay.end("completed", String::new());
    }
    Ok(stay.during(answer))
}

/// A call in progress.
struct Stay {
    lease: Lease,
    /// Whose end is still to be recorded here.
    action: Option<u64>,
}

impl Stay {
    fn during(mut self, answer: Response<Body>) -> Response<Body> {
        answer.map(|body| {
            let observed = body.map_frame(move |frame| {
                frame.data_ref().into_iter().for_each(|start| self.end_by_reply(start));
                frame
            });
            observed.boxed_unsync()
        })
    }

    fn end(&mut self, status: &str, output: String) {
        if let Some(action) = self.action.take() {
            self.lease
                .guard
                .end(action, Ending { status: status.into(), output, ..Ending::default() });
        }
    }

    /// Only a failure is parsed: it is short, where a success can be a whole file.
    fn end_by_reply(&mut self, start: &Bytes) {
        if self.action.is_some() && start.starts_with(br#"{"success":false"#) {
            let reply = serde_json::from_slice::<Reply<IgnoredAny>>(start);
            self.end("failed", reply.map(|reply| reply.message).unwrap_or_default());
        }
        self.end("completed", String::new());
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.end("abandoned", "the caller left before the answer".into());
    }
}

/// Sends a call to the process that owns its sandbox, where it meets [`pass_on`].
pub async fn send_to_owner(
    owner: SendRequest<Body>,
    actor: &str,
    operation: AnyOperation,
    input: Option<Body>,
) -> Result<Response<Body>> {
    let mut request = wire::request(operation, input);
    name_actor(&mut request, actor)?;
    exchange(owner, request).await
}

/// [`pass`], for a call that another process sent to this owner.
pub async fn pass_on(lease: Lease, request: Request<Body>) -> Result<Response<Body>> {
    let visit = Visit { lease, actor: actor(&request).into(), action: None };
    let name = wire::name(&request).to_owned();
    let (operation, input) = read_call(&name, request.into_body()).await?;
    pass(visit, operation, Some(input)).await
}

pub fn name_actor(request: &mut Request<Body>, actor: &str) -> Result<()> {
    let actor = HeaderValue::from_bytes(actor.as_bytes()).map_err(Error::unavailable)?;
    request.headers_mut().insert(ACTOR, actor);
    Ok(())
}

pub fn actor<B>(request: &Request<B>) -> String {
    String::from_utf8_lossy(request.headers().get(ACTOR).map_or(b"", HeaderValue::as_bytes)).into()
}

/// The operation `name` with the parameters in `call`, and its streamed input.
pub async fn read_call(name: &str, call: Body) -> Result<(AnyOperation, Body)> {
    let unknown = || Error::not_found(format_args!("the sandbox's owner has no operation {name}"));
    let read = Readers::find(name).ok_or_else(unknown)?;
    let (line, input) = wire::split(call).await?;
    Ok((read(line)?, input))
}

type Reader = fn(BytesMut) -> Result<AnyOperation>;

/// What reads each operation's parameters, by its name.
#[derive(Default)]
struct Readers(HashMap<&'static str, Reader>);

impl Readers {
    fn find(name: &str) -> Option<Reader> {
        static ALL: LazyLock<Readers> = LazyLock::new(|| {
            let mut all = Readers::default();
            visit_operations(&mut all);
            all
        });
        ALL.0.get(name).copied()
    }
}

impl Visitor for Readers {
    fn visit<O: Operation>(&mut self) {
        self.0.insert(O::INFO.name, |line| wire::parameters::<O>(line).map(O::into));
    }
}

/// An owner's own business with its guest, which is neither judged nor recorded. Calls go out in
/// the order in which this is called, whenever they are awaited.
pub fn send<O: Operation>(
    guest: SendRequest<Body>,
    operation: O,
    input: Option<Body>,
) -> impl Future<Output = Result<Response<Body>>> + use<O> {
    exchange(guest, wire::request(operation.into(), input))
}

fn exchange(
    mut connection: SendRequest<Body>,
    request: Request<Body>,
) -> impl Future<Output = Result<Response<Body>>> {
    let sent = connection.send_request(request);
    async move {
        let response = sent.await.map_err(|error| {
            Error::failed(format_args!(
                "the sandbox stopped before it answered ({error}); the action may have run"
            ))
        })?;
        drop(connection);
        wire::checked(response.map(wire::incoming)).await
    }
}
