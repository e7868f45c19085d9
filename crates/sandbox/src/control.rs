//! The socket by which other processes reach a running sandbox through its owner.
//!
//! A visitor sends one byte to say what it wants. For [`CALL`] the owner answers one byte, and from
//! then on keeps the sandbox awake and serves operations as a guest does. For [`STOP`] it hangs up
//! once the sandbox has stopped. Merely connecting tells that the sandbox runs.

use std::{
    convert::Infallible,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::net},
    path::{Path, PathBuf},
    sync::Arc,
};

use belljar_protocol::{
    ByteStream,
    wire::{self, Body},
};
use hyper::{client::conn::http2::SendRequest, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use crate::{door, owner::Owned};

const CALL: u8 = b'c';
const STOP: u8 = b's';

/// A socket's path has at most 107 bytes, so it is given relative to its open folder.
fn address(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/control", folder.as_raw_fd()).into()
}

/// `folder` is the sandbox's, and locked by the caller.
pub fn listen(folder: &File) -> io::Result<UnixListener> {
    // Left by an owner that was killed.
    fs::remove_file(address(folder)).ok();
    UnixListener::bind(address(folder))
}

pub fn is_owned(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| net::UnixStream::connect(address(&folder)).is_ok())
}

async fn visit(folder: &Path, wish: u8) -> io::Result<UnixStream> {
    let folder = File::open(folder)?;
    let mut stream = UnixStream::connect(address(&folder)).await?;
    stream.write_u8(wish).await?;
    stream.read_u8().await?;
    Ok(stream)
}

/// Fails if the sandbox has no owner, or is stopping.
pub async fn connect(folder: &Path) -> io::Result<SendRequest<Body>> {
    handshake(visit(folder, CALL).await?).await
}

/// Returns once the present owner, if there is one, has stopped the sandbox.
pub async fn stop(folder: &Path) {
    visit(folder, STOP).await.ok();
}

/// Opens the HTTP/2 connection to a guest or an owner. It closes with its last sender and call.
pub async fn handshake(stream: impl ByteStream) -> io::Result<SendRequest<Body>> {
    let (sender, connection) = wire::client(TokioExecutor::new())
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

pub async fn serve(owned: Arc<Owned>, mut stream: UnixStream) -> io::Result<()> {
    match stream.read_u8().await? {
        STOP => drop(owned.stop().await),
        CALL => {
            let Some(lease) = owned.lease() else { return Ok(()) };
            stream.write_u8(CALL).await?;
            let service = service_fn(move |request| {
                let answer =
                    door::pass_on(lease.clone(), http::Request::map(request, wire::incoming));
                async {
                    Ok::<_, Infallible>(
                        answer.await.unwrap_or_else(|error| wire::error_response(&error)),
                    )
                }
            });
            let connection =
                wire::server(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service);
            connection.await.map_err(io::Error::other)?;
        }
        _ => {}
    }
    Ok(())
}
