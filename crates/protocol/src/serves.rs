use std::rc::Rc;

use http::Response;

use crate::{
    Operation, Reply, Result,
    wire::{self, Body},
};

/// A table that leads each call to the code that serves its operation.
pub trait Serves {
    /// Serves an operation that reads streamed input or writes its own answer.
    ///
    /// `serve` runs to its end even if the caller hangs up, so that no action stops half way.
    fn streaming<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O, Body) -> Result<Response<Body>> + Copy + 'static,
    );

    /// Serves an operation whose answer is one [`Reply`].
    fn json<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O) -> Result<Reply<O::Output>> + Copy + 'static,
    ) {
        self.streaming(service, async move |service, operation, _| {
            Ok(wire::json_response(&serve(service, operation).await?))
        });
    }
}
