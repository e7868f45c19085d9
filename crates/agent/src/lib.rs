//! Conversations, and the agents that hold them. This crate knows no routes and no runtimes.

pub mod acp;
mod agents;
mod builtin;
mod conversation;

pub use builtin::{choice::ModelChoice, provider::default_models};
pub use conversation::{Conversations, Driver, Tenure, Turn};
