//! Conversations, and the agents that hold them. This crate knows no routes and no runtimes.

mod agents;
mod builtin;
mod conversation;

pub use conversation::{Conversations, Driver, Tenure, Turn};
