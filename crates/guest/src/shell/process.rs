//! One shell process, and the private channels that drive it.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt},
        },
    },
    path::{Path, PathBuf},
    rc::Rc,
    time::SystemTime,
};

use belljar_protocol::{Error, Result, control::GuestConfig};
use rustix::{
    fs::{MemfdFlags, Mode, fchmod, memfd_create},
    process::{Signal, kill_process},
};

use super::{
    dialect::{Carried, Dialect, Report},
    terminal::Terminal,
};
use crate::{
    guard::{Action, Guard, Origin},
    process_tree::{self, Process},
    pty::Channel,
    workload::{Child, Program, Workload, find_program},
};

/// The most that a shell's variables and functions may take for them to be kept.
const MAX_STATE: u64 = 4 << 20;

/// What a new shell needs to carry on from an earlier one.
#[derive(Clone)]
pub struct State {
    pub folder: PathBuf,
    /// Shell text that sets the variables. `None` until a shell has run.
    pub definitions: Option<Rc<[u8]>>,
}

/// Starts the configured shell.
pub struct Launcher {
    workload: Rc<Workload>,
    pub dialect: Dialect,
}

pub struct Shell {
    pub child: Child,
    pub origin: Rc<Origin>,
    pub carried: Carried,
    /// Counts its commands, over all the sessions that it serves, to tell their reports apart.
    pub commands: u64,
    control: Channel,
    reports: Channel,
    unparsed: Vec<u8>,
    file: File,
    /// The last that it reported.
    pub state: State,
}

/// The kind of the configured shell, unless it is missing or unknown.
pub fn configured_dialect(config: &GuestConfig) -> Result<Dialect> {
    let problem = |cause: &str| Error::invalid("shell", format_args!("{} {cause}", config.shell));
    let program = find_program(config.shell.as_ref(), &config.env, "/".as_ref())
        .and_then(fs::canonicalize)
        .ok()
        .filter(|program| program.is_file())
        .ok_or_else(|| problem("does not exist in the sandbox"))?;
    Dialect::of(&program).ok_or_else(|| problem("is not bash, zsh, dash or BusyBox ash"))
}

impl Launcher {
    pub fn new(workload: Rc<Workload>) -> Result<Self> {
        Ok(Self { dialect: configured_dialect(&workload.config)?, workload })
    }

    pub fn guard(&self) -> &Rc<Guard> {
        &self.workload.guard
    }

    /// Tells whether two shells read the same start-up file.
    pub fn startup_version(&self) -> Option<(SystemTime, u64)> {
        let home = Path::new(self.workload.config.env.get("HOME")?);
        let metadata = fs::metadata(home.join(self.dialect.startup_file()?)).ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    }

    /// The shell reports [`Report::Taken`] once it is ready.
    pub async fn start(&self, terminal: &Terminal, state: &State) -> io::Result<Shell> {
        let config = &self.workload.config;
        let folder = state.folder.ancestors().find(|path| path.is_dir()).unwrap_or("/".as_ref());
        let mut env: BTreeMap<_, _> = config.env.clone();
        env.insert("TERM".into(), "xterm-256color".into());
        env.insert("PWD".into(), folder.to_string_lossy().into());

        let (control, their_control) = Channel::to_process()?;
        let (reports, their_reports) = Channel::from_process()?;
        let file = File::from(memfd_create("belljar-shell", MemfdFlags::CLOEXEC)?);
        fchmod(&file, Mode::SVTX | Mode::RUSR | Mode::WUSR)?;
        let restore = state.definitions.as_deref().map(|definitions| (folder, definitions));
        file.write_all_at(&self.dialect.setup(&env, restore), 0)?;
        control.write_all(self.dialect.first_line().as_bytes()).await?;

        let first = self.dialect.first_descriptor();
        let origin = Origin::new(Action::nameless(self.guard()));
        let child = self.workload.spawn(&Program {
            argv: &self.dialect.argv(&config.shell),
            env: &env,
            folder,
            descriptors: &[
                (their_control.as_fd(), 0),
                (terminal.slave(), 1),
                (terminal.slave(), 2),
                (their_control.as_fd(), first),
                (their_reports.as_fd(), first + 1),
                (file.as_fd(), first + 2),
                (terminal.slave(), first + 3),
            ],
            terminal: Some(terminal.slave()),
            subreaper: true,
            origin: &origin,
        })?;
        let (carried, unparsed, state) = (Carried::default(), Vec::new(), state.clone());
        Ok(Shell { child, origin, carried, commands: 0, control, reports, unparsed, file, state })
    }
}

impl Shell {
    /// A shell that is gone shows by its exit, so failing to reach it is no error.
    pub fn send(&self, line: &str) {
        _ = rustix::io::write(&self.control, line.as_bytes());
    }

    pub fn has_unread_lines(&self) -> bool {
        rustix::io::ioctl_fionread(&self.control).is_ok_and(|count| count > 0)
    }

    /// Cancelling loses nothing.
    pub async fn report(&mut self) -> Report {
        loop {
            while let Some(end) = memchr::memchr(b'\n', &self.unparsed) {
                let line: Vec<u8> = self.unparsed.drain(..=end).collect();
                if let Some(report) = Report::parse(&String::from_utf8_lossy(&line)) {
                    return report;
                }
            }
            // No report is this long.
            self.unparsed.truncate(256);
            match self.reports.read().await {
                Some(bytes) => self.unparsed.extend(bytes),
                None => std::future::pending().await,
            }
        }
    }

    pub fn write_file(&self, script: &[u8]) -> io::Result<()> {
        self.file.write_all_at(script, 0)?;
        self.file.set_len(script.len() as u64)
    }

    pub fn read_file(&self) -> Option<Vec<u8>> {
        let size = self.file.metadata().ok()?.len();
        let mut bytes = vec![0; usize::try_from(size).ok().filter(|_| size <= MAX_STATE)?];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        Some(bytes)
    }

    /// Takes up the state in the exchange file, if a whole one is there.
    pub fn read_state(&mut self) {
        let Some(bytes) = self.read_file() else { return };
        let fields: Vec<_> = bytes.splitn(3, |byte| *byte == 0).collect();
        let [folder, definitions, []] = fields[..] else { return };
        if folder.starts_with(b"/") {
            self.state.folder = OsStr::from_bytes(folder).into();
        }
        if self.state.definitions.as_deref() != Some(definitions) {
            self.state.definitions = Some(definitions.into());
        }
    }

    /// False also if `folder` was removed and made again.
    pub fn is_in(&self, folder: &Path) -> bool {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let current = format!("/proc/{}/cwd", self.child.pid.as_raw_nonzero());
        identity(folder).is_some_and(|folder| identity(current.as_ref()) == Some(folder))
    }

    /// Every process below the shell.
    pub fn jobs(&self) -> Vec<Process> {
        process_tree::jobs(self.child.pid)
    }

    pub fn signal(&self, signal: Signal) {
        if self.child.exit_code().is_none() {
            _ = kill_process(self.child.pid, signal);
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
