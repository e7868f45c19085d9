//! The end of a command whose sandbox has a copy of the project.

use belljar_protocol::{checkpoint::Selection, sandbox::SandboxInfo};
use belljar_sandbox::{Manager, Workspace};

use crate::{changes, terminal::tell};

/// Keeps the sandbox if it has changes, or may have, and deletes it otherwise.
pub async fn conclude(manager: &Manager, SandboxInfo { id, .. }: &SandboxInfo) {
    let since = Selection { since: Some("start".into()), ..Selection::default() };
    let timeline = manager.timeline(&Workspace::Sandbox(id.clone())).await;
    let outcome = match timeline.and_then(|mut timeline| timeline.changes(&since)) {
        // Even `git status` writes there.
        Ok(all) if all.paths.iter().all(|it| [".git/", ".git/index"].contains(&&*it.path)) => {
            manager.delete(id, true).await
        }
        Ok(all) => {
            tell(format_args!("{} in sandbox {id}. {}", changes::counted(all.counts), advice(id)));
            changes::warn_of_sensitive(&all);
            manager.stop(id).await.map(drop)
        }
        Err(error) => Err(error),
    };
    if let Err(error) = outcome {
        tell(format_args!("sandbox {id} stays: {error}"));
    }
}

pub fn advice(id: &str) -> String {
    format!(
        "`belljar diff --sandbox {id} --patch start.. | git apply` brings it here, `belljar rm {id}` discards it."
    )
}
