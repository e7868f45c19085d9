//! Starts programs off the thread that serves all calls.

use std::io;

/// `start` blocks until the exec gate lets its program pass, which can wait for a person.
pub async fn aside<T: Send + 'static>(
    start: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(start).await?
}
