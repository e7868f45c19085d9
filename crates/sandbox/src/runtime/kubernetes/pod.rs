//! Puts the guest into a pod of any image, as its first process.
//!
//! The pod starts with a shell that waits. An exec uploads the guest and runs it, which signals that
//! shell to become the guest too, and hands it the exec's streams.

use std::{sync::Arc, time::Duration};

use belljar_kubernetes::{Cluster, Link, Patience};
use belljar_protocol::{
    Error, Result,
    control::handover::{EXECUTABLE, GIVE, SOCKET, TAKE},
};
use futures_util::future::BoxFuture;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    time::timeout,
};

use crate::runtime::Running;

/// After this, a pod whose owner never came ends by itself.
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(5);

pub struct Pod {
    cluster: Arc<Cluster>,
    /// Also its claim's.
    pub name: String,
    link: Link,
}

/// A signal that comes before its trap is lost, but then the socket is there already.
pub fn awaiting_guest() -> String {
    let seconds = UPLOAD_TIMEOUT.as_secs();
    format!(
        "take() {{ kill $!; cd /workspace; exec {EXECUTABLE} {TAKE}; }}; sleep {seconds} & \
         trap take USR1; trap exit TERM; [ -S {SOCKET} ] && take; wait"
    )
}

impl Pod {
    /// Returns once the guest waits on the stream for its instructions.
    pub async fn enter(
        cluster: &Arc<Cluster>,
        name: &str,
        patience: Patience,
        guest: &[u8],
    ) -> Result<(Self, DuplexStream)> {
        cluster.until_running(name, patience).await?;
        let script = format!(
            "head -c {} >{EXECUTABLE} && chmod 500 {EXECUTABLE} && exec {EXECUTABLE} {GIVE}",
            guest.len()
        );
        let (mut stream, link) = cluster.exec(name, &["sh", "-c", &script]).await?;
        // `head` reads ahead, so nothing may follow before the guest has answered.
        let upload = async {
            stream.write_all(guest).await?;
            stream.read_u8().await
        };
        let cause = match timeout(UPLOAD_TIMEOUT, upload).await {
            Ok(Ok(0)) => {
                return Ok((Self { cluster: cluster.clone(), name: name.into(), link }, stream));
            }
            Ok(Ok(_)) => "its shell prints something as it starts".into(),
            Ok(Err(_)) => link.closed().await,
            Err(_) => "it did not answer".into(),
        };
        Err(Error::unavailable(format_args!(
            "the guest did not start in the pod {name}, whose image needs sh, sleep, head and \
             chmod: {cause}"
        )))
    }
}

impl Running for Pod {
    /// Before an eviction takes effect, which leaves the guest time to save its state.
    fn exited(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            tokio::select! {
                _ = self.link.closed() => {}
                () = self.cluster.until_doomed(&self.name) => {}
            }
        })
    }

    fn end(self: Box<Self>) -> BoxFuture<'static, ()> {
        let Self { cluster, name, link } = *self;
        drop(link);
        Box::pin(async move {
            if let Err(error) = cluster.end_pod(&name).await {
                tracing::warn!("the pod {name} may still run: {error}");
            }
        })
    }
}
