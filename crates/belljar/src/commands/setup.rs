//! `belljar setup`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use belljar_sandbox::{COMPONENTS, Component, Home};
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::terminal::tell;

#[derive(clap::Args)]
#[command(after_help = "BELLJAR_COMPONENTS sets the folder that they are installed in.")]
pub struct Args {
    /// What to install [default: the usual ones]
    #[arg(value_name = "COMPONENT", value_parser = names())]
    components: Vec<String>,
    /// Install every component
    #[arg(long, conflicts_with = "components")]
    all: bool,
    /// Only show what there is, and what is installed
    #[arg(long, conflicts_with_all = ["components", "all", "reinstall"])]
    list: bool,
    /// Install anew what is already there
    #[arg(long)]
    reinstall: bool,
}

fn names() -> PossibleValuesParser {
    COMPONENTS.iter().map(|each| PossibleValue::new(each.name).help(each.purpose)).into()
}

pub fn run(home: &Home, args: &Args) -> Result<()> {
    if args.list {
        return list(home);
    }
    let chosen: Vec<_> = match args.components.is_empty() {
        true => {
            COMPONENTS.iter().copied().filter(|component| component.usual || args.all).collect()
        }
        false => args.components.iter().filter_map(|name| Component::named(name)).collect(),
    };
    // One that cannot be had must not keep the others back.
    let mut failed = Vec::new();
    for component in chosen {
        match component.install(home, args.reinstall, &|step| tell(step)) {
            Ok(()) => tell(format_args!("{} is ready", component.name)),
            Err(error) => {
                tell(format_args!("{}: {error}", component.name));
                failed.push(component.name);
            }
        }
    }
    ensure!(failed.is_empty(), "not installed: {}", failed.join(", "));
    Ok(())
}

fn list(home: &Home) -> Result<()> {
    let mut out = io::stdout().lock();
    let mut row = |name, version, state, purpose| {
        writeln!(out, "{name:14} {version:10} {state:10} {purpose}")
    };
    row("COMPONENT", "VERSION", "STATE", "WHAT")?;
    for component in COMPONENTS {
        let state = if component.is_installed(home) { "installed" } else { "missing" };
        row(component.name, component.version().unwrap_or("system"), state, component.purpose)?;
    }
    Ok(())
}
