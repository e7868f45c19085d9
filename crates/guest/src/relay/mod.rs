//! `process.run`: one process, with its streams, signals and exit code relayed.

mod streams;
mod work_tree;

use std::{
    cell::Cell,
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    future::pending,
    io,
    os::fd::AsFd,
    path::Path,
    rc::Rc,
};

use belljar_protocol::{
    Error, Result, Serves,
    frame::{self, Control, Frame},
    hub::RunServer,
    places,
    process::{ProcessRun, Terminal},
    wire::{self, Body},
};
use futures_util::{StreamExt, stream};
use http::Response;
use rustix::{io::Errno, process::Signal};

use self::streams::{Input, Output, ProcessEnds, Streams};
use crate::{
    checks,
    guard::{Action, Origin, REFUSED},
    hub,
    routes::Routes,
    service::Service,
    workload::{Child, Program, Workload, find_program},
};

pub struct Relay {
    workload: Rc<Workload>,
    running: Cell<usize>,
}

impl Service for Relay {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.running(&self, async |this, run, input, action| this.run(run, input, action, true));
        routes.streaming(&self, async |this, RunServer(run), input| {
            this.run(run, input, Action::nameless(&this.workload.guard), false)
        });
        routes.streaming(&self.workload.guard, hub::hold_step);
    }

    fn busy(&self) -> bool {
        self.running.get() > 0
    }
}

impl Relay {
    pub fn new(workload: Rc<Workload>) -> Rc<Self> {
        Rc::new(Self { workload, running: Cell::new(0) })
    }

    fn run(
        self: &Rc<Self>,
        run: ProcessRun,
        input: Body,
        action: Rc<Action>,
        keeps_awake: bool,
    ) -> Result<Response<Body>> {
        if run.argv.is_empty() {
            return Err(Error::invalid("argv", "name a program to run"));
        }
        checks::variables(&run.env)?;
        checks::folder("folder", folder_of(&run))?;
        let streams = Streams::open(run.terminal).map_err(|error| {
            Error::unavailable(format_args!("could not open the program's streams: {error}"))
        })?;

        let (frames, body) = frame::channel();
        let relay = self.clone();
        self.running.update(|count| count + usize::from(keeps_awake));
        tokio::task::spawn_local(async move {
            let caller = Output::new(frames);
            // A person is told at once, and a script only when git may have failed.
            let mut about_git = work_tree::advice().map(Control::Notice).map(Frame::Control);
            if let Some(notice) = about_git.take_if(|_| run.terminal.is_some()) {
                caller.send(notice).await;
            }
            let (status, code) = tokio::select! {
                biased;
                end = relay.carry_out(&run, streams, input, &caller, &action) => end,
                never = caller.tell_of_waits(&action) => match never {},
            };
            if let Some(guard) = &relay.workload.git_guard {
                for notice in guard.report().await {
                    caller.send(Frame::Control(Control::Notice(notice))).await;
                }
            }
            if let Some(notice) = about_git.filter(|_| code == work_tree::GIT_FAILURE) {
                caller.send(notice).await;
            }
            action.end(status, Some(code), caller.sample());
            if let Some(advice) = action.advice(Some(code)) {
                caller.send(Frame::Control(Control::Notice(advice))).await;
            }
            if let Some(tracker) = relay.workload.guard.tracker() {
                tracker.caught_up().await;
            }
            relay.running.update(|count| count - usize::from(keeps_awake));
            caller.send(Frame::Control(Control::Exit(code))).await;
        });
        Ok(wire::response("application/octet-stream", body))
    }

    /// Returns the action's status and the exit code.
    async fn carry_out(
        &self,
        run: &ProcessRun,
        (streams, theirs): (Streams, ProcessEnds),
        input: Body,
        caller: &Output,
        action: &Rc<Action>,
    ) -> (&'static str, i32) {
        let folder = folder_of(run);
        let mut env = self.workload.config.env.clone();
        env.extend(run.env.clone());
        env.insert("PWD".into(), folder.to_string_lossy().into());
        action.begins_in(folder);

        let (mut input, mut early) = (frame::read(input), Vec::new());
        let cleared = tokio::select! {
            biased;
            cleared = action.clearance(folder, env.clone()) => cleared,
            signal = withdrawal(&mut input, &mut early) => return ("withdrawn", 128 + signal),
            () = caller.closed() => return ("withdrawn", 128 + Signal::HUP.as_raw()),
        };
        let origin = Origin::new(action.clone());
        let started = cleared.map(|()| self.start(&run.argv, &env, folder, &theirs, &origin));
        drop(theirs);
        let (status, (code, line)) = match started {
            Ok(Ok(child)) => {
                let input = stream::iter(early).map(Ok).chain(input);
                return ("completed", streams.relay(&child, input, caller, action).await);
            }
            Ok(Err(error)) => ("failed", explain(&run.argv[0], &error)),
            Err(reason) => ("refused", (REFUSED, reason)),
        };
        caller.send(error_line(run.terminal, line)).await;
        (status, code)
    }

    fn start(
        &self,
        argv: &[OsString],
        env: &BTreeMap<String, String>,
        folder: &Path,
        ends: &ProcessEnds,
        origin: &Rc<Origin>,
    ) -> io::Result<Child> {
        let [stdin, stdout, stderr] = ends.standard.each_ref().map(AsFd::as_fd);
        let spawn = |argv: &[&OsStr]| {
            self.workload.spawn(&Program {
                argv,
                env,
                folder,
                descriptors: &[(stdin, 0), (stdout, 1), (stderr, 2)],
                terminal: ends.terminal.as_ref().map(AsFd::as_fd),
                subreaper: false,
                origin,
            })
        };
        let argv: Vec<&OsStr> = argv.iter().map(OsString::as_os_str).collect();
        match spawn(&argv) {
            // As `execvp` does for a script without `#!`.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                let script = find_program(argv[0], env, folder)?;
                spawn(&[&["/bin/sh".as_ref(), script.as_os_str()], &argv[1..]].concat())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(match find_program(argv[0], env, folder) {
                    Ok(path) if path.exists() => io::Error::other("its interpreter was not found"),
                    _ => error,
                })
            }
            started => started,
        }
    }
}

fn folder_of(run: &ProcessRun) -> &Path {
    run.folder.as_deref().unwrap_or(Path::new(places::workspace()))
}

/// Keeps the caller's frames for a process that has not started. Returns a signal that ends it.
async fn withdrawal(input: &mut impl Input, early: &mut Vec<Frame>) -> i32 {
    let harmless = [Signal::WINCH, Signal::CONT, Signal::TSTP].map(Signal::as_raw);
    loop {
        match input.next().await {
            Some(Ok(Frame::Control(Control::Signal(number)))) if harmless.contains(&number) => {}
            Some(Ok(Frame::Control(Control::Signal(number)))) => return number,
            Some(Ok(frame)) => early.push(frame),
            Some(Err(_)) => return Signal::HUP.as_raw(),
            None => pending().await,
        }
    }
}

/// The exit code and the line that a shell would give.
fn explain(name: &OsStr, error: &io::Error) -> (i32, String) {
    match error.kind() {
        io::ErrorKind::NotFound => {
            (127, format!("belljar: {}: command not found in the sandbox", name.display()))
        }
        _ => (126, format!("belljar: {}: cannot be executed: {error}", name.display())),
    }
}

fn error_line(terminal: Option<Terminal>, line: String) -> Frame {
    match terminal {
        Some(Terminal { stderr: true, .. }) => Frame::ErrorOutput((line + "\r\n").into()),
        _ => Frame::ErrorOutput((line + "\n").into()),
    }
}
