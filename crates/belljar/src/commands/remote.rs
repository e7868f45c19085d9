//! `belljar remote`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use belljar_protocol::Span;
use belljar_sandbox::{Manager, PEER_LABEL};
use serde_json::json;

use crate::{
    listing,
    terminal::{self, printable, tell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// On the machine that is to run sandboxes: print an invitation for one other machine
    Invite {
        /// What this machine will call the other
        name: String,
        /// Where the other reaches this one [default: where `belljar serve --peers` listens]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
        /// How long it can be used
        #[arg(long, value_name = "TIME", default_value = "15m")]
        valid: Span,
    },
    /// On the other machine: pair by that invitation
    Add {
        /// The name for --runtime
        name: String,
        /// "-" reads it from standard input
        invitation: String,
    },
    /// List the machines that run sandboxes for this one, and the peers that it runs them for
    #[command(visible_alias = "list")]
    Ls {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Forget a machine that was added
    Rm {
        name: String,
        /// Also if it still has sandboxes; they stay there
        #[arg(short, long)]
        force: bool,
    },
    /// Shut out a peer, or withdraw its invitation; its open connections end
    Revoke { name: String },
}

pub async fn run(manager: &Manager, command: Command) -> Result<()> {
    match command {
        Command::Invite { name, address, valid } => {
            writeln!(io::stdout(), "{}", manager.invite(&name, address, valid.0)?)?;
            tell(
                "on the other machine, run `belljar remote add NAME INVITATION`. It works once; keep it secret until then.",
            );
        }
        Command::Add { name, mut invitation } => {
            if invitation == "-" {
                invitation =
                    io::read_to_string(io::stdin()).context("cannot read the invitation")?;
            }
            manager.add_machine(&name, &invitation).await?;
            tell(format_args!("paired; `--runtime {name}` runs a sandbox there"));
        }
        Command::Ls { json } => list(manager, json).await?,
        Command::Rm { name, force } => manager.remove_machine(&name, force).await?,
        Command::Revoke { name } => {
            manager.revoke(&name)?;
            tell(format_args!(
                "its sandboxes stay; `belljar rm --label {PEER_LABEL}={name}` deletes them"
            ));
        }
    }
    Ok(())
}

async fn list(manager: &Manager, as_json: bool) -> Result<()> {
    let (machines, peers) = (manager.machine_statuses().await?, manager.store().peers()?);
    let mut out = io::stdout().lock();
    if as_json {
        return Ok(terminal::write_json(
            &mut out,
            &json!({ "machines": machines, "peers": peers }),
        )?);
    }
    let short = |fingerprint: &str| printable(&fingerprint.chars().take(16).collect::<String>());
    let machines = machines.into_iter().map(|it| {
        let state = it.error.unwrap_or_else(|| format!("reached at {}", it.machine.address));
        [it.machine.name, "machine".into(), short(&it.machine.fingerprint), printable(&state)]
    });
    let peers = peers.into_iter().map(|it| {
        [
            it.name,
            "peer".into(),
            short(&it.fingerprint),
            format!("paired {} ago", listing::age(it.paired_at)),
        ]
    });
    Ok(listing::table(&mut out, ["NAME", "ROLE", "CERTIFICATE", "STATE"], machines.chain(peers))?)
}
