//! One namespace of a Kubernetes cluster: its pods, their claims, and streams into them.
//!
//! Objects are plain JSON. Few of their fields are read, and typed ones would add megabytes of code.

mod cluster;
mod connect;
mod exec;
mod manifest;
mod pod;
mod stall;

pub use cluster::{Cluster, Kind, Labels};
pub use connect::Access;
pub use exec::Link;
pub use manifest::{Blueprint, Placement, PullPolicy, Resources};
pub use pod::Patience;
