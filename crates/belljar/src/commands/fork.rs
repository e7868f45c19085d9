//! `belljar fork` and `belljar template`.

use std::io::{self, Write};

use anyhow::Result;
use belljar_protocol::draft::Fork;
use belljar_sandbox::Manager;

use super::create;
use crate::{options, prefix, progress, terminal};

/// The fork of a sandbox that has a project mounted is a draft of that project.
#[derive(clap::Args)]
pub struct Args {
    /// The source's id, or its start
    sandbox: String,
    /// A label, besides the source's
    #[arg(short, long = "label", value_name = "NAME=VALUE", value_parser = options::label)]
    labels: Vec<(String, String)>,
}

#[derive(clap::Subcommand)]
pub enum Template {
    /// Keep a sandbox's home, packages and own workspace under a name, for --template
    Save { sandbox: String, name: String },
    /// List templates
    #[command(visible_alias = "list")]
    Ls {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a template; the sandboxes that were made from it stay
    Rm { name: String },
}

pub async fn run(manager: &Manager, args: Args) -> Result<()> {
    let source = prefix::sandbox(manager, &args.sandbox)?;
    let fork = manager.fork(&source.id, Fork { labels: args.labels.into_iter().collect() });
    let fork = progress::of_creation(manager, fork).await?;
    create::hand_over(manager, &fork).await
}

pub async fn template(manager: &Manager, command: Template) -> Result<()> {
    match command {
        Template::Save { sandbox, name } => {
            manager.save_template(&prefix::sandbox(manager, &sandbox)?.id, &name).await?;
        }
        Template::Ls { json: true } => {
            terminal::write_json(&mut io::stdout(), &manager.templates())?;
        }
        Template::Ls { json: false } => {
            for template in manager.templates() {
                writeln!(io::stdout(), "{}", template.name)?;
            }
        }
        Template::Rm { name } => manager.remove_template(&name).await?,
    }
    Ok(())
}
