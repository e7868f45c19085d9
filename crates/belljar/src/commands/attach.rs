use std::io;

use anyhow::{Context, Result};
use belljar_protocol::{
    frame::{self, Frame},
    shell::{ShellAttach, ShellCreateSession},
};
use belljar_sandbox::Manager;
use tokio::sync::oneshot;

use super::own;
use crate::{
    prefix,
    prompt::{self, Console},
    streams::{self, Signals},
    terminal::{self, RawMode},
};

/// Ctrl-]
const DETACH_KEY: u8 = 0x1d;

#[derive(clap::Args)]
pub struct Args {
    /// A sandbox's id, or the start of it
    sandbox: String,
    /// The shell session to join, which is made if it is new
    #[arg(short, long, value_name = "ID", default_value = "main")]
    session: String,
}

pub async fn run(manager: &Manager, args: Args) -> Result<u8> {
    let id = prefix::sandbox(manager, &args.sandbox)?.id;
    let size =
        terminal::for_command().filter(|terminal| terminal.stdin).map(|terminal| terminal.size);
    size.context("attach needs a terminal; for scripts, use `belljar exec`")?;
    own::ensure_running(manager, &id)?;
    let session: ShellCreateSession =
        serde_json::from_value(serde_json::json!({ "id": args.session }))?;
    manager.call(&id, session).await?;

    let mut signals = Signals::catch()?;
    let (sandbox, input) = frame::channel();
    let attach = ShellAttach { session_id: Some(args.session), size, replay: true };
    let output = manager.open(&id, attach, Some(input)).await?.into_body();
    terminal::tell("attached; Ctrl-] leaves the shell running");
    terminal::scroll_clear()?;
    let raw = RawMode::enter(io::stdin())?;

    // The reader's end drops `reading`, which is the signal to leave.
    let (reading, detached) = oneshot::channel::<()>();
    let keys = sandbox.clone();
    let console = Console::default();
    streams::read_input(io::stdin(), console.clone(), async move |bytes: Option<Vec<u8>>| {
        let (Some(mut bytes), _) = (bytes, &reading) else { return false };
        let detach = bytes.iter().position(|&key| key == DETACH_KEY);
        bytes.truncate(detach.unwrap_or(bytes.len()));
        keys.send(Frame::Input(bytes.into())).await.is_ok() && detach.is_none()
    });
    tokio::select! {
        code = streams::show_output(output, sandbox.clone(), console.clone(), drop) => return code,
        never = prompt::attend(manager, &id, &console) => never,
        _ = detached => {}
        _ = signals.next(&sandbox) => {}
    }
    drop(raw);
    terminal::leave_full_screen();
    terminal::tell("detached");
    Ok(0)
}
