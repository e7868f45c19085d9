use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use belljar_sandbox::Manager;

use crate::{
    listing,
    terminal::{self, RawMode},
};

/// Above the longest value, which is refused with its own message.
const MAX_INPUT: u64 = 64 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store or replace a secret; its value is asked for, or read from standard input
    Set {
        /// The variable that sandboxes find its placeholder in, such as GITHUB_TOKEN
        name: String,
        /// Who may be given it: [http://]host[:port] or *.domain [default: the usual for its name]
        #[arg(long = "host", value_name = "HOST", value_delimiter = ',')]
        hosts: Vec<String>,
    },
    /// List the stored secrets, without their values
    #[command(visible_alias = "list")]
    Ls {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove secrets; running sandboxes lose them at once
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

pub fn run(manager: &Manager, command: Command) -> Result<()> {
    let mut out = io::stdout();
    match command {
        Command::Set { name, hosts } => {
            ensure!(
                !name.contains('='),
                "give only the name; the value is read from standard input"
            );
            let stored = manager.set_secret(&name, &read_value(&name)?, &hosts)?;
            match stored.hosts.join(", ").as_str() {
                "" => {
                    writeln!(out, "Stored {name}. It checks signatures, and is sent to no host.")?
                }
                hosts => writeln!(
                    out,
                    "Stored {name} for {hosts}. A sandbox gets it with `--secret {name}`."
                )?,
            }
        }
        Command::Ls { json: true } => terminal::write_json(&mut out, &manager.secrets()?)?,
        Command::Ls { json: false } => {
            let rows = manager.secrets()?.into_iter().map(|it| [it.name, it.hosts.join(", ")]);
            listing::table(&mut out, ["NAME", "HOSTS"], rows)?;
        }
        Command::Rm { names } => names.iter().try_for_each(|name| manager.remove_secret(name))?,
    }
    Ok(())
}

fn read_value(name: &str) -> Result<String> {
    let mut value = Vec::new();
    let mut input = io::stdin().lock().take(MAX_INPUT);
    if io::stdin().is_terminal() {
        // Raw, so that Ctrl-C too leaves the terminal as it was.
        let _unseen = RawMode::enter(io::stdin())?;
        terminal::tell(format_args!(
            "paste the value of {name}, then press Enter; it is not shown"
        ));
        for key in input.bytes() {
            match key? {
                b'\r' | b'\n' | b'\x04' => break,
                b'\x03' => anyhow::bail!("nothing was stored"),
                b'\x7f' | b'\x08' => drop(value.pop()),
                b'\x15' => value.clear(),
                byte => value.push(byte),
            }
        }
    } else {
        input.read_to_end(&mut value)?;
    }
    String::from_utf8(value).ok().context("value: it is not UTF-8 text")
}
