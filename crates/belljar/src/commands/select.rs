//! `belljar stop` and `rm`, which act on a selection of sandboxes.

use anyhow::Result;
use belljar_sandbox::Manager;
use futures_util::future::join_all;

use crate::{options, prefix};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// Sandboxes' ids, or the start of each
    sandboxes: Vec<String>,
    /// Every sandbox that has all of these labels
    #[arg(short, long = "label", value_name = "NAME=VALUE", value_parser = options::label)]
    labels: Vec<(String, String)>,
    /// Every sandbox
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct Removal {
    #[command(flatten)]
    sandboxes: Args,
    /// Also delete drafts that have changes which are not applied
    #[arg(short, long)]
    force: bool,
}

impl Args {
    fn ids(&self, manager: &Manager) -> Result<Vec<String>> {
        let sandboxes = match self.sandboxes.is_empty() {
            true => manager.list(&self.labels.iter().cloned().collect())?,
            false => self
                .sandboxes
                .iter()
                .map(|name| prefix::sandbox(manager, name))
                .collect::<Result<_>>()?,
        };
        Ok(sandboxes.into_iter().map(|sandbox| sandbox.id).collect())
    }
}

pub async fn stop(manager: &Manager, args: &Args) -> Result<()> {
    let ids = args.ids(manager)?;
    Ok(join_all(ids.iter().map(|id| manager.stop(id)))
        .await
        .into_iter()
        .try_for_each(|outcome| outcome.map(drop))?)
}

pub async fn remove(manager: &Manager, args: &Removal) -> Result<()> {
    let ids = args.sandboxes.ids(manager)?;
    Ok(join_all(ids.iter().map(|id| manager.delete(id, args.force)))
        .await
        .into_iter()
        .collect::<Result<(), _>>()?)
}
