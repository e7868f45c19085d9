//! Connects this process's streams and signals to a process or a shell in a sandbox.

use std::{
    ffi::OsString,
    fs::File,
    future::pending,
    io::{self, IsTerminal},
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use anyhow::{Context, Result};
use belljar_linux::signals;
use belljar_protocol::{
    AbsolutePath,
    frame::{self, Control, Frame},
    process::{INPUT_WINDOW, ProcessRun},
    wire::Body,
};
use belljar_sandbox::Manager;
use futures_util::{StreamExt, stream};
use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::Signal,
};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::{Notify, Semaphore, mpsc},
    task::spawn_blocking,
};

use crate::{
    prompt::{self, Console},
    terminal::{self, RawMode},
};

const READ_SIZE: usize = 64 << 10;
const FORWARDED: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// Signals that arrive from the moment this is made are kept for the sandbox.
pub struct Signals(stream::BoxStream<'static, Signal>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let catch = |number: Signal| {
            let mut arrivals = signal(SignalKind::from_raw(number.as_raw()))?;
            Ok(stream::poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| number))
        };
        // One that our caller ignores, as `nohup` does, would be fatal inside.
        let wanted = FORWARDED.into_iter().filter(|&number| !signals::is_ignored(number));
        let all = wanted.chain([Signal::WINCH]).map(catch);
        Ok(Self(stream::select_all(all.collect::<io::Result<Vec<_>>>()?).boxed()))
    }

    /// Waits for a signal that would have ended this process.
    pub async fn next_ending(&mut self) {
        while self.0.next().await == Some(Signal::WINCH) {}
    }

    /// The next signal, other than a change of the terminal's size, which goes to `sandbox`.
    pub async fn next(&mut self, sandbox: &mpsc::Sender<Frame>) -> Signal {
        loop {
            match self.0.next().await.expect("signal streams never end") {
                Signal::WINCH => {
                    drop(sandbox.send(Frame::Control(Control::Resize(terminal::size()))).await)
                }
                other => return other,
            }
        }
    }
}

/// Runs a program in a sandbox as if it were this process, and returns its exit code.
pub async fn run_process(
    manager: &Manager,
    id: &str,
    argv: Vec<OsString>,
    env: std::collections::BTreeMap<String, String>,
    folder: Option<AbsolutePath>,
    mut signals: Signals,
) -> Result<u8> {
    let terminal = terminal::for_command();
    let (sandbox, input) = frame::channel();
    // Before any prompt, which puts back the mode that it found.
    let keyboard = terminal.filter(|terminal| terminal.stdin);
    let mut raw = keyboard.map(|_| RawMode::enter(io::stdin())).transpose()?;

    let window = Arc::new(Semaphore::new(INPUT_WINDOW));
    let (sender, room) = (sandbox.clone(), window.clone());
    let console = Console::default();
    let (keys_wanted, input_is_keys) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
    let is_keys = input_is_keys.clone();
    let forward_input = async move |bytes: Option<Vec<u8>>| {
        let Some(bytes) = bytes else {
            return sender.send(Frame::Control(Control::CloseInput)).await.is_ok();
        };
        if is_keys.load(Ordering::Relaxed) {
            return sender.send(Frame::Control(Control::Keys(bytes))).await.is_ok();
        }
        let size = u32::try_from(bytes.len()).expect("at most READ_SIZE");
        room.acquire_many(size).await.map(|permit| permit.forget()).is_ok()
            && sender.send(Frame::Input(bytes.into())).await.is_ok()
    };
    let forward_signals = async {
        loop {
            let number = signals.next(&sandbox).await.as_raw();
            sandbox.send(Frame::Control(Control::Signal(number))).await.ok();
        }
    };
    let want_keys = keys_wanted.clone();
    let on_control = move |control| match control {
        Control::InputTaken(bytes) => {
            window.add_permits(bytes.min(INPUT_WINDOW - window.available_permits()));
        }
        Control::WantsKeys if terminal.is_some() => want_keys.notify_one(),
        _ => {}
    };
    let lend_keyboard = async {
        keys_wanted.notified().await;
        if let (None, Some(tty)) = (&raw, prompt::foreground_terminal()) {
            input_is_keys.store(io::stdin().is_terminal(), Ordering::Relaxed);
            raw = Some(forward_keys(tty, console.clone(), sandbox.clone()).await?);
        }
        pending().await
    };
    let relay = async {
        let call = ProcessRun { argv, env, folder, terminal };
        let output = manager.open(id, call, Some(input)).await?.into_body();
        read_input(io::stdin(), console.clone(), forward_input);
        show_output(output, sandbox.clone(), console.clone(), on_control).await
    };
    tokio::select! {
        code = relay => code,
        failure = lend_keyboard => failure,
        never = prompt::attend(manager, id, &console) => never,
        never = forward_signals => never,
    }
}

/// Gives the keyboard to a program in a pipeline. Where it is standard input, it has a reader.
async fn forward_keys(
    tty: File,
    console: Console,
    sandbox: mpsc::Sender<Frame>,
) -> Result<RawMode> {
    let take = move || {
        // Waits for a prompt to close, which puts back the mode that it found.
        let keyboard = console.keyboard();
        let raw = RawMode::enter(&tty)?;
        drop(keyboard);
        if !io::stdin().is_terminal() {
            read_input(tty, console, async move |keys: Option<Vec<u8>>| match keys {
                Some(keys) => sandbox.send(Frame::Control(Control::Keys(keys))).await.is_ok(),
                None => false,
            });
        }
        Ok(raw)
    };
    spawn_blocking(take).await?
}

/// Hands `source` to `take` from a thread, until `take` returns false. `None` is its end.
pub fn read_input(
    source: impl AsFd + Send + 'static,
    console: Console,
    mut take: impl AsyncFnMut(Option<Vec<u8>>) -> bool + Send + 'static,
) {
    let runtime = Handle::current();
    thread::spawn(move || {
        let source = source.as_fd();
        let is_keyboard = source.is_terminal();
        while !terminal::in_background(source) {
            let mut bytes = Vec::with_capacity(READ_SIZE);
            let read = patiently(source, PollFlags::IN, |fd| {
                // A read that blocked would take the keys of a prompt that opens meanwhile.
                let _keyboard = is_keyboard.then(|| console.keyboard());
                let mut keys = [PollFd::new(&fd, PollFlags::IN)];
                if is_keyboard && poll(&mut keys, Some(&Timespec::default()))? == 0 {
                    return Err(Errno::AGAIN);
                }
                rustix::io::read(fd, spare_capacity(&mut bytes))
            });
            if read.unwrap_or(0) == 0 {
                break;
            } else if !runtime.block_on(take(Some(bytes))) {
                return;
            }
        }
        runtime.block_on(take(None));
    });
}

/// Writes what the sandbox sends to our own streams, and returns the exit code that ends it.
pub async fn show_output(
    output: Body,
    sandbox: mpsc::Sender<Frame>,
    console: Console,
    mut on_control: impl FnMut(Control) + Send + 'static,
) -> Result<u8> {
    let runtime = Handle::current();
    // A slow reader blocks these writes, which must not hold up signals.
    let relay = move || {
        let mut frames = frame::read(output);
        while let Some(Ok(frame)) = runtime.block_on(frames.next()) {
            match frame {
                Frame::Output(bytes) | Frame::Replay(bytes) => {
                    match show(io::stdout().as_fd(), &bytes, &console) {
                        Err(Errno::PIPE | Errno::IO) => {
                            drop(sandbox.blocking_send(Frame::Control(Control::CloseOutput)))
                        }
                        written => written.context("cannot write the command's output")?,
                    }
                }
                Frame::ErrorOutput(bytes) => drop(show(io::stderr().as_fd(), &bytes, &console)),
                Frame::Control(Control::Exit(code)) => {
                    return Ok(u8::try_from(code).unwrap_or(u8::MAX));
                }
                Frame::Control(Control::Notice(notice)) => {
                    _ = show(io::stderr().as_fd(), terminal::told(notice).as_bytes(), &console);
                }
                Frame::Control(Control::Waiting(text))
                    if prompt::foreground_terminal().is_none() =>
                {
                    terminal::tell(format_args!(
                        "{text} The user answers with `belljar approve` or `deny`."
                    ));
                }
                Frame::Control(control) => on_control(control),
                Frame::Input(_) => {}
            }
        }
        anyhow::bail!("the sandbox stopped before the command ended, or is out of reach")
    };
    spawn_blocking(relay).await?
}

/// Waits while a prompt is open, even for a pipe, whose reader may write to the terminal.
fn show(stream: BorrowedFd<'_>, bytes: &[u8], console: &Console) -> rustix::io::Result<()> {
    // The lock is not kept for a pipe, where a stalled reader would keep prompts from opening.
    let mut screen = Some(console.screen()).filter(|_| stream.is_terminal());
    if let Some(screen) = &mut screen {
        screen.observe(bytes, terminal::size_of(stream));
    }
    write_all(stream, bytes)
}

fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(stream, PollFlags::OUT, |fd| rustix::io::write(fd, bytes))?..];
    }
    Ok(())
}

/// Inherited streams can be non-blocking, as Node leaves them.
fn patiently<T>(
    stream: BorrowedFd<'_>,
    ready: PollFlags,
    mut attempt: impl FnMut(BorrowedFd<'_>) -> rustix::io::Result<T>,
) -> rustix::io::Result<T> {
    loop {
        match attempt(stream) {
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&stream, ready)], None)),
            outcome => return outcome,
        }
    }
}
