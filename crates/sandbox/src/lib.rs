//! Sandboxes: their lifecycle, their runtimes and the one door to their guests. This crate never
//! knows who is calling, or by which protocol.

mod agents;
mod audit;
mod budget;
mod checkpoints;
mod components;
mod control;
mod counts;
mod disk;
mod disk_watch;
mod door;
mod drafts;
mod gc;
mod guard;
mod home;
mod hosted;
mod hub;
mod images;
mod import;
pub mod input;
mod layers;
mod lifecycle_hooks;
mod maintenance;
mod manager;
mod network;
mod observe;
pub mod outbound;
mod owner;
mod project;
mod remote;
mod resolve;
mod runtime;
mod secrets;
mod settings;
mod switches;

pub use agents::Agent;
pub use audit::{EventPage, EventQuery, Recorder, redacted};
pub use checkpoints::{BoundedPatch, Checkpoints, PatchStyle, Timeline, Unapplied, Workspace};
pub use components::{COMPONENTS, Component};
pub use counts::room_among;
pub use disk::replace as replace_file;
pub use gc::{Collected, GcOptions};
pub use guard::policies::{
    accept as accept_policy, default_choice as default_policy, load as load_policy,
    read as read_policy,
};
pub use guard::{excuses::is_excused, named::NamedPolicy};
pub use home::Home;
pub use images::ImageInfo;
pub use import::Courier;
pub use manager::{Manager, usual_scope};
pub use remote::{Doorkeeper, Machine, MachineStatus, PEER_LABEL, Peer};
pub use runtime::native::{Check, Finding, GuestExecutable};
pub use settings::{Prices, ServerSettings, Settings};
pub use switches::{Disabled, ToolOperations};

use belljar_linux::Step;
use belljar_protocol::{Error, Result, blocking};

/// For a step that failed before anything ran in a sandbox.
fn unavailable(error: belljar_linux::Error) -> Error {
    Error::unavailable(error)
}

/// Says `what` could not be done, in such a step.
fn step<T>(outcome: std::io::Result<T>, what: &str) -> Result<T> {
    outcome.step(|| what).map_err(unavailable)
}
