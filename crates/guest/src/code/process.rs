//! Starts an interpreter on the script that drives it.

use std::{
    fs, io,
    os::{
        fd::{AsFd, BorrowedFd, RawFd},
        unix::fs::PermissionsExt,
    },
    path::Path,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    Error,
    code::{KERNEL_COMPONENT, Language},
    places,
};
use futures_util::future::{join, join_all};
use rustix::process::{Signal, kill_process, kill_process_group};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{
    guard::Origin,
    process_tree,
    pty::Channel,
    workload::{Child, Program, Workload},
};

/// A process that is stuck in the kernel must not hold a call for ever.
pub const DYING: Duration = Duration::from_secs(5);
/// Stopping a loop in a timer's callback leaves that callback's entry behind, which is harmless.
const NODE_OPTION: &str = "--no-force-async-hooks-checks";

#[derive(Debug, Clone, PartialEq)]
pub struct Runtime {
    pub language: Language,
    /// Found on the `PATH`, as the shell finds it.
    pub program: String,
}

impl From<Language> for Runtime {
    fn from(language: Language) -> Self {
        Self { language, program: language.program().into() }
    }
}

pub struct Launch<'a> {
    pub workload: &'a Workload,
    pub runtime: &'a Runtime,
    pub folder: &'a Path,
    pub origin: Rc<Origin>,
}

/// It is killed when this is dropped.
pub struct Process {
    pub child: Child,
    pub origin: Rc<Origin>,
    /// Standard output and error.
    pub pipes: Rc<[Channel; 2]>,
    /// Holds its script and its sockets.
    pub home: TempDir,
}

impl Launch<'_> {
    pub fn failed(&self, error: io::Error) -> Error {
        let program = &self.runtime.program;
        Error::refused(format_args!("cannot start {program} in the sandbox: {error}"))
    }

    /// `task` is the script's last argument.
    pub fn start(
        &self,
        task: &str,
        descriptors: &[(BorrowedFd<'_>, RawFd)],
    ) -> io::Result<Process> {
        // A socket's path has at most 107 bytes, and on the host this folder can lie deep.
        let folder = Some(places::here().run.as_str()).filter(|run| run.len() <= 72);
        let mut home = tempfile::Builder::new();
        let private = fs::Permissions::from_mode(0o700);
        let home = home
            .prefix("belljar-code-")
            .permissions(private)
            .tempdir_in(folder.unwrap_or("/tmp"))?;
        let component = Path::new(places::components()).join(KERNEL_COMPONENT);
        let (name, source) = match self.runtime.language {
            Language::Python => ("kernel.py", include_str!("kernel.py")),
            Language::Javascript => ("repl.cjs", include_str!("repl.cjs")),
        };
        let script = home.path().join(name);
        let modules = serde_json::to_string(&format!("{}/node_modules", places::workspace()))?;
        fs::write(&script, source.replace(r#""/workspace/node_modules""#, &modules))?;
        let [first, second] = match self.runtime.language {
            Language::Python => [script.as_os_str(), component.as_os_str()],
            Language::Javascript => [NODE_OPTION.as_ref(), script.as_os_str()],
        };

        let (stdout, their_stdout) = Channel::from_process()?;
        let (stderr, their_stderr) = Channel::from_process()?;
        let nothing = fs::File::open("/dev/null")?;
        let standard = [(nothing.as_fd(), 0), (their_stdout.as_fd(), 1), (their_stderr.as_fd(), 2)];
        let child = self.workload.spawn(&Program {
            argv: &[self.runtime.program.as_ref(), first, second, task.as_ref()],
            env: &self.workload.config.env,
            folder: self.folder,
            // Of two with one number, the later counts.
            descriptors: &[&standard, descriptors].concat(),
            terminal: None,
            // An interpreter would never reap the orphans.
            subreaper: false,
            origin: &self.origin,
        })?;
        Ok(Process { child, origin: self.origin.clone(), pipes: Rc::new([stdout, stderr]), home })
    }
}

impl Process {
    pub fn is_alive(&self) -> bool {
        self.child.exit_code().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            _ = kill_process(self.child.pid, signal);
        }
    }

    /// Kills it and all that it started.
    pub async fn end(&self) {
        if self.is_alive() {
            let jobs = process_tree::signal_tree(self.child.pid, Signal::KILL);
            // Orphans have left the tree, but most are still in the group.
            _ = kill_process_group(self.child.pid, Signal::KILL);
            let all = join_all(jobs.into_iter().map(process_tree::Process::ended));
            _ = timeout(DYING, join(self.child.wait(), all)).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
