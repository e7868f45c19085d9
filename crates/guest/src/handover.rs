//! Gives the standard streams of a command that entered a container to its first process.
//!
//! What a pod's first process prints is kept in the pod's log, so its own streams cannot be used.

use std::{
    fs,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::unix::net::{UnixListener, UnixStream},
    process::ExitCode,
    thread,
};

use belljar_protocol::control::handover::{EXECUTABLE, SOCKET};
use rustix::{
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
    process::{self, DumpableBehavior, Pid, Signal},
    stdio,
};

use crate::contained;

const SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// The command that entered. It stays, as some container runtimes hang up when it ends.
pub fn give() -> ExitCode {
    if let Err(error) = send_streams() {
        return fail(&error);
    }
    loop {
        thread::park();
    }
}

/// The first process.
pub fn take() -> ExitCode {
    receive_streams().map_or_else(|error| fail(&error), |()| contained::main())
}

fn fail(error: &io::Error) -> ExitCode {
    eprintln!("the stream was not handed over: {error}");
    ExitCode::FAILURE
}

fn send_streams() -> io::Result<()> {
    // It is outside the exec gate, so the workload must not be able to trace it.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let listener = UnixListener::bind(SOCKET)?;
    process::kill_process(Pid::INIT, Signal::USR1)?;
    let (first, _) = listener.accept()?;

    // The guest kills this process as it stops, and containerd ends the input with either output.
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    sendmsg(first, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    let nothing = fs::File::open("/dev/null")?;
    stdio::dup2_stdin(&nothing)?;
    Ok(stdio::dup2_stdout(&nothing)?)
}

fn receive_streams() -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let giver = UnixStream::connect(SOCKET)?;
    recvmsg(giver, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let streams: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    let [input, output, errors] = &streams[..] else { return Err(io::Error::other("none came")) };
    stdio::dup2_stdin(input)?;
    stdio::dup2_stdout(output)?;
    stdio::dup2_stderr(errors)?;
    fs::remove_file(SOCKET)?;
    fs::remove_file(EXECUTABLE)?;
    rustix::io::write(output, &[0])?;
    Ok(())
}
