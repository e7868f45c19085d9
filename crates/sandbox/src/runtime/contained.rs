//! The owner's side of a guest that something other than Belljar's jail confines.
//!
//! A runtime starts `belljar-guest contained` with its standard input and output as the stream.

use std::{collections::BTreeMap, io, path::Path, time::Duration};

use belljar_protocol::{
    ByteStream, Error, Result,
    control::{Contained, GuestConfig, Startup},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{Launch, environment, git_identity};

/// The guest's one argument.
pub const ARGUMENT: &str = "contained";

/// The warning of a runtime with `exec_gate = false`.
pub const UNGATED: &str = "the exec gate is turned off, so only the text of commands is judged";

const MAX_ANSWER: usize = 64 << 10;
/// A resumed guest first moves the files of `/tmp` back.
const PATIENCE: Duration = Duration::from_secs(120);

/// For a guest in a container. It adds the image's variables itself, as it is started with them.
///
/// `exec_gate` is false only if the runtime's settings say so. Otherwise a guest whose kernel
/// cannot gate, such as gVisor, refuses to start. Blocks.
pub fn config(launch: &Launch<'_>, exec_gate: bool) -> GuestConfig {
    let (places, files) = (launch.places.clone(), BTreeMap::new());
    config_for(launch, Contained { places, files, exec_gate, shares_machine: false })
}

pub(super) fn config_for(launch: &Launch<'_>, mut contained: Contained) -> GuestConfig {
    let (resolved, Contained { places, files, .. }) = (launch.resolved, &mut contained);
    let mut own = BTreeMap::new();
    if let Some((bundle, names)) = launch.trust.additions() {
        let path = places.in_run("belljar-bundle.pem");
        own.extend(names.iter().map(|name| (name.to_string(), path.clone())));
        files.insert(path, bundle);
    }
    // It would go under /etc, which cannot be written.
    if let Some((_, text)) = launch.agent.and_then(|agent| agent.settings_file(resolved)) {
        let folder = format!("{}/codex", places.state);
        files.insert(format!("{folder}/config.toml"), text);
        own.insert("CODEX_HOME".into(), folder);
    }
    let project = resolved.workspace.as_deref().unwrap_or(Path::new("/"));
    let git_settings = String::from("[include]\n\tpath = /etc/gitconfig\n")
        + &git_identity::settings(project, &resolved.writable())
        + &launch.git_credentials;
    GuestConfig {
        env: environment::over_image(launch, places, own),
        git_settings,
        shell: resolved.shell.clone(),
        max_sessions: launch.settings.max_sessions,
        resumable: launch.resumable,
        own_scratch: !contained.shares_machine
            && !resolved.targets().any(|target| **target == *Path::new("/tmp")),
        host_folders: launch.host_folders(),
        host_ports: resolved.network.host_ports.clone(),
        ssh_agent: resolved.network.ssh_agent,
        tracker: launch.tracker.clone(),
        // Without a user namespace, the kernel would count the user's processes everywhere.
        max_processes: None,
        max_process_memory: None,
        contained: Some(contained),
    }
}

/// Instructs the guest, and returns once it is ready. The stream then carries HTTP/2.
pub async fn greet(stream: &mut impl ByteStream, config: &GuestConfig) -> Result<()> {
    match timeout(PATIENCE, exchange(stream, config)).await {
        Ok(Ok(Startup::Ready)) => Ok(()),
        // An image chooses its guest's surroundings, so only the text is taken.
        Ok(Ok(Startup::Failed(error))) => Err(Error::unavailable(error)),
        Ok(Ok(Startup::Cloned(_))) => Err(Error::unavailable("the guest answered out of turn")),
        Ok(Err(error)) => Err(Error::unavailable(format_args!("the guest did not start: {error}"))),
        Err(_) => Err(Error::unavailable(format_args!(
            "the guest did not answer within {} seconds",
            PATIENCE.as_secs()
        ))),
    }
}

async fn exchange(stream: &mut impl ByteStream, config: &GuestConfig) -> io::Result<Startup> {
    // If the guest has gone, its answer may say why.
    if stream.write_all(&Startup::encode(config)).await.is_ok() {
        stream.flush().await.ok();
    }
    let mut length = [0; size_of::<usize>()];
    stream.read_exact(&mut length).await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it ended without an answer"),
        _ => error,
    })?;
    if usize::from_be_bytes(length) > MAX_ANSWER {
        let begins = String::from_utf8_lossy(&length);
        return Err(io::Error::other(format!("something else answered {begins:?}")));
    }
    let mut answer = vec![0; usize::from_be_bytes(length)];
    stream.read_exact(&mut answer).await?;
    Ok(serde_json::from_slice(&answer)?)
}
