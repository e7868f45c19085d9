//! A failed step and its cause.

use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct Error {
    pub step: String,
    pub cause: io::Error,
}

pub trait Step<T> {
    /// Names what was tried, to follow the word "cannot".
    fn step<S: Into<String>>(self, step: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step<S: Into<String>>(self, step: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| Error { step: step().into(), cause: cause.into() })
    }
}
