//! Leads each call to the code that serves its operation.

use std::{collections::HashMap, rc::Rc};

use belljar_protocol::{
    Error, Operation, Result, Serves,
    wire::{self, Body},
};
use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use http::{Request, Response};

type Handler = Box<dyn Fn(BytesMut, Body) -> LocalBoxFuture<'static, Result<Response<Body>>>>;

#[derive(Default)]
pub struct Routes(HashMap<&'static str, Handler>);

impl Serves for Routes {
    fn streaming<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O, Body) -> Result<Response<Body>> + Copy + 'static,
    ) {
        let service = service.clone();
        let handler: Handler = Box::new(move |line, input| {
            let service = service.clone();
            Box::pin(async move { serve(&service, wire::parameters(line)?, input).await })
        });
        self.0.insert(O::INFO.name, handler);
    }
}

impl Routes {
    /// The work runs to its end even if the caller hangs up, so that no action stops half way.
    pub async fn answer(&self, request: Request<Body>) -> Result<Response<Body>> {
        let name = wire::name(&request);
        let unknown = || Error::not_found(format_args!("this sandbox has no operation {name}"));
        let handler = self.0.get(name).ok_or_else(unknown)?;
        let (line, input) = wire::split(request.into_body()).await?;
        tokio::task::spawn_local(handler(line, input)).await.map_err(Error::failed)?
    }
}
