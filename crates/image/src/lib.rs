//! Pulls and unpacks OCI images. This crate knows registries and layers, and nothing of sandboxes.

mod archive;
pub mod credentials;
mod digest;
mod documents;
mod layer;
mod name;
mod progress;
mod registry;
mod session;
mod store;
mod tree;

pub use archive::Loaded;
pub use digest::Digest;
pub use name::{Name, Version};
pub use progress::{Meter, Progress};
pub use store::{Held, Image, Store};

fn malformed(cause: impl std::fmt::Display) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, cause.to_string())
}
