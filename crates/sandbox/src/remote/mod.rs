//! Other machines' Belljars. See `docs/remote.md`.
//!
//! A *machine* runs sandboxes for this one, and owns them: their guard, log and checkpoints are
//! there. Calls are forwarded to it, and its events and state are copied here. A *peer* is the same
//! relation, seen from the other end.

mod calls;
mod history;
mod link;
mod machine;
mod mirror;
mod pairing;
mod peer;
mod sandboxes;
mod tls;

pub(crate) use self::{history::FarHistory, link::Links};
pub use self::{
    machine::Machine,
    pairing::{Doorkeeper, MachineStatus},
    peer::{PEER_LABEL, Peer},
};
