//! Leads each call to the code that serves its operation.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use belljar_protocol::{
    Error, Info, Operation, Result, Serves, Subject,
    guard::Pass,
    wire::{self, Body},
};
use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use http::{Request, Response};
use tokio::task::spawn_local;

use crate::{
    git_guard::GitGuard,
    guard::{Action, Guard, step_title},
    limits,
    tracker::Kind,
};

type Answer = LocalBoxFuture<'static, Result<Response<Body>>>;
/// Reads a call's body, and gives its step's title and the work, which has not begun.
type Handler = dyn Fn(BytesMut, Body, Option<Pass>) -> Result<(Option<String>, Answer)>;

#[derive(Clone)]
struct Route {
    info: Info,
    handler: Rc<Handler>,
    git_guard: Option<Arc<GitGuard>>,
}

pub struct Routes {
    handlers: HashMap<&'static str, Route>,
    guard: Rc<Guard>,
    /// Stands around the operations that are registered once it is set.
    pub git_guard: Option<Arc<GitGuard>>,
}

impl Serves for Routes {
    fn streaming<S: 'static, O: Operation>(
        &mut self,
        service: &Rc<S>,
        serve: impl AsyncFn(&Rc<S>, O, Body) -> Result<Response<Body>> + Copy + 'static,
    ) {
        self.with_pass(service, async move |service, operation, input, _| {
            serve(service, operation, input).await
        });
    }
}

impl Routes {
    pub fn new(guard: Rc<Guard>) -> Self {
        Self { handlers: HashMap::new(), guard, git_guard: None }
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
                Subject::Cell(text) => action.plan(Kind::Script, &text).await,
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
        let service = service.clone();
        self.add(O::INFO, move |line, input, pass| {
            let (service, operation) = (service.clone(), wire::parameters::<O>(line)?);
            let title = step_title(O::INFO.name, operation.subject());
            Ok((title, Box::pin(async move { serve(&service, operation, input, pass).await })))
        });
    }

    /// Serves an operation from the line that holds its parameters.
    pub fn add(
        &mut self,
        info: Info,
        handler: impl Fn(BytesMut, Body, Option<Pass>) -> Result<(Option<String>, Answer)> + 'static,
    ) {
        let route = Route { info, handler: Rc::new(handler), git_guard: self.git_guard.clone() };
        self.handlers.insert(info.name, route);
    }

    pub async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let (name, pass) = (wire::name(&request), Pass::read(request.headers()));
        let result = match self.handlers.get(name) {
            Some(route) => {
                let served = route.clone().serve(self.guard.clone(), request.into_body(), pass);
                spawn_local(served).await.unwrap_or_else(|panic| Err(Error::failed(panic)))
            }
            None => Err(Error::not_found(format_args!("this sandbox has no operation {name}"))),
        };
        result.unwrap_or_else(|error| wire::error_response(&error))
    }
}

impl Route {
    async fn serve(
        self,
        guard: Rc<Guard>,
        body: Body,
        pass: Option<Pass>,
    ) -> Result<Response<Body>> {
        let (line, input) = wire::split_within(body, limits::largest_call()).await?;
        let (title, call) = (self.handler)(line, input, pass)?;
        let step = guard.before_call(self.info.name, title, pass).await?;
        let answer = match self.git_guard {
            Some(git_guard) => git_guard.around(self.info, call).await,
            None => call.await,
        };
        guard.after_call(self.info, step, answer).await
    }
}
