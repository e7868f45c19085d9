//! Which driver an agent's name stands for.

use belljar_protocol::{
    Error, Result,
    conversation::{BUILT_IN, Conversation},
    sandbox::SandboxSpec,
};
use belljar_sandbox::Manager;

use crate::{Driver, builtin};

/// Refuses a conversation that could not take a turn, before anything is made for it. `spec` is the
/// sandbox that is about to be made, unless the conversation shares one.
pub async fn prepare(
    manager: &Manager,
    conversation: &mut Conversation,
    _spec: Option<&mut SandboxSpec>,
) -> Result<()> {
    if conversation.agent == BUILT_IN {
        return builtin::prepare(manager, conversation);
    }
    Err(unknown(conversation))
}

pub fn driver(manager: &Manager, conversation: &Conversation) -> Result<Box<dyn Driver>> {
    if conversation.agent == BUILT_IN {
        return Ok(Box::new(builtin::BuiltIn::new(manager, conversation)?));
    }
    Err(unknown(conversation))
}

fn unknown(conversation: &Conversation) -> Error {
    Error::invalid("agent", format_args!("there is no agent {:?}", conversation.agent))
}
