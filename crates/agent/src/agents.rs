//! Which driver an agent's name stands for.

use belljar_protocol::{
    Result,
    conversation::{BUILT_IN, Conversation},
    sandbox::SandboxSpec,
};
use belljar_sandbox::Manager;

use crate::{Driver, acp, builtin};

/// Refuses a conversation that could not take a turn, before anything is made for it. `spec` is the
/// sandbox that is about to be made, unless the conversation shares one.
pub async fn prepare(
    manager: &Manager,
    conversation: &mut Conversation,
    spec: Option<&mut SandboxSpec>,
) -> Result<()> {
    if conversation.agent == BUILT_IN {
        return builtin::prepare(manager, conversation);
    }
    acp::client::prepare(manager, conversation, spec).await
}

pub fn driver(manager: &Manager, conversation: &Conversation) -> Result<Box<dyn Driver>> {
    if conversation.agent == BUILT_IN {
        return Ok(Box::new(builtin::BuiltIn::new(manager, conversation)?));
    }
    acp::client::driver(manager, conversation)
}
