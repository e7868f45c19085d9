//! Keeps the policy on what an agent's model asks for, and off the agent's own workings.

use belljar_policy::Scope;
use belljar_protocol::{
    guard::Process,
    verdict::{Judgement, Verdict},
    wrapper::Wrapper,
};

use super::{Guard, excuses::AGENT_PROGRAM};

const SHELLS: &[&str] = &["/bin/bash", "/bin/zsh", "/usr/bin/bash", "/usr/bin/zsh"];

impl Guard {
    /// Also returns the command, if the process is the agent's wrapper around one.
    pub(super) fn judge_start(&self, process: &Process) -> (Judgement, Option<String>) {
        let Process { program, argv, folder, .. } = process;
        let scope = Scope { folder: Some(folder.clone()), ..self.scope.clone() };
        let may_wrap = self.agent.is_some() && SHELLS.contains(&program.as_str());
        match may_wrap.then(|| Wrapper::of(argv)).flatten() {
            Some(Wrapper::Runs(command)) => {
                let argv = [program, "-c", &command].map(String::from);
                (self.policy().judge_exec(&scope, program, &argv), Some(command))
            }
            Some(Wrapper::Starts(_) | Wrapper::Housekeeping) => (allowed(), None),
            None => {
                let judgement = self.policy().judge_exec(&scope, program, argv);
                (self.spare_agent(judgement, program, argv), None)
            }
        }
    }

    /// Whoever chose the agent need not list it too. A rule that names it still holds.
    pub(super) fn spare_agent(
        &self,
        judgement: Judgement,
        program: &str,
        argv: &[String],
    ) -> Judgement {
        let is_agent = |agent: &crate::Agent| agent.is_itself(program, argv);
        match judgement.is_unremarkable() && self.agent.as_ref().is_some_and(is_agent) {
            true => allowed(),
            false => judgement,
        }
    }
}

fn allowed() -> Judgement {
    Judgement { verdict: Verdict::Allow, rule: Some(AGENT_PROGRAM.into()), ..Judgement::default() }
}
