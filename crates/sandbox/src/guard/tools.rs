//! Third-party MCP servers: their programs, and calls of their tools.

use belljar_policy::Scope;
use belljar_protocol::{
    Code, Error, Guarded, Operation, Result,
    approval::About,
    guard::Ending,
    hub::{CallTool, RunServer},
};
use serde_json::json;

use super::{
    Admission, BELLJAR, Guard,
    actions::{Action, Call},
    approvals::{Asked, Question},
    words,
};

impl Guard {
    /// One that needs approval is repeated by its caller, as a file call is.
    pub(super) async fn admit_tool_call(&self, call: Call, tool: &CallTool) -> Result<Admission> {
        let judgement = self.policy().judge_tool(&self.scope, tool);
        let seq = self.record_action(&call, None, None, &judgement)?;
        let describe = || {
            let subject = format!("{} {}", tool.label(), json!(tool.arguments));
            (About::Tool, blake3::hash(subject.as_bytes()).to_string(), subject)
        };
        let pass = self.clear(call, seq, judgement, describe).await;
        pass.map(Admission::Command).map_err(|stop| Error::new(Code::Forbidden, stop.reason))
    }

    /// Judges and records a server's program, and waits for a person if need be, which `tell` hears
    /// of. The error is the reason why it may not start.
    pub async fn clear_server(
        &self,
        run: &RunServer,
        tell: impl FnOnce(String),
    ) -> Result<(), String> {
        let argv: Vec<_> = run.0.argv.iter().map(|word| word.display().to_string()).collect();
        let folder =
            Some(run.0.folder.as_ref().map_or(self.workspace(), |it| it.as_str()).to_owned());
        let scope = Scope { folder: folder.clone(), ..self.scope.clone() };
        let judgement = self.policy().judge_exec(&scope, &argv[0], &argv);
        let (actor, subject) = (BELLJAR.into(), words::shell_text(&argv));
        let call = Call { actor, operation: RunServer::INFO.name, parameters: run.summary() };
        let seq = self.record_action(&call, Some(subject.clone()), folder.clone(), &judgement);
        let seq = seq.map_err(|error| words::unrecorded(&error))?;
        let pass = self.actions().add(Action::recorded(call, seq));

        let identity = format!("server {subject} in {folder:?}");
        let (about, actor) = (About::Process, BELLJAR.into());
        let question = Question { about, actor, action: Some(seq), subject, folder, judgement };
        let stops = question.judgement.verdict.stops();
        let outcome = match stops.then(|| self.approvals.ask_jointly(&identity, question).0) {
            None | Some(Asked::Granted) => Ok(()),
            Some(Asked::Refused(reason)) => Err(reason),
            Some(Asked::Waiting(request)) => {
                if request.is_pending() {
                    tell(words::waiting(&request.approval()));
                }
                let outcome = request.outcome().await;
                self.approvals.use_up(&identity);
                outcome
            }
        };
        let status = if outcome.is_ok() { "completed" } else { "refused" }.into();
        let output = outcome.clone().err().unwrap_or_default();
        self.end(pass.action, Ending { status, output, ..Ending::default() });
        outcome
    }
}
