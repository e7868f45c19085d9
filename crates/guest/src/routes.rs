//! Leads each call to the code that serves its operation.

use std::{collections::HashMap, rc::Rc};

use belljar_protocol::{
    Error, Operation, Reply, Result,
    wire::{self, Body},
};
use futures_util::future::LocalBoxFuture;
use http::{Request, Response};

type Handler = Box<dyn Fn(Body) -> LocalBoxFuture<'static, Result<Response<Body>>>>;

#[derive(Default)]
pub struct Routes(HashMap<&'static str, Handler>);

impl Routes {
    /// Serves an operation whose answer is one [`Reply`].
    pub fn json<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O) -> Result<Reply<O::Output>> + Copy + 'static,
    ) {
        self.streaming(service, async move |service, operation, _| {
            Ok(wire::json_response(&serve(service, operation).await?))
        });
    }

    /// Serves an operation that reads streamed input or writes its own answer.
    ///
    /// `serve` runs to its end even if the caller hangs up, so that no action stops half way.
    pub fn streaming<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O, Body) -> Result<Response<Body>> + Copy + 'static,
    ) {
        let service = service.clone();
        let handler: Handler = Box::new(move |body| {
            let service = service.clone();
            Box::pin(async move {
                let (operation, input) = wire::parameters(body).await?;
                serve(&service, operation, input).await
            })
        });
        self.0.insert(O::INFO.name, handler);
    }

    pub async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let name = wire::name(&request);
        let result = match self.0.get(name) {
            Some(handler) => tokio::task::spawn_local(handler(request.into_body()))
                .await
                .unwrap_or_else(|panic| Err(Error::failed(panic))),
            None => Err(Error::not_found(format_args!("this sandbox has no operation {name}"))),
        };
        result.unwrap_or_else(|error| wire::error_response(&error))
    }
}
