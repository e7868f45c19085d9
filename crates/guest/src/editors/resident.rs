//! A web application that is started by its first connection, and stopped when it is idle.

use std::{
    cell::Cell,
    ffi::OsStr,
    fs::{self, File},
    future::pending,
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    path::Path,
    rc::Rc,
    time::Duration,
};

use belljar_linux::cpu_time::cpu_time;
use belljar_protocol::{
    Error, Result,
    guard::Pass,
    network::{Outlet, Traffic, carry},
    places,
    wire::{self, Body},
};
use http::Response;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    sync::{Mutex, watch},
    task::spawn_local,
    time::{Instant, sleep, timeout},
};

use crate::{
    guard::{Action, Origin},
    process_tree,
    workload::{Child, Program, Workload, find_program},
};

const LONGEST_START: Duration = Duration::from_mins(2);
/// No event tells that another process has begun to listen.
const KNOCK: Duration = Duration::from_millis(25);
/// For one answer, or for its end.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Using more than one part in this many of a core is work, such as a cell that nobody watches.
const WORK_SHARE: u32 = 20;
const LAST_WORDS: u64 = 1000;

pub struct Recipe {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub idle_timeout: Duration,
}

pub struct Resident {
    workload: Rc<Workload>,
    component: &'static str,
    /// A path that answers 200 once it is ready. It may listen before it has its routes.
    health: &'static str,
    /// Locked while it starts or stops.
    run: Mutex<Option<Rc<Run>>>,
    /// Each connection holds a receiver, and marks a change when it begins.
    visitors: watch::Sender<()>,
    awake: Cell<bool>,
}

struct Run {
    child: Child,
    action: Rc<Action>,
    log: File,
    is_ready: Cell<bool>,
}

impl Resident {
    pub fn new(workload: &Rc<Workload>, component: &'static str, health: &'static str) -> Rc<Self> {
        Rc::new(Self {
            workload: workload.clone(),
            component,
            health,
            run: Mutex::default(),
            visitors: watch::Sender::new(()),
            awake: Cell::new(false),
        })
    }

    pub fn socket(&self) -> String {
        places::here().in_run(&format!("{}.sock", self.component))
    }

    /// Whether it runs, and will stop by itself.
    pub fn is_awake(&self) -> bool {
        self.awake.get()
    }

    pub async fn connect(
        self: &Rc<Self>,
        recipe: Recipe,
        input: Body,
        pass: Option<Pass>,
    ) -> Result<Response<Body>> {
        let visit = self.visitors.subscribe();
        self.visitors.send_replace(());
        let run = {
            let mut run = self.run.lock().await;
            match run.as_ref().filter(|run| run.child.exit_code().is_none()) {
                Some(running) => running.clone(),
                None => run.insert(self.start(recipe, pass).await?).clone(),
            }
        };
        let mut socket = self.reach(&run).await?;
        let (output, body) = Outlet::new();
        spawn_local(async move {
            carry(&mut socket, input, output, &mut Traffic::default()).await;
            drop(visit);
        });
        Ok(wire::response("application/octet-stream", body))
    }

    async fn start(self: &Rc<Self>, recipe: Recipe, pass: Option<Pass>) -> Result<Rc<Run>> {
        let name = self.component;
        if !Path::new(places::components()).join(name).exists() {
            return Err(Error::missing_component(name));
        }
        // Not as a service: the gate must judge its terminals' commands like anybody's.
        let action = Action::nameless(&self.workload.guard);
        action.stand_for(pass);
        let step = action.begin_editing(name).await.map_err(Error::refused)?;
        let run = self.spawn(&recipe, action).map(Rc::new);
        let run =
            run.map_err(|error| Error::failed(format_args!("{name} cannot start: {error}")))?;

        let (this, child) = (self.clone(), run.child.clone());
        self.awake.set(!recipe.idle_timeout.is_zero());
        spawn_local(async move {
            tokio::select! {
                _ = child.wait() => {}
                () = this.fall_idle(child.pid, recipe.idle_timeout) => this.stop(&child).await,
            }
            kill_process_group(child.pid, Signal::KILL).ok();
            this.awake.set(false);
            drop(step);
        });
        Ok(run)
    }

    fn spawn(&self, recipe: &Recipe, action: Rc<Action>) -> io::Result<Run> {
        let log = places::here().in_run(&format!("{}.log", self.component));
        // The workload may have put a pipe there.
        fs::remove_file(&log).ok();
        fs::remove_file(self.socket()).ok();
        let (log, nothing) = (File::create_new(log)?, File::open("/dev/null")?);
        let mut env = self.workload.config.env.clone();
        env.extend(recipe.env.iter().cloned());
        // Its terminals would run the shell of the account, whatever the settings say.
        env.entry("SHELL".into()).or_insert_with(|| self.shell());
        // By way of `env`, so that the gate judges its start: what it saves is not judged.
        let argv = ["/usr/bin/env"].into_iter().chain(recipe.argv.iter().map(String::as_str));
        let child = self.workload.spawn(&Program {
            argv: &Vec::from_iter(argv.map(OsStr::new)),
            env: &env,
            folder: Path::new(places::workspace()),
            descriptors: &[(nothing.as_fd(), 0), (log.as_fd(), 1), (log.as_fd(), 2)],
            terminal: None,
            subreaper: false,
            origin: &Origin::editor(
                action.clone(),
                Path::new(places::components()).join(self.component),
            ),
        })?;
        if let Some(tracker) = self.workload.guard.tracker() {
            tracker.note_editor(child.pid);
        }
        Ok(Run { child, action, log, is_ready: Cell::new(false) })
    }

    fn shell(&self) -> String {
        let config = &self.workload.config;
        let found = find_program(config.shell.as_ref(), &config.env, Path::new("/"));
        found.map_or("/bin/sh".into(), |path| path.to_string_lossy().into())
    }

    async fn reach(&self, run: &Run) -> Result<UnixStream> {
        let began = Instant::now();
        let problem = loop {
            if !run.is_ready.get() && timeout(LONGEST_WAIT, self.knock()).await == Ok(Some(())) {
                run.is_ready.set(true);
            }
            if run.is_ready.get()
                && let Ok(socket) = UnixStream::connect(self.socket()).await
            {
                return Ok(socket);
            } else if let Some(code) = run.child.exit_code() {
                break format!("ended with code {code}: {}", run.last_words());
            } else if let Some(request) = run.action.waiting() {
                break format!("waits for approval; try again afterwards.\n{request}");
            } else if began.elapsed() > LONGEST_START {
                process_tree::signal_tree(run.child.pid, Signal::KILL);
                break format!("did not answer, and was ended: {}", run.last_words());
            }
            sleep(KNOCK).await;
        };
        Err(Error::failed(format_args!("{} {problem}", self.component)))
    }

    async fn knock(&self) -> Option<()> {
        let mut socket = UnixStream::connect(self.socket()).await.ok()?;
        let request = format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", self.health);
        socket.write_all(request.as_bytes()).await.ok()?;
        let mut status = [0; b"HTTP/1.1 200".len()];
        socket.read_exact(&mut status).await.ok()?;
        status.ends_with(b"200").then_some(())
    }

    async fn fall_idle(&self, root: Pid, limit: Duration) {
        if limit.is_zero() {
            return pending().await;
        }
        let worked = || -> Duration {
            let below = process_tree::descendants(root, &[]).into_iter().map(|process| process.pid);
            below.chain([root]).filter_map(|pid| cpu_time(pid).ok()).sum()
        };
        loop {
            self.visitors.closed().await;
            let (before, mut visits) = (worked(), self.visitors.subscribe());
            let came = timeout(limit, visits.changed()).await.is_ok();
            if !came && worked().saturating_sub(before) < limit / WORK_SHARE {
                return;
            }
        }
    }

    async fn stop(&self, child: &Child) {
        let _stopping = self.run.lock().await;
        // Listed first, since they are nobody's once it has ended.
        let below = process_tree::descendants(child.pid, &[]);
        kill_process(child.pid, Signal::TERM).ok();
        if timeout(LONGEST_WAIT, child.wait()).await.is_err() {
            process_tree::signal_tree(child.pid, Signal::KILL);
            child.wait().await;
        }
        for process in below.into_iter().filter(|process| process.is_alive()) {
            kill_process(process.pid, Signal::KILL).ok();
        }
    }
}

impl Run {
    fn last_words(&self) -> String {
        let length = self.log.metadata().map_or(0, |found| found.len());
        let mut words = vec![0; usize::try_from(length.min(LAST_WORDS)).unwrap_or(0)];
        self.log.read_exact_at(&mut words, length.saturating_sub(LAST_WORDS)).ok();
        String::from_utf8_lossy(&words).trim().into()
    }
}
