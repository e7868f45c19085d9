//! Automations: runs that start from events. A delivery is verified and stored by `intake`, `queue`
//! starts its `run`, and that answers through `services`. This crate knows no routes.

mod api;
mod catalog;
mod definition;
mod event;
mod filter;
mod intake;
mod place;
mod queue;
mod record;
mod run;
mod schedule;
mod services;
mod sources;
mod template;

use belljar_protocol::blocking;
use belljar_sandbox::Manager;

pub use self::{
    api::{Automation, Receipt, Run, RunStatus, Sample, Trial},
    definition::{Definition, Form, MAX_DEFINITION, Missed, Reply, Source, Tokens, Trigger},
    intake::MAX_DELIVERY,
    place::Place,
    queue::Queue,
};

/// The automations of one state folder. Any process can change them; a server's [`Queue`] runs them.
#[derive(Clone)]
pub struct Automations {
    manager: Manager,
}

impl Automations {
    pub fn new(manager: Manager) -> Self {
        Self { manager }
    }
}
