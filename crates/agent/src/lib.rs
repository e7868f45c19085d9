//! Conversations, and the agents that hold them. This crate knows no routes and no runtimes.
