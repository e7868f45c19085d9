//! The audit log, as one process writes and reads it.

mod export;
mod head;
mod log;
mod otlp;
mod recorder;
pub mod redact;
mod view;

pub(crate) use self::{
    export::{collector_headers, collector_url},
    log::Log,
};
pub use self::{
    recorder::Recorder,
    redact::redacted,
    view::{EventPage, EventQuery},
};
