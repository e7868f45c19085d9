//! Starts the bash for a command.
//!
//! Bash first reads the command from a pipe, then evaluates it. So a command has any length, and the
//! next bash can start before its command is known.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use belljar_protocol::AbsolutePath;
use rustix::process::{Signal, kill_process};

use crate::{
    guard::{Action, Origin},
    pty::Channel,
    workload::{Child, Program, Workload, find_program},
};

/// How long a spare bash waits for the next command: about as long as a model takes to write one.
const SPARE_LIFETIME: Duration = Duration::from_secs(30);

/// `-N` reads in blocks, up to the pipe's end. The variable is the one that `bash -c` sets.
const RECEIVE: &str = "read -r -N 2147483647 -u 3 BASH_EXECUTION_STRING || :; exec 3<&-; SECONDS=0";
/// The first command puts back the `$_` of a new bash.
const EVALUATE: &str = r#": "$0"; eval -- "$BASH_EXECUTION_STRING""#;
/// The same two, for an image that has only `sh`.
const POSIX_STEPS: [&str; 2] = [
    "__text=; while IFS= read -r __line <&3; do __text=$__text$__line'\n'; done; exec 3<&-",
    r#"eval "unset __text __line; $__text$__line""#,
];

/// All that is fixed when bash starts.
#[derive(Clone, PartialEq)]
pub struct Setting {
    pub folder: AbsolutePath,
    /// Changes to the sandbox's variables.
    pub env: BTreeMap<String, Option<String>>,
    pub snapshot: Option<AbsolutePath>,
    /// A pipe as standard input, in place of the null device.
    pub takes_input: bool,
}

/// A bash that runs what is written to `script`, once that is closed.
pub struct Waiting {
    pub child: Child,
    pub origin: Rc<Origin>,
    pub script: Channel,
    pub stdin: Option<Channel>,
    pub stdout: Channel,
    pub stderr: Channel,
}

struct Spare {
    bash: Waiting,
    setting: Setting,
    folder: FolderId,
}

/// A folder can be replaced under the same name.
type FolderId = (u64, u64);

pub struct Launcher {
    workload: Rc<Workload>,
    program: OnceCell<PathBuf>,
    spare: RefCell<Option<Spare>>,
}

impl Launcher {
    pub fn new(workload: Rc<Workload>) -> Rc<Self> {
        Rc::new(Self { workload, program: OnceCell::new(), spare: RefCell::new(None) })
    }

    pub fn launch(&self, setting: &Setting) -> io::Result<Waiting> {
        if let Some(spare) = self.spare.take() {
            if spare.setting == *setting
                && spare.bash.child.exit_code().is_none()
                && folder_id(&setting.folder).is_ok_and(|id| id == spare.folder)
            {
                // The workload may have stopped it while it waited.
                kill_process(spare.bash.child.pid, Signal::CONT)?;
                return Ok(spare.bash);
            }
            spare.discard();
        }
        self.start(setting)
    }

    /// Prepares for another command like the one that has ended.
    pub fn command_ended(self: &Rc<Self>, setting: Setting) {
        // Bash runs the script that this variable names as it starts.
        let starts_quietly = !setting.env.contains_key("BASH_ENV")
            && !self.workload.config.env.contains_key("BASH_ENV");
        // In a project, a process that runs between calls would be blamed for the user's own edits.
        if starts_quietly && self.workload.config.host_folders.is_empty() {
            tokio::task::spawn_local(self.clone().keep_spare(setting));
        }
    }

    async fn keep_spare(self: Rc<Self>, setting: Setting) {
        // The answer passes through a few tasks, and should leave first.
        for _ in 0..4 {
            tokio::task::yield_now().await;
        }
        if self.spare.borrow().is_some() {
            return;
        }
        let Ok(folder) = folder_id(&setting.folder) else { return };
        let Ok(bash) = self.start(&setting) else { return };
        let child = bash.child.clone();
        self.spare.replace(Some(Spare { bash, setting, folder }));
        let _ = tokio::time::timeout(SPARE_LIFETIME, child.wait()).await;
        if let Some(spare) =
            self.spare.borrow_mut().take_if(|spare| spare.bash.child.pid == child.pid)
        {
            spare.discard();
        }
    }

    pub fn variables(&self, setting: &Setting) -> BTreeMap<String, String> {
        let mut env = self.workload.config.env.clone();
        for (name, value) in &setting.env {
            match value {
                Some(value) => env.insert(name.clone(), value.clone()),
                None => env.remove(name),
            };
        }
        env.insert("PWD".into(), setting.folder.to_string());
        env
    }

    fn start(&self, setting: &Setting) -> io::Result<Waiting> {
        let (script, their_script) = Channel::to_process()?;
        let (stdout, their_stdout) = Channel::from_process()?;
        let (stderr, their_stderr) = Channel::from_process()?;
        let (stdin, their_stdin) = match setting.takes_input {
            true => Channel::to_process().map(|(ours, theirs)| (Some(ours), theirs))?,
            false => (None, File::open("/dev/null")?.into()),
        };
        let origin = Origin::new(Action::nameless(&self.workload.guard));
        let program = self.program()?;
        let [receive, evaluate] =
            if program.ends_with("bash") { [RECEIVE, EVALUATE] } else { POSIX_STEPS };
        let steps = match &setting.snapshot {
            Some(path) => {
                format!("{receive}; . '{}'; {evaluate}", path.as_str().replace('\'', r"'\''"))
            }
            None => format!("{receive}; {evaluate}"),
        };
        let child = self.workload.spawn(&Program {
            argv: &[
                program.as_os_str(),
                "-c".as_ref(),
                steps.as_ref(),
                program.file_name().unwrap_or_default(),
            ],
            env: &self.variables(setting),
            folder: &setting.folder,
            descriptors: &[
                (their_stdin.as_fd(), 0),
                (their_stdout.as_fd(), 1),
                (their_stderr.as_fd(), 2),
                (their_script.as_fd(), 3),
            ],
            terminal: None,
            subreaper: true,
            origin: &origin,
        })?;
        Ok(Waiting { child, origin, script, stdin, stdout, stderr })
    }

    /// Found on the sandbox's `PATH`, whatever a command sets its own to.
    fn program(&self) -> io::Result<&Path> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let find =
            |name: &str| find_program(name.as_ref(), &self.workload.config.env, "/".as_ref());
        let found = find("bash").or_else(|_| find("sh"))?;
        Ok(self.program.get_or_init(|| found))
    }
}

impl Spare {
    fn discard(self) {
        // With no command it would still source the snapshot.
        if self.bash.child.exit_code().is_none() {
            let _ = kill_process(self.bash.child.pid, Signal::KILL);
        }
    }
}

fn folder_id(folder: &Path) -> io::Result<FolderId> {
    fs::metadata(folder).map(|metadata| (metadata.dev(), metadata.ino()))
}
