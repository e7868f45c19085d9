//! Requests for approval, from any process.

use belljar_protocol::{
    Code, Error, Result,
    approval::{AnswerApproval, Approval, ApprovalState},
};
use tokio::sync::watch;

use super::Manager;

impl Manager {
    /// Oldest first.
    pub fn approvals(&self, sandbox: Option<&str>, pending_only: bool) -> Result<Vec<Approval>> {
        let all = self
            .store()
            .approvals(sandbox)?
            .into_iter()
            .map(|approval| self.as_it_stands(approval));
        Ok(all
            .filter(|approval| !pending_only || approval.state == ApprovalState::Pending)
            .collect())
    }

    pub fn approval(&self, id: &str) -> Result<Approval> {
        let approval = self.store().approval(id)?.map(|approval| self.as_it_stands(approval));
        approval.ok_or_else(|| Error::not_found(format_args!("there is no request {id:?}")))
    }

    pub async fn answer(&self, answer: AnswerApproval) -> Result<Approval> {
        let Approval { id, sandbox, state, .. } = self.approval(&answer.id)?;
        if state != ApprovalState::Pending {
            let state = format!("{state:?}").to_lowercase();
            return Err(Error::new(
                Code::Conflict,
                format_args!("request {id} is no longer waiting ({state})"),
            ));
        }
        let answered = self.call(&sandbox, answer).await?.data;
        let Some(machine) = self.machine_of(&sandbox)? else { return Ok(answered) };
        machine.catch_up().await.ok();
        Ok(Approval {
            id,
            sandbox,
            action: answered.action.and_then(|far| machine.local_seq(far)),
            ..answered
        })
    }

    /// The requests that wait in a sandbox, if this process owns it.
    pub fn pending(&self, sandbox: &str) -> Option<watch::Receiver<Vec<Approval>>> {
        Some(self.owned(sandbox)?.guard.approvals.pending())
    }

    /// An owner that was killed could not withdraw its requests.
    fn as_it_stands(&self, mut approval: Approval) -> Approval {
        if approval.state == ApprovalState::Pending && !self.is_running(&approval.sandbox) {
            approval.state = ApprovalState::Withdrawn;
        }
        approval
    }
}
