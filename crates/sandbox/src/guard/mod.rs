//! Judges and records what happens in one sandbox, and asks a person where the policy says so.

mod actions;
mod agent;
pub mod approvals;
mod channel;
mod commands;
pub mod excuses;
mod files;
pub mod follow;
#[cfg(test)]
mod fuzz;
pub mod named;
pub mod permission;
pub mod policies;
mod tools;
mod unsaved;
pub mod words;

use std::sync::{Arc, Mutex, MutexGuard};

use belljar_policy::{Policy, Scope};
use belljar_protocol::{
    AnyOperation, Effect, Result, Subject,
    event::Detail,
    guard::{Ending, Pass},
    lock,
    verdict::{EffectKind, Judgement},
    wire::Body,
};
use http::Response;
use hyper::client::conn::http2::SendRequest;

use self::{
    actions::{Action, Actions, Call},
    approvals::Approvals,
    follow::Followed,
    policies::Source,
};
use crate::{Agent, audit::Recorder};

/// The actor of what a sandbox's processes do outside any call.
pub const WORKLOAD: &str = "workload";
/// The actor of what Belljar does by itself.
pub const BELLJAR: &str = "belljar";

pub struct Guard {
    pub recorder: Recorder,
    pub approvals: Arc<Approvals>,
    source: Source,
    /// With no folder and no variables.
    scope: Scope,
    /// The one that the sandbox was made for.
    agent: Option<Agent>,
    actions: Mutex<Actions>,
    /// Calls of tools whose callers were told to come back, oldest first.
    left: Mutex<Vec<Followed>>,
}

pub enum Admission {
    /// Neither judged nor recorded, as it changes nothing and reads no file.
    Free,
    /// A command or a tool's call, whose end is reported by whoever runs it.
    Command(Pass),
    /// Any other action. The door reports its end.
    Call(Pass),
    /// Nothing is to run: the policy stopped it, or it joined a call that goes on.
    Answered(Response<Body>),
}

impl Guard {
    pub fn new(
        recorder: Recorder,
        approvals: Approvals,
        source: Source,
        scope: Scope,
        agent: Option<Agent>,
    ) -> Arc<Self> {
        Arc::new(Self {
            recorder,
            approvals: Arc::new(approvals),
            source,
            scope,
            agent,
            actions: Mutex::default(),
            left: Mutex::default(),
        })
    }

    fn workspace(&self) -> &str {
        &self.scope.workspaces[0]
    }

    /// The policy as its file now stands.
    pub fn policy(&self) -> Arc<Policy> {
        self.source.current(&self.recorder)
    }

    /// What the policy would say of a command in the workspace. Nothing is recorded.
    pub fn foresee(&self, text: &str) -> Judgement {
        let folder = Some(self.workspace().into());
        self.policy().judge_text(&Scope { folder, ..self.scope.clone() }, text)
    }

    /// An error means that the action must not run.
    pub async fn admit(
        self: &Arc<Self>,
        guest: SendRequest<Body>,
        actor: &Arc<str>,
        operation: &AnyOperation,
    ) -> Result<Admission> {
        let AnyOperation { info, parameters } = operation;
        let call = || Call {
            actor: actor.clone(),
            operation: info.name,
            parameters: parameters.summary(),
        };
        match parameters.subject() {
            Subject::Nothing if info.effect == Effect::Reads => Ok(Admission::Free),
            Subject::Nothing => {
                let call = call();
                let seq = self.record_action(&call, None, None, &Judgement::default())?;
                Ok(Admission::Call(self.actions().add(Action::recorded(call, seq))))
            }
            Subject::Script(text) => {
                self.admit_command(call(), text.into(), &parameters.variables(), None)
            }
            Subject::Cell(text) => self.admit_command(call(), text, &[], None),
            Subject::Program(argv) => {
                self.admit_command(call(), words::shell_text(&argv), &[], Some(&argv))
            }
            Subject::Sourced(path) => self.admit_sourced(operation, call(), path).await,
            Subject::Tool(tool) => match self.rejoin(actor, tool) {
                Some(answer) => Ok(Admission::Answered(answer)),
                None => self.admit_tool_call(call(), tool).await,
            },
            Subject::Files(touched) => {
                let touched = self.follow_links(guest, self.place(operation, touched)).await?;
                self.admit_file_call(operation, call(), touched).await
            }
        }
    }

    fn record_action(
        &self,
        call: &Call,
        command: Option<String>,
        folder: Option<String>,
        judgement: &Judgement,
    ) -> Result<u64> {
        let detail = Detail::Action {
            operation: call.operation.into(),
            command,
            folder,
            parameters: call.parameters.clone(),
            judgement: judgement.clone(),
        };
        self.recorder.record(&call.actor, None, &detail)
    }

    /// Records how an action ended. Later endings of the same action are dropped.
    pub fn end(&self, action: u64, ending: Ending) {
        self.record_unheard(action);
        if let Some((actor, seq, duration_ms)) = self.actions().end(action) {
            self.recorder.record_later(&actor, Some(seq), Detail::Result { ending, duration_ms });
        }
    }

    /// The actor and `seq` of an action, for events that belong to it.
    pub fn origin(&self, action: Option<u64>) -> (Arc<str>, Option<u64>) {
        match action.and_then(|action| {
            self.actions().get(action).map(|found| (found.call.actor.clone(), found.seq))
        }) {
            Some(origin) => origin,
            None => (WORKLOAD.into(), None),
        }
    }

    /// Whether the approved request of the action whose event is `seq` showed it contacting `host`.
    pub fn approved_contact(&self, seq: u64, host: &str) -> bool {
        self.actions().approved(seq).is_some_and(|approved| {
            approved.commands.iter().flat_map(|command| &command.effects).any(|effect| {
                effect.kind == EffectKind::Network
                    && effect.verdict.stops()
                    && effect.target.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(host))
            })
        })
    }

    /// The sandbox has stopped, and with it whatever was running or waiting.
    pub fn close(&self) {
        self.approvals.withdraw_all();
        let unfinished = self.actions().unfinished();
        for action in unfinished {
            self.end(action, Ending { status: "stopped".into(), ..Ending::default() });
        }
    }

    fn actions(&self) -> MutexGuard<'_, Actions> {
        lock(&self.actions)
    }
}
