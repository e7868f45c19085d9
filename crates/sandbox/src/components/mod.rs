//! The optional programs that sandboxes use, and how `belljar setup` installs them.

mod agents;
mod browser;
mod code_server;
mod desktop;
mod jupyterlab;
mod kernel;
mod node;
mod staging;
mod system;

use std::{
    fs::{self, File, Permissions, TryLockError},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use belljar_linux::{Result, Step};

use self::{staging::Staging, system::Program};
use crate::{Check, Finding, Home, disk};

pub const COMPONENTS: &[&Component] = &[
    &browser::BROWSER,
    &desktop::DESKTOP,
    &kernel::KERNEL,
    &jupyterlab::JUPYTERLAB,
    &code_server::CODE_SERVER,
    &node::NODE,
    &agents::CLAUDE,
    &agents::CODEX,
    &agents::GEMINI,
];

/// In a component's folder: the version that was installed there.
const STAMP: &str = ".version";

/// Is told each step before it is taken. The installers' own output goes to standard error.
pub type Progress<'a> = &'a dyn Fn(&str);

pub struct Component {
    pub name: &'static str,
    pub purpose: &'static str,
    /// Whether `belljar setup` installs it without being asked by name.
    pub usual: bool,
    /// Other components that it needs to run.
    needs: &'static [&'static Component],
    /// What it needs of the system's packages.
    programs: &'static [Program],
    files: Option<Files>,
}

/// What a component keeps in a folder of its own.
struct Files {
    /// A folder of any other version is replaced.
    version: &'static str,
    install: fn(&Staging<'_>) -> Result<()>,
}

impl Component {
    pub fn named(name: &str) -> Option<&'static Self> {
        COMPONENTS.iter().copied().find(|component| component.name == name)
    }

    pub fn version(&self) -> Option<&'static str> {
        self.files.as_ref().map(|files| files.version)
    }

    pub fn is_installed(&self, home: &Home) -> bool {
        self.is_in(home.components())
    }

    /// Installs what is missing of it, or with `again` its whole folder anew.
    pub fn install(
        &self,
        home: &Home,
        again: bool,
        progress: Progress<'_>,
    ) -> belljar_protocol::Result<()> {
        self.install_in(home.components(), again, progress).map_err(crate::unavailable)
    }

    fn is_in(&self, root: &Path) -> bool {
        self.needs.iter().all(|needed| needed.is_in(root))
            && self.programs.iter().all(Program::is_present)
            && self.has_files(root)
    }

    fn has_files(&self, root: &Path) -> bool {
        let found = fs::read_to_string(root.join(self.name).join(STAMP));
        self.version().is_none_or(|wanted| found.is_ok_and(|found| found.trim() == wanted))
    }

    fn install_in(&self, root: &Path, again: bool, progress: Progress<'_>) -> Result<()> {
        for needed in self.needs {
            needed.install_in(root, false, progress)?;
        }
        if !again && self.is_in(root) {
            return Ok(());
        }
        let _turn = take_turn(root, self.name, progress)?;
        let missing: Vec<_> =
            self.programs.iter().filter(|program| !program.is_present()).collect();
        system::install(root, &missing, progress)?;

        let Some(files) = self.files.as_ref().filter(|_| again || !self.has_files(root)) else {
            return Ok(());
        };
        progress(&format!("installing {} {}", self.name, files.version));
        let staging = Staging::new(root, self.name, progress)?;
        (files.install)(&staging)?;
        staging.write(STAMP, files.version)?;
        staging.publish()
    }
}

/// Waits until no other process is installing `what`.
fn take_turn(root: &Path, what: &str, progress: Progress<'_>) -> Result<File> {
    let take = || {
        let lock = disk::open_folder(&work_folder(root, what))?;
        // Under root, the workload is another user.
        let mode = fs::metadata(root)?.permissions().mode();
        fs::set_permissions(root, Permissions::from_mode(mode | 0o055))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            progress(&format!("waiting for another setup, which is installing {what}"));
        }
        lock.lock().map(|()| lock)
    };
    take().step(|| format!("install into {}", root.display()))
}

/// The folder that is locked for installing `what`, and that holds the unfinished copy.
fn work_folder(root: &Path, what: &str) -> PathBuf {
    root.join(".setup").join(what)
}

/// For `belljar doctor`.
pub(crate) fn examine(home: &Home) -> Finding {
    let names = |installed: bool| {
        let chosen = COMPONENTS.iter().filter(|component| match component.is_installed(home) {
            true => installed,
            false => !installed && component.usual,
        });
        chosen.map(|component| component.name).collect::<Vec<_>>()
    };
    match names(false) {
        missing if missing.is_empty() => Finding::good("components", names(true).join(", ")),
        missing => Finding {
            topic: "components",
            check: Check::Limited,
            detail: format!("not installed: {}", missing.join(", ")),
            remedy: Some(format!("belljar setup {}", missing.join(" "))),
        },
    }
}
