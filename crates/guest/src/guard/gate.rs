//! The exec gate: no process below a started program executes another before the owner agrees.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs, io,
    os::{
        fd::{AsFd, OwnedFd, RawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, Instant},
};

use belljar_linux::{
    capabilities::{self, Power},
    fence,
    gate::{Call, Heard, Listener, Memory, Stopped},
    network::parse_address,
};
use belljar_protocol::guard::{Process, Report};
use rustix::{
    io::Errno,
    process::{Pid, Signal, getpgid},
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    task::{spawn_blocking, spawn_local},
    time::timeout,
};

use super::{Action, Client, Guard, program};
use crate::{
    image,
    network::Network,
    process_tree::{self, guest},
    pty::register,
    tracker,
};

/// How often a waiting process is looked at. No event tells that a signal is pending for it.
const LOOK: Duration = Duration::from_millis(100);
/// The same call this soon after its failure is the next step of a search.
const SEARCH: Duration = Duration::from_secs(1);

/// Ties the processes below one started program to their actions. A shell serves many in turn.
pub struct Origin {
    current: RefCell<Rc<Action>>,
    /// The process groups that earlier actions left behind.
    jobs: RefCell<HashMap<Pid, Rc<Action>>>,
    /// Where an editor is installed.
    editor: Option<PathBuf>,
}

impl Origin {
    pub fn new(action: Rc<Action>) -> Rc<Self> {
        Rc::new(Self { current: action.into(), jobs: RefCell::default(), editor: None })
    }

    /// Outside any terminal, the programs in `folder` and those that they start count as a service's.
    pub fn editor(action: Rc<Action>, folder: PathBuf) -> Rc<Self> {
        Rc::new(Self { current: action.into(), jobs: RefCell::default(), editor: Some(folder) })
    }

    /// For a program that Belljar itself runs. Nobody is asked about the installed programs that it
    /// starts, merely because the policy does not list them.
    pub fn service(guard: &Rc<Guard>) -> Rc<Self> {
        let action = Action::nameless(guard);
        action.is_service.set(true);
        Self::new(action)
    }

    /// New processes belong to `action` from now on, except those in or below `living_groups`.
    pub fn pass_to(&self, action: Rc<Action>, living_groups: &[Pid]) {
        let previous = self.current.replace(action);
        let before = self.jobs.take();
        let owner = |group| before.get(group).unwrap_or(&previous).clone();
        self.jobs.replace(living_groups.iter().map(|group| (*group, owner(group))).collect());
    }

    /// Whether a caller's command started the program, where a shell is started ahead of any.
    pub fn is_named(&self) -> bool {
        self.current.borrow().number().is_some()
    }

    /// `thread` has yet to replace its own program by `next`.
    fn starts_helper(&self, thread: Pid, next: &Path) -> bool {
        let Some(folder) = &self.editor else { return false };
        let read = || fs::read_link(format!("/proc/{}/exe", thread.as_raw_pid())).ok();
        let own = capabilities::with(Power::InspectProcesses, read).ok().flatten();
        // The editor itself is the guest's child.
        let is_below = process_tree::parent(thread).is_some_and(|parent| parent != guest());
        (own.is_some_and(|own| own.starts_with(folder)) || is_below && next.starts_with(folder))
            && process_tree::lacks_terminal(thread)
    }

    fn action_of(&self, process: Pid) -> Rc<Action> {
        let jobs = self.jobs.borrow();
        let first = Some(process).filter(|_| !jobs.is_empty());
        std::iter::successors(first, |process| process_tree::parent(*process))
            // The guest's own group has no id in the sandbox.
            .take_while(|process| *process != guest())
            .find_map(|process| jobs.get(&getpgid(Some(process)).ok()?))
            .map_or_else(|| self.current.borrow().clone(), Rc::clone)
    }
}

struct Gate {
    guard: Rc<Guard>,
    network: Rc<Network>,
    origin: Rc<Origin>,
    listener: Listener,
    /// The latest call that was failed. A search of `PATH` goes on after one, and would ask again.
    failed: RefCell<Option<(Process, Instant)>>,
}

/// Answers `listener` until its last process has ended.
pub fn watch(guard: Rc<Guard>, network: Rc<Network>, listener: Listener, origin: Rc<Origin>) {
    let gate = Rc::new(Gate { guard, network, origin, listener, failed: RefCell::default() });
    // After an error the listener is dropped, and its processes can execute nothing more.
    spawn_local(gate.serve());
}

impl Gate {
    async fn serve(self: Rc<Self>) -> io::Result<()> {
        let events: AsyncFd<OwnedFd> =
            register(self.listener.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        loop {
            let mut ready = events.readable().await?;
            match self.listener.receive()? {
                Heard::Call(stopped) => self.take(stopped),
                Heard::Nothing => ready.clear_ready(),
                Heard::End => return Ok(()),
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn take(self: &Rc<Self>, stopped: Stopped) {
        let power = Power::InspectProcesses;
        let inspected = match stopped.call {
            Call::Open { how } => {
                capabilities::with(power, || check_mode(stopped.thread, how).map(|()| Vec::new()))
            }
            Call::Execute { base, path, argv } => {
                capabilities::with(power, || program::read(stopped.thread, base, path, argv))
            }
            Call::Link { base, path } => {
                if let Some(tracker) = self.guard.tracker() {
                    let inode =
                        capabilities::with(power, || program::inode(stopped.thread, base, path));
                    tracker.links(inode.ok().flatten());
                }
                Ok(Ok(Vec::new()))
            }
            Call::Rename { base, path } => {
                let find = || program::workspace_folder(stopped.thread, base, path);
                if tracker::LAYERS.get().is_some()
                    && let Ok(Some(folder)) = capabilities::with(power, find)
                {
                    return drop(spawn_local(
                        self.clone().lift(stopped, move || tracker::lift(&folder)),
                    ));
                }
                let find = || program::image_folder(stopped.thread, base, path);
                if image::is_root()
                    && let Ok(Some(folder)) = capabilities::with(power, find)
                {
                    return drop(spawn_local(
                        self.clone().lift(stopped, move || image::lift(&folder)),
                    ));
                }
                Ok(Ok(Vec::new()))
            }
            Call::Socket { family, kind, protocol } => {
                return self.make_socket(&stopped, family, kind, protocol);
            }
            Call::SetMode { base, path, mode } => {
                let find = || program::followed(stopped.thread, base, path);
                let file = capabilities::with(power, find).unwrap_or(Err(Errno::PERM));
                let outcome = file.and_then(|file| image::set_mode(&file, mode));
                return self.listener.answer_instead(&stopped, outcome);
            }
            Call::Connect { socket, address, length } => {
                return drop(spawn_local(self.clone().connect(stopped, socket, address, length)));
            }
        };
        match inspected.unwrap_or(Err(Errno::PERM)) {
            Ok(processes) if processes.is_empty() => self.listener.answer(&stopped, Ok(())),
            Ok(processes) if self.listener.holds(&stopped) => {
                spawn_local(self.clone().judge(stopped, processes));
            }
            Ok(_) => {}
            Err(error) => self.listener.answer(&stopped, Err(error)),
        }
    }

    async fn judge(self: Rc<Self>, stopped: Stopped, processes: Vec<Process>) {
        let repeats =
            |(last, at): &(Process, Instant)| is_same(last, &processes[0]) && at.elapsed() < SEARCH;
        if self.failed.borrow().as_ref().is_some_and(repeats) {
            return self.listener.answer(&stopped, Err(Errno::PERM));
        }
        let action = self.origin.action_of(stopped.thread);
        let service = action.is_service.get()
            || self.origin.starts_helper(stopped.thread, processes[0].program.as_ref());
        let cleared = async {
            for process in &processes {
                let question = self.guard.ask(|ticket| Report::Process {
                    ticket,
                    action: action.number(),
                    process: process.clone(),
                    service,
                });
                action.decision(question).await?;
            }
            action.before_exec(&processes[0]).await
        };
        let all_allowed = async {
            let Err(reason) = cleared.await else { return Ok(()) };
            if let Some(client) = self.client(&stopped) {
                client.tell(&reason).await;
            }
            Err(Errno::PERM)
        };
        let answer = tokio::select! {
            biased;
            answer = all_allowed => answer,
            () = self.given_up(&stopped, &action) => Err(Errno::INTR),
        };
        if answer.is_err() {
            self.failed.replace(Some((processes[0].clone(), Instant::now())));
        }
        self.listener.answer(&stopped, answer);
    }

    /// Returns when the process has died or is asked to end. It cannot run a handler while it waits.
    async fn given_up(&self, stopped: &Stopped, action: &Action) {
        action.next_wait(&mut action.follower()).await;
        let ending = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
        let ending: u64 = ending.iter().map(|signal| 1 << (signal.as_raw() - 1)).sum();
        while self.listener.holds(stopped) {
            let status = status(stopped.thread);
            let set = |name| field(&status, name).and_then(|set| u64::from_str_radix(set, 16).ok());
            let [own, shared, blocked] =
                ["SigPnd", "ShdPnd", "SigBlk"].map(|n| set(n).unwrap_or(0));
            if (own | shared) & !blocked & ending != 0 {
                return;
            }
            if timeout(LOOK, action.withdrawal.notified()).await.is_ok() {
                return;
            }
        }
    }

    /// The process of a thread that is still stopped.
    fn client(&self, stopped: &Stopped) -> Option<Client> {
        let pid = Pid::from_raw(field(&status(stopped.thread), "Tgid")?.parse().ok()?)?;
        let client = Client::open(pid, self.origin.action_of(stopped.thread))?;
        self.listener.holds(stopped).then_some(client)
    }

    async fn lift(
        self: Rc<Self>,
        stopped: Stopped,
        lift: impl FnOnce() -> Result<(), Errno> + Send + 'static,
    ) {
        let lift = move || capabilities::with(Power::OverrideFileModes, lift);
        _ = spawn_blocking(lift).await;
        self.listener.answer(&stopped, Ok(()));
    }

    fn make_socket(&self, stopped: &Stopped, family: i32, kind: i32, protocol: i32) {
        if self.has_own_network(stopped.thread) {
            return self.listener.answer(stopped, Ok(()));
        }
        let close_on_exec = kind & libc::SOCK_CLOEXEC != 0;
        match fence::socket(family, kind, protocol) {
            Ok(socket) => self.listener.answer_with(stopped, socket.as_fd(), close_on_exec),
            Err(error) => self.listener.answer(stopped, Err(error)),
        }
    }

    /// A sandbox that the workload has nested keeps the network that it was given.
    fn has_own_network(&self, thread: Pid) -> bool {
        let [theirs, ours] = [thread, guest()]
            .map(|pid| fs::read_link(format!("/proc/{}/ns/net", pid.as_raw_pid())).ok());
        theirs.zip(ours).is_some_and(|(theirs, ours)| theirs != ours)
    }

    /// What is not understood here is left to the kernel, which has no route out.
    async fn connect(self: Rc<Self>, stopped: Stopped, socket: RawFd, address: u64, length: u64) {
        let length =
            usize::try_from(length).unwrap_or(usize::MAX).min(size_of::<libc::sockaddr_in6>());
        let read = || Memory::of(stopped.thread).bytes(address, length).ok();
        let taken = async {
            let address = parse_address(&capabilities::with(Power::InspectProcesses, read).ok()??)?;
            let client = self.client(&stopped)?;
            if let Some(proxy) = &self.network.proxy {
                let socket = format!("/proc/{}/fd/{socket}", stopped.thread.as_raw_pid());
                let inode = fs::metadata(socket).ok()?.ino();
                let is_ours = !self.has_own_network(stopped.thread);
                return is_ours.then(|| proxy.hear(client, inode, address));
            }
            let socket = client.borrow(socket)?;
            Some(self.network.connect(client, socket, address).await)
        };
        self.listener.answer(&stopped, taken.await.unwrap_or(Ok(())));
    }
}

fn is_same(one: &Process, other: &Process) -> bool {
    (one.pid, &one.argv, &one.folder) == (other.pid, &other.argv, &other.folder)
}

/// The sandbox's filter refuses these bits wherever it can see the mode. A thread that changes the
/// mode after this look gets an empty file, whose bits the kernel clears at the first write.
fn check_mode(thread: Pid, how: u64) -> Result<(), Errno> {
    // The kernel itself refuses a mode in a call that creates nothing.
    let mode = Memory::of(thread).word(how.saturating_add(8))?;
    if mode & u64::from(libc::S_ISUID | libc::S_ISGID) == 0 { Ok(()) } else { Err(Errno::PERM) }
}

fn status(thread: Pid) -> String {
    let bytes = fs::read(format!("/proc/{}/status", thread.as_raw_pid())).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into()
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}
