//! Drives a conversation's turns through another maker's agent, which runs in the sandbox.

mod permission;
mod process;
mod prompt;
mod session;
mod transcript;

use belljar_protocol::{
    Error, Result,
    conversation::{Conversation, Stop},
    sandbox::SandboxSpec,
};
use belljar_sandbox::{Agent, Manager};
use futures_util::future::BoxFuture;

use self::session::Session;
use crate::{Driver, Turn};

const GO_ON: &str = "Your turn was interrupted. Go on with it. A command that has no result may \
    have run in part, so check before you repeat it.";

/// Has the new sandbox equipped for the agent, and installs that.
pub async fn prepare(
    manager: &Manager,
    conversation: &Conversation,
    spec: Option<&mut SandboxSpec>,
) -> Result<()> {
    let agent = Agent::named(&conversation.agent, manager.settings())?;
    conversation.model.as_ref().map(|model| agent.choosing(model)).transpose()?;
    if conversation.budget.cost.is_some() && !agent.may_report_cost {
        let cause = format!("{} reports no cost, so only steps and time can limit it", agent.name);
        if conversation.budget.cost != manager.settings().agent.budget().cost {
            return Err(Error::invalid("budget.cost", cause));
        }
        tracing::warn!("agent.max_cost does not apply: {cause}");
    }
    if let Some(spec) = spec {
        spec.agent = Some(agent.name.clone());
    }
    install(manager, &agent).await
}

pub fn driver(manager: &Manager, conversation: &Conversation) -> Result<Box<dyn Driver>> {
    let agent = Agent::named(&conversation.agent, manager.settings())?;
    if manager.inspect(&conversation.sandbox)?.agent.as_ref() != Some(&agent.name) {
        let cause = format!("a sandbox must be made with \"agent\": {:?} to hold it", agent.name);
        return Err(Error::invalid("share", cause));
    }
    Ok(Box::new(Client { agent, session: None }))
}

async fn install(manager: &Manager, agent: &Agent) -> Result<()> {
    manager.install_agent(agent, |step| tracing::info!("{step}")).await
}

struct Client {
    agent: Agent,
    session: Option<Session>,
}

impl Driver for Client {
    fn turn<'a>(&'a mut self, turn: &'a Turn) -> BoxFuture<'a, Result<Stop>> {
        Box::pin(async move {
            // Such a limit counts from the start of its process, and a budget is for one turn.
            let is_limited = session::cost_limit(&self.agent, turn).is_some();
            // An undo, or a stop of the sandbox, may have ended it since the last turn.
            self.session.take_if(|session| is_limited || session.process.has_ended());
            let mut session = match self.session.take() {
                Some(session) => session,
                None => tokio::select! {
                    session = Session::open(&self.agent, turn) => session?,
                    () = turn.cancelled.cancelled() => return Ok(Stop::Interrupted),
                },
            };
            let known = session.saved.known;
            let unknown = turn.history(|all| transcript::retell(all.get(known..)?));
            let mut texts = turn.take_messages()?;
            if texts.is_empty() {
                texts.push(GO_ON.into());
            }
            texts.splice(..0, unknown);
            let stop = prompt::run(&mut session, turn, texts).await?;
            self.session = Some(session);
            Ok(stop)
        })
    }
}
