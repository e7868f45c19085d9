//! One container: making it, its files, its standard streams and its end.

use std::{
    future::ready,
    io,
    path::Path,
    pin::{Pin, pin},
    time::Duration,
};

use belljar_protocol::Result;
use bollard::{
    Docker, body_full,
    container::LogOutput,
    errors::Error as Failure,
    query_parameters::{
        AttachContainerOptions, ContainerArchiveInfoOptions, CreateContainerOptions,
        DownloadFromContainerOptions, RemoveContainerOptions, UploadToContainerOptions,
        WaitContainerOptions,
    },
};
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio::{
    io::{AsyncRead, AsyncWrite, Join},
    time::timeout,
};
use tokio_util::io::StreamReader;

use crate::{Archive, Engine, Image, Spec, archive, cannot, if_found};

/// The most that is read of a file, and logged of what a container prints.
const MAX_FILE: usize = 1 << 20;
const MAX_LOG: usize = 64 << 10;
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// A first process's standard output and input.
pub type Attached = Join<Pin<Box<dyn AsyncRead + Send>>, Pin<Box<dyn AsyncWrite + Send>>>;

#[derive(Clone)]
pub struct Container {
    client: Docker,
    name: String,
}

impl Engine {
    /// It need not exist.
    pub fn container(&self, name: &str) -> Container {
        Container { client: self.client.clone(), name: name.into() }
    }

    /// Replaces any of that name.
    pub async fn create(&self, name: &str, image: &Image, spec: &Spec) -> Result<Container> {
        let (container, request) = (self.container(name), spec.request(image, &self.facts)?);
        container.remove().await?;
        let options = CreateContainerOptions { name: Some(name.into()), ..<_>::default() };
        let created = self.client.create_container(Some(options), request).await;
        created.map_err(|failure| cannot("make the container", failure))?;
        Ok(container)
    }
}

impl Container {
    /// Unpacks `archive` in `folder`. Unless it `replaces`, a folder cannot take the place of
    /// something else, nor the other way round.
    pub async fn put(&self, folder: &Path, archive: Archive, replaces: bool) -> Result<()> {
        let options = UploadToContainerOptions {
            path: folder.display().to_string(),
            no_overwrite_dir_non_dir: Some((!replaces).to_string()),
            copy_uidgid: Some(false.to_string()),
        };
        let body = body_full(archive.into_bytes().into());
        let sent = self.client.upload_to_container(&self.name, Some(options), body).await;
        sent.map_err(|failure| cannot("put files in the container", failure))
    }

    /// `None` unless it is a small, plain file.
    pub async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let options = DownloadFromContainerOptions { path: path.display().to_string() };
        let download = async {
            let mut parts = pin!(self.client.download_from_container(&self.name, Some(options)));
            let mut packed = Vec::new();
            while packed.len() <= MAX_FILE
                && let Some(part) = parts.try_next().await?
            {
                packed.extend_from_slice(&part);
            }
            Ok(packed)
        };
        let packed = if_found("read a file in the container", download.await)?;
        Ok(packed.and_then(|packed| archive::first_file(&packed)))
    }

    /// When `path` last changed, in seconds.
    pub async fn modified(&self, path: &Path) -> Result<Option<i64>> {
        let path = path.display().to_string();
        let options = ContainerArchiveInfoOptions { path };
        let found = self.client.get_container_archive_info(&self.name, Some(options)).await;
        let time = if_found("look into the container", found)?.and_then(|it| it.modification_time);
        Ok(time.and_then(|text| text.parse().ok()).map(Timestamp::as_second))
    }

    /// Starts its first process, whose standard error is logged. The stream ends with it.
    pub async fn start(&self) -> Result<Attached> {
        let options = AttachContainerOptions {
            // Podman would take a certain pair of bytes as a wish to detach.
            detach_keys: Some(String::new()),
            logs: false,
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
        };
        let failed = |failure| cannot("start the container", failure);
        let attached = self.client.attach_container(&self.name, Some(options)).await;
        let attached = attached.map_err(failed)?;
        self.client.start_container(&self.name, None).await.map_err(failed)?;
        let mut printed = 0;
        let output = attached.output.map_err(io::Error::other).try_filter_map(move |frame| {
            ready(Ok(match frame {
                LogOutput::StdErr { message } => {
                    printed += message.len();
                    if printed <= MAX_LOG {
                        tracing::warn!("container: {:?}", String::from_utf8_lossy(&message));
                    }
                    None
                }
                other => Some(other.into_bytes()),
            }))
        });
        let output: Pin<Box<dyn AsyncRead + Send>> = Box::pin(StreamReader::new(output));
        Ok(tokio::io::join(output, attached.input))
    }

    /// Gives it `grace` to end by itself, then kills it. Tells whether it exists.
    pub async fn outwait(&self, grace: Duration) -> Result<bool> {
        match timeout(grace, self.wait()).await {
            Ok(exists) => exists,
            Err(_) => self.kill().await,
        }
    }

    /// Returns once it has ended, and tells whether it exists.
    pub async fn kill(&self) -> Result<bool> {
        let kill = async {
            // This fails if it has ended meanwhile.
            self.client.kill_container(&self.name, None).await.ok();
            self.wait().await
        };
        let late = |_| cannot("end the container", Failure::RequestTimeoutError);
        timeout(KILL_TIMEOUT, kill).await.map_err(late)?
    }

    /// With the nameless volumes that its image asked for.
    pub async fn remove(&self) -> Result<()> {
        let options = RemoveContainerOptions { v: true, force: true, link: false };
        let removed = self.client.remove_container(&self.name, Some(options)).await;
        if_found("remove the container", removed).map(drop)
    }

    async fn wait(&self) -> Result<bool> {
        let options = WaitContainerOptions { condition: "not-running".into() };
        match pin!(self.client.wait_container(&self.name, Some(options))).next().await {
            Some(Err(Failure::DockerContainerWaitError { .. })) | None => Ok(true),
            Some(ended) => Ok(if_found("wait for the container", ended)?.is_some()),
        }
    }
}
