//! Programs from the system's own packages, and running installers.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use belljar_linux::{Result, Step};

use super::{Progress, take_turn};

/// The part of `PATH` that every sandbox has.
const FOLDERS: &[&str] = &["/usr/local/bin", "/usr/bin", "/bin"];

/// A program, and the packages that bring it. Several are separated by spaces.
pub struct Program {
    /// Any one of these will do. An absolute path is looked for only there.
    pub names: &'static [&'static str],
    pub apt: &'static str,
    pub dnf: &'static str,
    pub pacman: &'static str,
}

impl Program {
    pub fn is_present(&self) -> bool {
        let found = |name| FOLDERS.iter().any(|folder| Path::new(folder).join(name).exists());
        self.names.iter().any(found)
    }
}

pub fn install(root: &Path, programs: &[&Program], progress: Progress<'_>) -> Result<()> {
    if programs.is_empty() {
        return Ok(());
    }
    let _turn = take_turn(root, "system-packages", progress)?;
    let all = |packages: fn(&Program) -> &'static str| {
        programs.iter().map(|program| packages(program)).collect::<Vec<_>>().join(" ")
    };
    let steps = if on_path("apt-get").is_some() {
        let apt = "env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=600";
        let packages = all(|program| program.apt);
        vec![
            format!("{apt} update"),
            format!("{apt} install -y --no-install-recommends {packages}"),
        ]
    } else if on_path("dnf").is_some() {
        vec![format!("dnf install -y {}", all(|program| program.dnf))]
    } else if on_path("pacman").is_some() {
        vec![format!("pacman -S --needed --noconfirm {}", all(|program| program.pacman))]
    } else {
        let cause = io::Error::other("there is no apt-get, dnf or pacman; install it yourself");
        return Err(cause).step(|| format!("install {}", all(|program| program.names[0])));
    };
    for step in steps {
        let step = if rustix::process::geteuid().is_root() { step } else { format!("sudo {step}") };
        progress(&format!("running {step}"));
        let words: Vec<_> = step.split_whitespace().collect();
        run(Command::new(words[0]).args(&words[1..]).current_dir("/"))?;
    }
    Ok(())
}

/// Relative entries are passed over: the current folder may be a workspace.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// Runs an installer, with all that it prints on standard error.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let checked = status.and_then(|status| match status.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("it ended with {status}; its own words are above"))),
    });
    checked.step(|| format!("run {}", command.get_program().display()))
}
