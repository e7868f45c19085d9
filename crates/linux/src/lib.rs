//! Linux mechanisms: namespaces, mounts, seccomp, cgroups and processes. All of Belljar's `unsafe`
//! is here. This crate knows nothing of async or HTTP.
#![allow(unsafe_code)]

pub mod capabilities;
pub mod cgroup;
pub mod cpu_time;
pub mod descriptors;
mod error;
pub mod fence;
pub mod gate;
pub mod heap;
pub mod interfaces;
pub mod jail;
pub mod mappings;
pub mod mount_table;
pub mod network;
pub mod open;
mod scope;
pub mod sealed;
pub mod seccomp;
pub mod signals;
pub mod sparse;
pub mod spawn;
pub mod superuser;
mod sys;

pub use error::{Error, Result, Step};
