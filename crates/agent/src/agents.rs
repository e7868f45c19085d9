//! Which driver an agent's name stands for.

use belljar_protocol::{Error, Result, conversation::Conversation, sandbox::SandboxSpec};
use belljar_sandbox::Manager;

use crate::Driver;

/// Refuses a conversation that could not take a turn, before anything is made for it. `spec` is the
/// sandbox that is about to be made, unless the conversation shares one.
pub async fn prepare(
    _manager: &Manager,
    conversation: &mut Conversation,
    _spec: Option<&mut SandboxSpec>,
) -> Result<()> {
    Err(unknown(conversation))
}

pub fn driver(_manager: &Manager, conversation: &Conversation) -> Result<Box<dyn Driver>> {
    Err(unknown(conversation))
}

fn unknown(conversation: &Conversation) -> Error {
    Error::invalid("agent", format_args!("there is no agent {:?}", conversation.agent))
}
