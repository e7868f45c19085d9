//! The one way by which an operation reaches a guest, whoever asked for it.

use belljar_protocol::{
    Error, Operation, Result, Visitor, visit_operations,
    wire::{self, Body},
};
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::SendRequest;

use crate::owner::Lease;

/// The answer's body holds the lease, so the sandbox stays awake while it streams.
pub async fn pass<O: Operation>(
    lease: Lease,
    operation: O,
    input: Option<Body>,
) -> Result<Response<Body>> {
    let response = send(lease.guest(), operation, input).await?;
    Ok(response.map(|body| {
        body.map_frame(move |frame| {
            let _awake = &lease;
            frame
        })
        .boxed_unsync()
    }))
}

/// [`pass`], for a call that another process sent to this owner.
pub async fn pass_on(lease: Lease, request: Request<Body>) -> Result<Response<Body>> {
    struct Dispatch {
        name: String,
        call: Option<(Lease, Body)>,
        answer: Option<BoxFuture<'static, Result<Response<Body>>>>,
    }
    impl Visitor for Dispatch {
        fn visit<O: Operation>(&mut self) {
            if let Some((lease, body)) = self.call.take_if(|_| O::INFO.name == self.name) {
                self.answer = Some(Box::pin(async {
                    let (operation, input) = wire::parameters::<O>(body).await?;
                    pass(lease, operation, Some(input)).await
                }));
            }
        }
    }

    let name = wire::name(&request).to_owned();
    let mut dispatch = Dispatch { name, call: Some((lease, request.into_body())), answer: None };
    visit_operations(&mut dispatch);
    let unknown =
        || Error::not_found(format_args!("the sandbox's owner has no operation {}", dispatch.name));
    dispatch.answer.ok_or_else(unknown)?.await
}

/// Sends a call over a connection as it is: to an owner, or from an owner to its own guest.
pub async fn send<O: Operation>(
    mut connection: SendRequest<Body>,
    operation: O,
    input: Option<Body>,
) -> Result<Response<Body>> {
    let request = wire::request(&operation, input);
    drop(operation);
    let response = connection.send_request(request).await.map_err(|error| {
        Error::failed(format_args!(
            "the sandbox stopped before it answered ({error}); the action may have run"
        ))
    })?;
    wire::checked(response.map(wire::incoming)).await
}
