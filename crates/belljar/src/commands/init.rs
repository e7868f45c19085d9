use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result, ensure};
use belljar_policy::Profile;
use belljar_sandbox::{Home, Settings};

const QUESTION: &str = "Which policy should sandboxes have?
  dev        Allows what is contained, and stops the rest (default)
  strict     Allows reading, and asks for all else
  read-only  Allows reading only
  off        Keeps only the kernel's boundary and the log
Profile [dev]: ";

#[derive(clap::Args)]
pub struct Args {
    /// The policy of new sandboxes: dev, strict, read-only or off [default: asks on a terminal]
    #[arg(short, long, visible_alias = "policy", value_name = "NAME")]
    profile: Option<Profile>,
}

pub fn run(home: &Home, args: &Args) -> Result<()> {
    let path = home.settings_file();
    let outcome = if path.exists() {
        let present = Settings::load(home)?.sandbox.policy;
        ensure!(
            args.profile.is_none_or(|profile| profile.name() == present),
            "{} exists, with the policy {present:?}; change `policy` there",
            path.display()
        );
        "Kept"
    } else {
        let profile = args.profile.map_or_else(ask, Ok)?;
        let text =
            Settings::TEMPLATE.replace("#policy = \"dev\"", &format!("policy = \"{profile}\""));
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            // The variables that people set here can be secret.
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?
                .write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        "Wrote"
    };
    let next = "Next, in a project's folder: belljar run -- bash";
    Ok(writeln!(io::stdout(), "{outcome} {}\n{next}", path.display())?)
}

fn ask() -> Result<Profile> {
    let mut answer = String::new();
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        eprint!("{QUESTION}");
        io::stdin().read_line(&mut answer)?;
    }
    match answer.trim() {
        "" => Ok(Profile::default()),
        name => name.parse().map_err(anyhow::Error::msg),
    }
}
