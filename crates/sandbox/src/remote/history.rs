//! The checkpoints of a sandbox that a paired machine runs.

use std::sync::mpsc;

use belljar_protocol::{
    Error, Result,
    checkpoint::{Changes, Checkpoint, Selection},
    wire::MAX_JSON,
};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};

use super::{
    Machine,
    calls::{Call, MANAGE, Verb},
    link::THREAD,
};
use crate::PatchStyle;

/// The far side of a [`Timeline`](crate::Timeline), whose methods block.
pub struct FarHistory {
    machine: Machine,
    sandbox: String,
    pub checkpoints: Vec<Checkpoint>,
}

impl Machine {
    pub(crate) async fn history(self, sandbox: &str) -> Result<FarHistory> {
        let mut checkpoints: Vec<Checkpoint> = self.on(sandbox, Verb::Checkpoints).await?;
        for checkpoint in &mut checkpoints {
            checkpoint.action = checkpoint.action.and_then(|far| self.local_seq(far));
        }
        Ok(FarHistory { machine: self, sandbox: sandbox.into(), checkpoints })
    }

    pub(crate) async fn forget_name(&self, sandbox: &str, name: String) -> Result<()> {
        self.on(sandbox, Verb::ForgetName(name)).await
    }
}

impl FarHistory {
    pub fn changes(&self, selection: &Selection) -> Result<Changes> {
        let answer = self.fetch(Verb::Changes(selection.clone()))?;
        serde_json::from_slice(&answer).map_err(Error::failed)
    }

    pub fn patch(&self, selection: &Selection, style: PatchStyle) -> Result<Bytes> {
        self.fetch(Verb::Patch {
            selection: selection.clone(),
            for_git: style == PatchStyle::ForGit,
        })
    }

    fn fetch(&self, verb: Verb) -> Result<Bytes> {
        let (machine, call) = (self.machine.clone(), Call::On(self.sandbox.clone(), verb));
        let fetch = async move {
            let answer = Limited::new(machine.send(MANAGE, &call, None).await?, MAX_JSON);
            Ok(answer.collect().await.map_err(|error| machine.lost(&error))?.to_bytes())
        };
        let (done, outcome) = mpsc::channel();
        THREAD.spawn(async move { done.send(fetch.await).ok() });
        outcome.recv().map_err(Error::failed)?
    }
}
