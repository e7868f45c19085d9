//! `process.run`: one process, with its streams, signals and exit code relayed.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::Infallible,
    ffi::{OsStr, OsString},
    future::pending,
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use belljar_protocol::{
    Error, Result, WORKSPACE,
    frame::{self, Control, Frame},
    process::{ProcessRun, Terminal},
    wire::{self, Body},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::Response;
use rustix::{
    io::Errno,
    process::{Signal, kill_process, kill_process_group},
    termios::{SpecialCodeIndex, tcgetattr, tcgetpgrp},
};
use tokio::sync::{Notify, mpsc};

use crate::{
    checks,
    git_guard::GitGuard,
    guard::{Action, Caller, Origin, REFUSED, Sample},
    process_tree,
    pty::Channel,
    routes::Routes,
    service::Service,
    workload::{Child, Program, Workload, find_program},
};

/// How long a process has to end after its caller hung up.
const HANG_UP_GRACE: Duration = Duration::from_secs(2);

pub struct Relay {
    workload: Rc<Workload>,
    git_guard: Option<Arc<GitGuard>>,
    running: Cell<usize>,
}

impl Service for Relay {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.running(&self, Self::run);
    }

    fn busy(&self) -> bool {
        self.running.get() > 0
    }
}

impl Relay {
    pub fn new(workload: Rc<Workload>, git_guard: Option<Arc<GitGuard>>) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self { workload, git_guard, running: Cell::new(0) }))
    }

    async fn run(
        self: &Rc<Self>,
        run: ProcessRun,
        input: Body,
        action: Rc<Action>,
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
        self.running.update(|count| count + 1);
        tokio::task::spawn_local(async move {
            let caller = Output { frames, sample: RefCell::default() };
            let (status, code) = tokio::select! {
                biased;
                end = relay.carry_out(&run, streams, input, &caller, &action) => end,
                never = caller.tell_of_waits(&action) => match never {},
            };
            if let Some(guard) = &relay.git_guard {
                for notice in guard.report().await {
                    caller.send(Frame::Control(Control::Notice(notice))).await;
                }
            }
            action.end(status, Some(code), caller.sample.take().into_text());
            relay.running.update(|count| count - 1);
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
            () = caller.frames.closed() => return ("withdrawn", 128 + Signal::HUP.as_raw()),
        };
        let origin = Origin::new(action.clone());
        let started = cleared.map(|()| self.start(&run.argv, &env, folder, &theirs, &origin));
        drop(theirs);
        let (status, (code, line)) = match started {
            Ok(Ok(child)) => {
                let input = stream::iter(early).map(Ok).chain(input);
                return ("completed", streams.relay(&child, input, caller).await);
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
    run.folder.as_deref().unwrap_or(Path::new(WORKSPACE))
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

/// The caller's frames.
trait Input: Stream<Item = io::Result<Frame>> + Unpin {}

impl<S: Stream<Item = io::Result<Frame>> + Unpin> Input for S {}

/// The way to the caller, and what the log keeps of it.
struct Output {
    frames: mpsc::Sender<Frame>,
    sample: RefCell<Sample>,
}

impl Output {
    async fn send(&self, frame: Frame) {
        if let Frame::Output(bytes) | Frame::ErrorOutput(bytes) = &frame {
            self.sample.borrow_mut().add(bytes);
        }
        let _ = self.frames.send(frame).await;
    }

    async fn tell_of_waits(&self, action: &Action) -> Infallible {
        let mut caller = Caller::FIRST;
        loop {
            self.send(Frame::Control(Control::Notice(action.next_wait(&mut caller).await))).await;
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

/// Our ends. A stream without a pipe leads to the terminal.
struct Streams {
    terminal: Option<Channel>,
    stdin: Option<Channel>,
    stdout: Option<Channel>,
    stderr: Option<Channel>,
}

struct ProcessEnds {
    terminal: Option<OwnedFd>,
    standard: [OwnedFd; 3],
}

impl Streams {
    fn open(wanted: Option<Terminal>) -> io::Result<(Self, ProcessEnds)> {
        let (terminal, their_terminal) =
            wanted.map(|wanted| Channel::terminal(wanted.size)).transpose()?.unzip();
        let open =
            |on_terminal: fn(Terminal) -> bool, pipe: fn() -> io::Result<_>| match their_terminal
                .as_ref()
                .filter(|_| wanted.is_some_and(on_terminal))
            {
                Some(theirs) => theirs.try_clone().map(|theirs| (None, theirs)),
                None => pipe().map(|(ours, theirs)| (Some(ours), theirs)),
            };
        let (stdin, their_stdin) = open(|wanted| wanted.stdin, Channel::to_process)?;
        let (stdout, their_stdout) = open(|wanted| wanted.stdout, Channel::from_process)?;
        let (stderr, their_stderr) = open(|wanted| wanted.stderr, Channel::from_process)?;
        let standard = [their_stdin, their_stdout, their_stderr];
        Ok((
            Self { terminal, stdin, stdout, stderr },
            ProcessEnds { terminal: their_terminal, standard },
        ))
    }

    /// Returns the exit code, after all that the process wrote.
    async fn relay(self, child: &Child, input: impl Input, frames: &Output) -> i32 {
        let Self { terminal, stdin, stdout, stderr } = self;
        let terminal = terminal.as_ref();
        let shown: fn(Bytes) -> Frame =
            if stdout.is_some() { Frame::ErrorOutput } else { Frame::Output };
        let output_closed = Notify::new();
        let (queue, queued) = mpsc::unbounded_channel();

        let outputs = async {
            tokio::join!(
                forward(terminal, shown, child, frames),
                forward(stderr.as_ref(), Frame::ErrorOutput, child, frames),
                async {
                    // Dropped here, so that the next write raises SIGPIPE.
                    let stdout = stdout;
                    tokio::select! {
                        () = forward(stdout.as_ref(), Frame::Output, child, frames) => {}
                        () = output_closed.notified() => {}
                    }
                },
                child.wait(),
            )
        };
        let caller = async {
            tokio::select! {
                () = obey(input, queue, &output_closed, child, terminal) => {}
                () = feed(queued, stdin, terminal, frames) => {}
                () = frames.frames.closed() => {}
            }
        };
        tokio::select! {
            (.., code) = outputs => code,
            () = caller => hang_up(child).await,
        }
    }
}

/// Sends what `channel` gives until the process exits. Its children may hold the other end longer.
async fn forward(
    channel: Option<&Channel>,
    frame: fn(Bytes) -> Frame,
    child: &Child,
    frames: &Output,
) {
    let Some(channel) = channel else { return };
    loop {
        let bytes = tokio::select! {
            biased;
            _ = child.wait() => break,
            Some(bytes) = channel.read() => bytes,
        };
        frames.send(frame(bytes.into())).await;
    }
    for bytes in channel.drain() {
        frames.send(frame(bytes.into())).await;
    }
}

/// Acts on the caller's frames, and never waits for the process. Returns if the connection breaks.
async fn obey(
    mut input: impl Input,
    queue: mpsc::UnboundedSender<Bytes>,
    output_closed: &Notify,
    child: &Child,
    terminal: Option<&Channel>,
) {
    let mut queue = Some(queue);
    while let Some(frame) = input.next().await {
        match frame {
            Ok(Frame::Input(bytes)) => _ = queue.as_ref().map(|queue| queue.send(bytes)),
            Ok(Frame::Control(Control::CloseInput)) => queue = None,
            Ok(Frame::Control(Control::CloseOutput)) => output_closed.notify_one(),
            Ok(Frame::Control(Control::Resize(size))) => {
                let _ = terminal.map(|terminal| terminal.resize(size));
            }
            Ok(Frame::Control(Control::Signal(number))) => signal(child, terminal, number),
            Ok(_) => {}
            Err(_) => return,
        }
    }
    // A caller with nothing more to say may still be listening.
    drop(queue);
    pending().await
}

/// Writes queued input, then its end. Never returns.
async fn feed(
    mut queued: mpsc::UnboundedReceiver<Bytes>,
    pipe: Option<Channel>,
    terminal: Option<&Channel>,
    frames: &Output,
) {
    let stdin = pipe.as_ref().or(terminal).expect("input is a pipe or the terminal");
    let mut line_is_open = false;
    while let Some(bytes) = queued.recv().await {
        if stdin.write_all(&bytes).await.is_err() {
            // Unacknowledged, the caller stops reading its own input.
            return pending().await;
        }
        line_is_open = bytes.last().map_or(line_is_open, |last| !b"\r\n".contains(last));
        frames.send(Frame::Control(Control::InputTaken(bytes.len()))).await;
    }
    if let Ok(settings) = tcgetattr(stdin) {
        // On an unfinished line, the first end-of-file key only sends that line.
        let keys = [settings.special_codes[SpecialCodeIndex::VEOF]; 2];
        let _ = stdin.write_all(&keys[..=usize::from(line_is_open)]).await;
    }
    drop(pipe);
    pending().await
}

/// What a terminal would send goes to the foreground group, and the rest to the process alone.
fn signal(child: &Child, terminal: Option<&Channel>, number: i32) {
    let (Some(signal), None) = (Signal::from_named_raw(number), child.exit_code()) else { return };
    let _ = match signal {
        Signal::INT | Signal::QUIT | Signal::TSTP | Signal::CONT | Signal::HUP | Signal::WINCH => {
            let foreground = terminal.and_then(|terminal| tcgetpgrp(terminal).ok());
            kill_process_group(foreground.unwrap_or(child.pid), signal)
        }
        _ => kill_process(child.pid, signal),
    };
}

async fn hang_up(child: &Child) -> i32 {
    if child.exit_code().is_none() {
        let _ = kill_process_group(child.pid, Signal::HUP);
        let _ = kill_process_group(child.pid, Signal::CONT);
        let _ = tokio::time::timeout(HANG_UP_GRACE, child.wait()).await;
        if child.exit_code().is_none() {
            process_tree::signal_tree(child.pid, Signal::KILL);
        }
    }
    child.wait().await
}
