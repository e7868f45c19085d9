//! All that runs inside a sandbox. It never knows keys, the database or other sandboxes.
//!
//! The guest is the sandbox's first process and has one thread for events; whatever may block on a
//! file runs on the blocking pool.

mod bash;
mod checks;
mod files;

mod process_tree;
mod pty;
mod relay;
mod routes;
mod saved;
mod service;
mod shell;
mod spool;
mod truncate;
mod workload;

fn main() {}
