//! Leads each call to the code that serves its operation.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use belljar_protocol::{
    Error, Operation, Reply, Result, Subject,
    guard::Pass,
    wire::{self, Body},
};
use futures_util::future::LocalBoxFuture;
use http::{Request, Response};

use crate::{
    git_guard::GitGuard,
    guard::{Action, Guard},
    tracker::Kind,
};

type Handler = Box<dyn Fn(Body, Option<Pass>) -> LocalBoxFuture<'static, Result<Response<Body>>>>;

pub struct Routes {
    handlers: HashMap<&'static str, Handler>,
    guard: Rc<Guard>,
    /// Stands around the operations that are registered once it is set.
    pub git_guard: Option<Arc<GitGuard>>,
}

impl Routes {
    pub fn new(guard: Rc<Guard>) -> Self {
        Self { handlers: HashMap::new(), guard, git_guard: None }
    }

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
        self.with_pass(service, async move |service, operation, input, _| {
            serve(service, operation, input).await
        });
    }

    /// Serves an operation that runs a command or program. An error ends its action.
    pub fn running<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O, Body, Rc<Action>) -> Result<Response<Body>> + Copy + 'static,
    ) {
        let both = Rc::new((service.clone(), self.guard.clone()));
        self.with_pass(&both, async move |both, operation: O, input, pass| {
            let action = Action::new(&both.1, pass);
            match operation.subject() {
                Subject::Script(text) => action.plan(Kind::Script, text).await,
                Subject::Program(argv) => action.plan(Kind::Program, &argv.join(" ")).await,
                _ => action.plan(Kind::Script, O::INFO.name).await,
            }
            let answer = serve(&both.0, operation, input, action.clone()).await;
            answer.inspect_err(|error| action.end("failed", None, error.to_string()))
        });
    }

    /// Serves an operation that names its action in reports.
    pub fn with_pass<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O, Body, Option<Pass>) -> Result<Response<Body>> + Copy + 'static,
    ) {
        let shared = (service.clone(), self.guard.clone(), self.git_guard.clone());
        let handler: Handler = Box::new(move |body, pass| {
            let (service, guard, git_guard) = shared.clone();
            Box::pin(async move {
                let (operation, input) = wire::parameters(body).await?;
                let step = guard.before_call(&operation, pass).await?;
                let call = serve(&service, operation, input, pass);
                let answer = match git_guard {
                    Some(guard) => guard.around(O::INFO, call).await,
                    None => call.await,
                };
                guard.after_call(O::INFO, step, answer).await
            })
        });
        self.handlers.insert(O::INFO.name, handler);
    }

    pub async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let (name, pass) = (wire::name(&request), Pass::read(request.headers()));
        let result = match self.handlers.get(name) {
            Some(handler) => tokio::task::spawn_local(handler(request.into_body(), pass))
                .await
                .unwrap_or_else(|panic| Err(Error::failed(panic))),
            None => Err(Error::not_found(format_args!("this sandbox has no operation {name}"))),
        };
        result.unwrap_or_else(|error| wire::error_response(&error))
    }
}
