//! What every handler shares.

use std::{path::PathBuf, sync::Arc};

use belljar_agent::Conversations;
use belljar_protocol::{Code, Error, Result};
use belljar_sandbox::Manager;
use tokio::sync::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    api::Projects,
    auth::{Admin, Credentials, Sites},
    metrics::Metrics,
    previews::Previews,
};

pub type State = axum::extract::State<Arc<App>>;

pub struct App {
    pub manager: Manager,
    pub conversations: Conversations,
    pub console: crate::ConsoleFiles,
    pub credentials: Credentials,
    pub sites: Sites,
    pub projects: Projects,
    pub previews: Previews,
    pub default_workspace: Option<PathBuf>,
    /// The id of the sandbox behind `/v1`, which follows from its workspace.
    pub default_sandbox: String,
    pub replacing_default: Mutex<()>,
    pub metrics: Metrics,
    pub mcp_sessions: crate::mcp::Sessions,
    /// Cancelled when the server begins to shut down.
    pub closing: CancellationToken,
    /// What a shutdown waits for.
    pub tasks: TaskTracker,
}

impl App {
    /// If the default sandbox was deleted, makes it anew.
    pub async fn ensure_default(&self) -> Result<()> {
        let id = &self.default_sandbox;
        if !self.manager.runs(id)
            && self.manager.inspect(id).is_err_and(|error| error.code == Code::NotFound)
        {
            let _alone = self.replacing_default.lock().await;
            self.manager.ensure_default(self.default_workspace.clone()).await?;
        }
        Ok(())
    }

    /// Runs `work` to its end even if the caller hangs up, so that no sandbox is left half made.
    pub async fn uninterrupted<T, F>(
        &self,
        admin: Admin,
        work: impl FnOnce(Manager) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.tasks.spawn(work(admin.manager)).await.map_err(Error::failed)?
    }
}
