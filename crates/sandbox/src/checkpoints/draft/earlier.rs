//! A fork that starts from one of its source's checkpoints.

use std::sync::Arc;

use belljar_protocol::{
    Error, Result, checkpoint::Cause, draft::Fork, sandbox::SandboxInfo, tracker::Settle,
};
use belljar_store::content::Tree;

use crate::{
    Manager, blocking,
    checkpoints::{
        Checkpoints, failed,
        journal::{History, Journal, Origin},
    },
    door::Visit,
};

impl Manager {
    /// [`fork`](Self::fork), with the workspace as `checkpoint` holds it. The source stays as it is.
    pub async fn fork_at(
        &self,
        id: &str,
        fork: Fork,
        checkpoint: Option<String>,
    ) -> Result<SandboxInfo> {
        if let Some(machine) = self.machine_of(id)? {
            return machine.fork(id, fork, checkpoint).await;
        }
        let Some(checkpoint) = checkpoint else { return self.fork(id, fork).await };
        let folder = self.history_folder(&self.record(id)?);
        if !folder.exists() {
            return Err(Error::not_found("this workspace has no checkpoints"));
        }
        let made = self.fork(id, fork).await?;
        let title = format!("fork from checkpoint {checkpoint}");
        let go_back = async {
            let (source, tree) = blocking(move || {
                let source = History::open(&folder).map_err(failed)?;
                let tree = Journal::of(&source).find("checkpoint", &checkpoint)?.tree;
                Ok((source, tree))
            })
            .await?;
            let gone = || Error::failed("the fork has stopped, or has no checkpoints");
            let lease = self.owned(&made.id).and_then(|it| it.lease()).ok_or_else(gone)?;
            let checkpoints = lease.checkpoints.clone().ok_or_else(gone)?;
            checkpoints.adopt(&self.visit(lease), source, tree, &title).await
        };
        if let Err(error) = go_back.await {
            self.delete(&made.id, true).await.ok();
            return Err(error);
        }
        Ok(made)
    }
}

impl Checkpoints {
    /// Makes the workspace hold `tree`, which is of another history.
    async fn adopt(
        self: &Arc<Self>,
        visit: &Visit,
        mut source: History,
        tree: Tree,
        title: &str,
    ) -> Result<()> {
        let _turn = self.turn.lock().await;
        let _hold = self.hold().await.map_err(failed)?;
        self.ask(Settle::default(), None).await?;
        let present = self.with(move |session| {
            session.history.objects.import(&mut source.objects, tree)?;
            Ok(session.base)
        });
        let present = present.await.map_err(failed)?;
        let written = self.write([present, tree], Origin::new(Cause::Step, title), visit).await?;
        match written.problems.first() {
            Some(it) => Err(Error::failed(format_args!("{}: {}", it.path, it.reason))),
            None => Ok(()),
        }
    }
}
