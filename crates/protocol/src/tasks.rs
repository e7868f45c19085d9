use crate::{Error, Result};

/// Runs `work` off the event threads, and to its end even if the caller goes away.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}
