//! Docker and Podman, through the API that they share. This crate knows engines, not sandboxes.

mod archive;
mod container;
mod engine;
mod image;
mod labelled;
mod socket;
mod spec;

pub use archive::{Archive, User};
pub use container::{Attached, Container};
pub use engine::{Engine, Facts};
pub use image::{Image, Login};
pub use labelled::{Kind, Labelled, Labels};
pub use socket::{Flavor, parse_host};
pub use spec::{Limits, Mount, Source, Spec};

use belljar_protocol::{Error, Result, root_cause};
use bollard::errors::Error as Failure;

/// Names the step, and gives the engine's own words without the library's around them.
fn cannot(step: impl std::fmt::Display, failure: Failure) -> Error {
    let cause = match failure {
        Failure::DockerResponseServerError { message, .. } => message,
        Failure::DockerStreamError { error } => error,
        other => root_cause(&other),
    };
    Error::unavailable(format_args!("cannot {step}: {}", cause.trim()))
}

/// `None` where the engine has no such thing.
fn if_found<T>(step: impl std::fmt::Display, outcome: Result<T, Failure>) -> Result<Option<T>> {
    match outcome {
        Err(Failure::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(|failure| cannot(step, failure)),
    }
}
