use anyhow::Result;
use belljar_sandbox::Manager;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(manager: Manager, _args: Args) -> Result<()> {
    manager.maintain().await;
    Ok(())
}
