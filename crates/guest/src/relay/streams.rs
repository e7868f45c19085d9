//! Carries a process's streams and signals to and from its caller.

use std::{
    cell::RefCell,
    convert::Infallible,
    ffi::OsString,
    future::pending,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStringExt},
    path::PathBuf,
    time::Duration,
};

use belljar_protocol::{
    frame::{Control, Frame},
    process::Terminal,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use rustix::{
    process::{Signal, kill_process, kill_process_group},
    pty::ptsname,
    termios::{SpecialCodeIndex, tcgetattr, tcgetpgrp},
};
use tokio::{
    sync::{Notify, mpsc},
    task::spawn_blocking,
};

use crate::{
    guard::{Action, Caller, Sample},
    process_tree,
    pty::Channel,
    shell::input_probe::waits_for_input,
    workload::Child,
};

/// How long a process has to end after its caller hung up.
const HANG_UP_GRACE: Duration = Duration::from_secs(2);
/// The kernel has no event for a process that waits on a terminal.
const KEY_PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// The caller's frames.
pub trait Input: Stream<Item = io::Result<Frame>> + Unpin {}

impl<S: Stream<Item = io::Result<Frame>> + Unpin> Input for S {}

/// The way to the caller, and what the log keeps of it.
pub struct Output {
    frames: mpsc::Sender<Frame>,
    sample: RefCell<Sample>,
}

impl Output {
    pub fn new(frames: mpsc::Sender<Frame>) -> Self {
        Self { frames, sample: RefCell::default() }
    }

    pub async fn closed(&self) {
        self.frames.closed().await;
    }

    pub fn sample(&self) -> String {
        self.sample.take().into_text()
    }

    pub async fn send(&self, frame: Frame) {
        if let Frame::Output(bytes) | Frame::ErrorOutput(bytes) = &frame {
            self.sample.borrow_mut().add(bytes);
        }
        let _ = self.frames.send(frame).await;
    }

    pub async fn tell_of_waits(&self, action: &Action) -> Infallible {
        let mut caller = Caller::FIRST;
        loop {
            let text = action.next_wait(&mut caller).await;
            // The caller signs its notices itself.
            let notice = text.trim_start_matches("belljar: ").into();
            self.send(Frame::Control(Control::Waiting(notice))).await;
        }
    }
}

/// Our ends. A stream without a pipe leads to the terminal.
pub struct Streams {
    terminal: Option<Channel>,
    stdin: Option<Channel>,
    stdout: Option<Channel>,
    stderr: Option<Channel>,
}

pub struct ProcessEnds {
    pub terminal: Option<OwnedFd>,
    pub standard: [OwnedFd; 3],
}

impl Streams {
    pub fn open(wanted: Option<Terminal>) -> io::Result<(Self, ProcessEnds)> {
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
    pub async fn relay(
        self,
        child: &Child,
        input: impl Input,
        output: &Output,
        action: &Action,
    ) -> i32 {
        let Self { terminal, stdin, stdout, stderr } = self;
        let terminal = terminal.as_ref();
        let shown: fn(Bytes) -> Frame =
            if stdout.is_some() { Frame::ErrorOutput } else { Frame::Output };
        let without_keys = terminal.filter(|_| stdin.is_some());
        let output_closed = Notify::new();
        let (queue, queued) = mpsc::unbounded_channel();

        let outputs = async {
            tokio::join!(
                forward(terminal, shown, child, output),
                forward(stderr.as_ref(), Frame::ErrorOutput, child, output),
                async {
                    // Dropped here, so that the next write raises SIGPIPE.
                    let stdout = stdout;
                    tokio::select! {
                        () = forward(stdout.as_ref(), Frame::Output, child, output) => {}
                        () = output_closed.notified() => {}
                    }
                },
                child.wait(),
            )
        };
        let caller = async {
            tokio::select! {
                () = obey(input, queue, &output_closed, child, terminal, action) => {}
                () = feed(queued, stdin, terminal, output) => {}
                () = output.closed() => {}
                never = ask_for_keys(without_keys, child, output) => match never {},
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
    output: &Output,
) {
    let Some(channel) = channel else { return };
    loop {
        let bytes = tokio::select! {
            biased;
            _ = child.wait() => break,
            Some(bytes) = channel.read() => bytes,
        };
        output.send(frame(bytes.into())).await;
    }
    for bytes in channel.drain() {
        output.send(frame(bytes.into())).await;
    }
}

/// A pager, or a prompt for a password, reads the terminal even where its input is a pipe.
async fn ask_for_keys(terminal: Option<&Channel>, child: &Child, output: &Output) -> Infallible {
    let Some(terminal) = terminal else { return pending().await };
    loop {
        tokio::time::sleep(KEY_PROBE_INTERVAL).await;
        let (Ok(group), Ok(name)) = (tcgetpgrp(terminal), ptsname(terminal, [])) else { continue };
        let (top, path) = (child.pid, PathBuf::from(OsString::from_vec(name.into_bytes())));
        if spawn_blocking(move || waits_for_input(top, group, &path)).await.unwrap_or(false) {
            output.send(Frame::Control(Control::WantsKeys)).await;
            return pending().await;
        }
    }
}

/// Acts on the caller's frames, and never waits for the process. Returns if the connection breaks.
async fn obey(
    mut input: impl Input,
    queue: mpsc::UnboundedSender<Bytes>,
    output_closed: &Notify,
    child: &Child,
    terminal: Option<&Channel>,
    action: &Action,
) {
    let mut queue = Some(queue);
    while let Some(frame) = input.next().await {
        match frame {
            Ok(Frame::Input(bytes)) => _ = queue.as_ref().map(|queue| queue.send(bytes)),
            Ok(Frame::Control(Control::CloseInput)) => queue = None,
            Ok(Frame::Control(Control::Keys(keys))) => {
                // As on any terminal, keys are lost once its buffer is full.
                let _ = terminal.map(|terminal| rustix::io::write(terminal, &keys));
            }
            Ok(Frame::Control(Control::CloseOutput)) => output_closed.notify_one(),
            Ok(Frame::Control(Control::Resize(size))) => {
                let _ = terminal.map(|terminal| terminal.resize(size));
            }
            // It could not end what it has started in other process groups.
            Ok(Frame::Control(Control::Signal(number))) if number == Signal::KILL.as_raw() => {
                if child.exit_code().is_none() {
                    process_tree::signal_tree(child.pid, Signal::KILL);
                }
            }
            Ok(Frame::Control(Control::Signal(number))) => {
                signal(child, terminal, number);
                // A parent in `vfork` cannot act on it while its child waits at the gate.
                if number == Signal::TERM.as_raw() {
                    action.withdraw_processes();
                }
            }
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
    output: &Output,
) {
    let stdin = pipe.as_ref().or(terminal).expect("input is a pipe or the terminal");
    let mut line_is_open = false;
    while let Some(bytes) = queued.recv().await {
        if stdin.write_all(&bytes).await.is_err() {
            // Unacknowledged, the caller stops reading its own input.
            return pending().await;
        }
        line_is_open = bytes.last().map_or(line_is_open, |last| !b"\r\n".contains(last));
        output.send(Frame::Control(Control::InputTaken(bytes.len()))).await;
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
