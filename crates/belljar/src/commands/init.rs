use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context, Result};
use belljar_sandbox::{Home, Settings};

pub fn run(home: &Home) -> Result<()> {
    let path = home.settings_file();
    let write = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        // The variables that people set here can be secret.
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?
            .write_all(Settings::TEMPLATE.as_bytes())
    };
    let outcome = match write() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Settings::load(home).map(|_| "Kept")?
        }
        written => {
            written.map(|()| "Wrote").with_context(|| format!("cannot write {}", path.display()))?
        }
    };
    let next = "Next, in a project's folder: belljar run -- bash";
    Ok(writeln!(io::stdout(), "{outcome} {}\n{next}", path.display())?)
}
