//! One module for each command.

pub mod acp;
pub mod agent;
pub mod apply;
pub mod approvals;
pub mod attach;
pub mod automations;
pub mod checkpoints;
pub mod create;
pub mod diff;
pub mod doctor;
pub mod exec;
pub mod fork;
pub mod gc;
pub mod init;
pub mod log;
pub mod ls;
pub mod mcp;
pub mod own;
pub mod policy;
pub mod remote;
pub mod run;
pub mod secret;
pub mod select;
pub mod serve;
pub mod setup;
pub mod undo;
