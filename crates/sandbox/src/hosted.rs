//! The operations that a sandbox's owner serves itself, in place of the guest.

use std::any::Any;

use belljar_protocol::{
    AnyOperation, Operation, Reply, Result,
    approval::AnswerApproval,
    wire::{self, Body},
};
use futures_util::future::BoxFuture;
use http::Response;

use crate::{checkpoints, lifecycle_hooks, observe};
use crate::{door::Visit, network::proxy_api};

type Answer = BoxFuture<'static, Result<Response<Body>>>;

/// Gives the operation back if it is the guest's.
pub fn serve(visit: &Visit, operation: AnyOperation) -> Result<Answer, AnyOperation> {
    let mut offer = Offer { visit, operation: Some(operation), answer: None };
    offer.json(|visit, answer: AnswerApproval| async move {
        visit.lease.guard.approvals.answer(&visit.actor, answer)
    });
    offer.json(proxy_api::list_mappings);
    offer.json(proxy_api::add_mapping);
    offer.json(proxy_api::remove_mapping);
    offer.json(proxy_api::list_excludes);
    offer.json(proxy_api::add_exclude);
    offer.json(proxy_api::remove_exclude);
    offer.json(proxy_api::get_upstream);
    offer.json(proxy_api::set_upstream);
    offer.json(proxy_api::remove_upstream);
    offer.json(proxy_api::health);
    offer.streaming(proxy_api::diagnose);
    offer.json(lifecycle_hooks::add);
    offer.json(lifecycle_hooks::list);
    offer.json(lifecycle_hooks::remove);
    offer.json(observe::status);
    offer.json(observe::live);
    offer.json(observe::start);
    offer.json(observe::stop);
    offer.json(observe::export);
    offer.json(observe::list);
    offer.streaming(observe::download);
    offer.json(observe::delete);
    offer.streaming(crate::guard::permission::ask);
    offer.json(checkpoints::create);
    offer.json(checkpoints::undo);
    offer.json(checkpoints::own_steps::diff);
    offer.json(checkpoints::own_steps::take_back);
    offer.json(crate::hub::list);
    offer.json(crate::hub::reload);
    offer.streaming(crate::hub::call);
    offer.answer.ok_or_else(|| offer.operation.expect("nobody took it"))
}

/// An operation, shown to each handler in turn until one of its type takes it.
struct Offer<'a> {
    visit: &'a Visit,
    operation: Option<AnyOperation>,
    answer: Option<Answer>,
}

impl Offer<'_> {
    fn json<H: Operation, F>(&mut self, handler: impl FnOnce(Visit, H) -> F)
    where
        F: Future<Output = Result<H::Output>> + Send + 'static,
    {
        self.streaming(|visit, operation| {
            let output = handler(visit, operation);
            async { Ok(wire::json_response(&Reply::ok(output.await?))) }
        });
    }

    fn streaming<H: Operation, F>(&mut self, handler: impl FnOnce(Visit, H) -> F)
    where
        F: Future<Output = Result<Response<Body>>> + Send + 'static,
    {
        if let Some(operation) = self.operation.take_if(|it| it.info.name == H::INFO.name) {
            let parameters: Box<dyn Any> = operation.parameters;
            let parameters = parameters.downcast().expect("no two operations have one name");
            self.answer = Some(Box::pin(handler(self.visit.clone(), *parameters)));
        }
    }
}
