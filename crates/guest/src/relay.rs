//! `process.run`: one process, with its streams, signals and exit code relayed.

use std::{
    cell::Cell,
    collections::BTreeMap,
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
use futures_util::StreamExt;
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
        routes.streaming(&self, Self::run);
    }

    fn busy(&self) -> bool {
        self.running.get() > 0
    }
}

impl Relay {
    pub fn new(workload: Rc<Workload>, git_guard: Option<Arc<GitGuard>>) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self { workload, git_guard, running: Cell::new(0) }))
    }

    async fn run(self: &Rc<Self>, run: ProcessRun, input: Body) -> Result<Response<Body>> {
        let Some(name) = run.argv.first() else {
            return Err(Error::invalid("argv", "name a program to run"));
        };
        checks::variables(&run.env)?;
        let folder = run.folder.as_deref().unwrap_or(Path::new(WORKSPACE));
        checks::folder("folder", folder)?;
        let (streams, theirs) = Streams::open(run.terminal).map_err(|error| {
            Error::unavailable(format_args!("could not open the program's streams: {error}"))
        })?;

        let (frames, body) = frame::channel();
        let started = self.start(&run.argv, &run.env, folder, &theirs);
        let (relay, name) = (self.clone(), name.clone());
        self.running.update(|count| count + 1);
        tokio::task::spawn_local(async move {
            let code = match started {
                Ok(child) => streams.relay(&child, input, &frames).await,
                Err(error) => {
                    let (code, line) = explain(&name, &error);
                    let _ = frames.send(error_line(run.terminal, line)).await;
                    code
                }
            };
            if let Some(guard) = &relay.git_guard {
                for notice in guard.report().await {
                    let _ = frames.send(Frame::Control(Control::Notice(notice))).await;
                }
            }
            relay.running.update(|count| count - 1);
            let _ = frames.send(Frame::Control(Control::Exit(code))).await;
        });
        Ok(wire::response("application/octet-stream", body))
    }

    fn start(
        &self,
        argv: &[OsString],
        variables: &BTreeMap<String, String>,
        folder: &Path,
        ends: &ProcessEnds,
    ) -> io::Result<Child> {
        let [stdin, stdout, stderr] = ends.standard.each_ref().map(AsFd::as_fd);
        let mut env = self.workload.config.env.clone();
        env.extend(variables.clone());
        env.insert("PWD".into(), folder.to_string_lossy().into());
        let spawn = |argv: &[&OsStr]| {
            self.workload.spawn(&Program {
                argv,
                env: &env,
                folder,
                descriptors: &[(stdin, 0), (stdout, 1), (stderr, 2)],
                terminal: ends.terminal.as_ref().map(AsFd::as_fd),
                subreaper: false,
            })
        };
        let argv: Vec<&OsStr> = argv.iter().map(OsString::as_os_str).collect();
        match spawn(&argv) {
            // As `execvp` does for a script without `#!`.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                let script = find_program(argv[0], &env, folder)?;
                spawn(&[&["/bin/sh".as_ref(), script.as_os_str()], &argv[1..]].concat())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(match find_program(argv[0], &env, folder) {
                    Ok(path) if path.exists() => io::Error::other("its interpreter was not found"),
                    _ => error,
                })
            }
            started => started,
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
    async fn relay(self, child: &Child, input: Body, frames: &mpsc::Sender<Frame>) -> i32 {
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
                () = frames.closed() => {}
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
    frames: &mpsc::Sender<Frame>,
) {
    let Some(channel) = channel else { return };
    loop {
        let bytes = tokio::select! {
            biased;
            _ = child.wait() => break,
            Some(bytes) = channel.read() => bytes,
        };
        let _ = frames.send(frame(bytes.into())).await;
    }
    for bytes in channel.drain() {
        let _ = frames.send(frame(bytes.into())).await;
    }
}

/// Acts on the caller's frames, and never waits for the process. Returns if the connection breaks.
async fn obey(
    input: Body,
    queue: mpsc::UnboundedSender<Bytes>,
    output_closed: &Notify,
    child: &Child,
    terminal: Option<&Channel>,
) {
    let mut queue = Some(queue);
    let mut input = frame::read(input);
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
    frames: &mpsc::Sender<Frame>,
) {
    let stdin = pipe.as_ref().or(terminal).expect("input is a pipe or the terminal");
    let mut line_is_open = false;
    while let Some(bytes) = queued.recv().await {
        if stdin.write_all(&bytes).await.is_err() {
            // Unacknowledged, the caller stops reading its own input.
            return pending().await;
        }
        line_is_open = bytes.last().map_or(line_is_open, |last| !b"\r\n".contains(last));
        let _ = frames.send(Frame::Control(Control::InputTaken(bytes.len()))).await;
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
