//! Starts the workload's processes with its variables and limits, and reaps them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    ffi::{CString, OsStr},
    fs, io,
    os::fd::{BorrowedFd, RawFd},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use belljar_linux::{gate::Extras, spawn::Spawn};
use belljar_protocol::control::GuestConfig;
use rustix::{
    fs::{Access, access},
    process::{self, Pid, Resource, Signal, WaitOptions},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::{
    companion::Companion,
    git_guard::GitGuard,
    guard::{self, Guard, Origin},
    network::Network,
    process_tree,
};

pub struct Workload {
    pub config: GuestConfig,
    pub guard: Rc<Guard>,
    pub git_guard: Option<Arc<GitGuard>>,
    pub companion: Rc<Companion>,
    network: Rc<Network>,
    limits: Vec<(Resource, u64)>,
    children: RefCell<HashMap<Pid, watch::Sender<Option<i32>>>>,
}

/// A process to start, as the leader of a new session.
pub struct Program<'a> {
    /// The first word is looked up on the `PATH` in `env`.
    pub argv: &'a [&'a OsStr],
    /// The whole environment: [`GuestConfig::env`], or something made from it.
    pub env: &'a BTreeMap<String, String>,
    pub folder: &'a Path,
    /// Each descriptor and its number in the process.
    pub descriptors: &'a [(BorrowedFd<'a>, RawFd)],
    /// Becomes its controlling terminal.
    pub terminal: Option<BorrowedFd<'a>>,
    /// Keeps orphaned descendants below the process, where they can be found.
    pub subreaper: bool,
    /// For the exec gate, which judges all that the process goes on to execute.
    pub origin: &'a Rc<Origin>,
}

#[derive(Clone)]
pub struct Child {
    pub pid: Pid,
    exit: watch::Receiver<Option<i32>>,
}

impl Child {
    /// Death by a signal is 128 plus its number. While this is `None`, `pid` is still the child's.
    pub fn exit_code(&self) -> Option<i32> {
        *self.exit.borrow()
    }

    pub async fn wait(&self) -> i32 {
        let mut exit = self.exit.clone();
        let code = *exit.wait_for(Option::is_some).await.expect("the reaper sends before it drops");
        code.expect("waited for")
    }
}

impl Workload {
    pub fn new(
        config: GuestConfig,
        guard: Rc<Guard>,
        git_guard: Option<Arc<GitGuard>>,
        network: Rc<Network>,
    ) -> io::Result<Rc<Self>> {
        // Where it is not the first process, it must still adopt orphans and survive a stray `pkill`.
        if !process_tree::guest().is_init() {
            process::set_child_subreaper(Some(process_tree::guest()))?;
            for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::terminate()] {
                drop(signal(kind)?);
            }
        }
        // A core limit of one byte also keeps dumps from the host's crash handler.
        let mut limits = vec![(Resource::Core, 1)];
        limits.extend(config.max_processes.map(|most| (Resource::Nproc, most)));
        limits.extend(config.max_process_memory.map(|bytes| (Resource::Data, bytes)));
        let workload = Rc::new_cyclic(|workload| Self {
            companion: Companion::new(workload.clone()),
            config,
            guard,
            git_guard,
            network,
            limits,
            children: RefCell::default(),
        });

        let mut child_ended = signal(SignalKind::child())?;
        let reaper = workload.clone();
        tokio::task::spawn_local(async move {
            while child_ended.recv().await.is_some() {
                reaper.reap(WaitOptions::NOHANG);
            }
        });
        Ok(workload)
    }

    pub fn spawn(&self, program: &Program<'_>) -> io::Result<Child> {
        if !self.guard.is_connected() {
            return Err(io::Error::other("the guard cannot be reached"));
        }
        let name = program.argv.first().ok_or(io::ErrorKind::InvalidInput)?;
        let env = program.env.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
        let spawn = Spawn {
            program: &find_program(name, program.env, program.folder)?,
            argv: program.argv,
            env: &env.collect::<Result<Vec<_>, _>>()?,
            folder: program.folder,
            descriptors: program.descriptors,
            terminal: program.terminal,
            subreaper: program.subreaper,
            limits: &self.limits,
        };
        let extras = Extras {
            hears_renames: crate::tracker::LAYERS.get().is_some() || crate::image::is_root(),
            hears_modes: crate::image::is_root(),
            hears_sockets: self.network.is_fenced(),
            keeps_dumpable: self.config.contained.is_some(),
        };
        let start = || match self.config.contained.as_ref().is_none_or(|it| it.exec_gate) {
            true => spawn.start_behind_gate(extras).map(|(pid, listener)| (pid, Some(listener))),
            false => spawn.start().map(|pid| (pid, None)),
        };
        let (pid, listener) = match &self.git_guard {
            Some(git_guard) => git_guard.starting(start),
            None => start(),
        }?;
        make_expendable(pid);
        if let Some(tracker) = self.guard.tracker() {
            tracker.spawned(pid, &name.to_string_lossy(), program.origin.is_named());
        }
        if let Some(listener) = listener {
            let origin = program.origin.clone();
            guard::watch(self.guard.clone(), self.network.clone(), listener, origin);
        }
        let (sender, exit) = watch::channel(None);
        self.children.borrow_mut().insert(pid, sender);
        Ok(Child { pid, exit })
    }

    /// Kills every other process of the sandbox. No task runs until all are gone, or after that
    /// until the caller yields, so sessions are still as they were.
    pub fn kill_all(&self) {
        if !process::getpid().is_init() {
            process_tree::end_descendants();
            let killed = Some(128 + Signal::KILL.as_raw());
            return self.children.take().into_values().for_each(|it| _ = it.send_replace(killed));
        }
        // To the kernel, "group 1" is every process but the caller.
        process::kill_process_group(Pid::INIT, Signal::KILL).ok();
        self.reap(WaitOptions::empty());
    }

    fn reap(&self, options: WaitOptions) {
        while let Ok(Some((pid, status))) = process::wait(options) {
            if let Some(waiters) = self.children.borrow_mut().remove(&pid) {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                waiters.send_replace(status.exit_status().or(by_signal));
            }
        }
    }
}

/// Has the out-of-memory killer take `pid` and its children before the guest, whose end is that of
/// the whole sandbox. Only the host's root could lower the guest's own score.
fn make_expendable(pid: Pid) {
    const MAX_EARLY_FORKS: usize = 256;
    let mut pending = vec![pid.as_raw_pid().to_string()];
    // This waits for `execve` to finish. Until then the process is undumpable, as the guest is.
    fs::read(format!("/proc/{}/stat", pending[0])).ok();
    // It may have forked by now, but its children still wait at the gate to execute anything.
    for _ in 0..MAX_EARLY_FORKS {
        let Some(pid) = pending.pop() else { break };
        // It adds the whole limit to each process's size, so the largest still goes first.
        fs::write(format!("/proc/{pid}/oom_score_adj"), "1000").ok();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        pending.extend(children.unwrap_or_default().split_whitespace().map(String::from));
    }
}

/// Where a shell in `folder` would find the program `name`.
pub fn find_program(
    name: &OsStr,
    env: &BTreeMap<String, String>,
    folder: &Path,
) -> io::Result<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Ok(folder.join(name));
    }
    std::env::split_paths(env.get("PATH").map_or("", String::as_str))
        .map(|entry| folder.join(entry).join(name))
        .find(|path| access(path, Access::EXEC_OK).is_ok() && path.is_file())
        .ok_or_else(|| rustix::io::Errno::NOENT.into())
}
