//! Linux mechanisms: namespaces, mounts, seccomp, cgroups and processes. All of Belljar's `unsafe`
//! is here. This crate knows nothing of async or HTTP.
#![allow(unsafe_code)]

pub mod capabilities;
pub mod spawn;
mod sys;
