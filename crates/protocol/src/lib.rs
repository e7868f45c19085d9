//! The types that cross the trust boundary and the API. This crate knows nothing else of Belljar.

pub mod approval;
pub mod bash;
pub mod browser;
mod byte_stream;
pub mod checkpoint;
pub mod code;
pub mod companion;
pub mod context;
pub mod control;
pub mod conversation;
pub mod convert;
pub mod desktop;
pub mod draft;
pub mod editor;
mod error;
pub mod event;
pub mod file;
pub mod format;
pub mod frame;
#[cfg(test)]
mod fuzz;
pub mod guard;
pub mod hub;
pub mod json;
mod keys;
pub mod lifecycle;
mod locks;
pub mod network;
pub mod observe;
mod operation;
pub mod permission;
pub mod places;
pub mod process;
mod reply;
pub mod runtime;
pub mod sandbox;
mod serves;
pub mod shell;
pub mod skills;
mod subject;
mod tasks;
pub mod text;
pub mod tracker;
mod values;
pub mod verdict;
pub mod wire;
pub mod wrapper;

pub use byte_stream::ByteStream;
pub use error::{Code, Error, Result, root_cause};
pub use locks::lock;
pub use operation::{AnyOperation, Effect, Info, Method, Operation, Route, Shape, Visitor};
pub use reply::Reply;
pub use serves::Serves;
pub use subject::{Guarded, Subject, Touch};
pub use tasks::blocking;
pub use values::{AbsolutePath, ByteSize, Seconds, Span, random_id, to_hex, yes};

/// Where the workspace is, unless the runtime has other [`places`].
pub const WORKSPACE: &str = "/workspace";
/// The workload's `$HOME`.
pub const HOME: &str = "/home/agent";
/// Where what `belljar setup` installs is, read-only, in every sandbox.
pub const COMPONENTS: &str = "/var/opt/belljar";
/// Where a guest keeps its own files.
pub const GUEST_STATE: &str = "/var/lib/belljar";
/// AIO's home folder. In a sandbox it leads to the workspace.
pub const AIO_HOME: &str = "/home/gem";
/// Where DeerFlow, which was written for AIO, works.
pub const AIO_DATA: &str = "/mnt/user-data";
/// The workload's user name.
pub const USER: &str = "agent";
/// The workload's user and group id.
pub const USER_ID: u32 = 1000;
/// This machine's processor, as images and clusters name it.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
/// As many symbolic links as the kernel follows in one path.
pub const MAX_LINKS: usize = 40;

/// Shows `visitor` every declared operation.
pub fn visit_operations(visitor: &mut impl Visitor) {
    control::visit(visitor);
    guard::visit(visitor);
    companion::visit(visitor);
    approval::visit(visitor);
    hub::visit(visitor);
    permission::visit(visitor);
    tracker::visit(visitor);
    checkpoint::visit(visitor);
    draft::visit(visitor);
    context::visit(visitor);
    process::visit(visitor);
    shell::visit(visitor);
    bash::visit(visitor);
    code::visit(visitor);
    code::jupyter::visit(visitor);
    code::node::visit(visitor);
    lifecycle::visit(visitor);
    observe::visit(visitor);
    desktop::visit(visitor);
    browser::visit(visitor);
    file::visit(visitor);
    convert::visit(visitor);
    skills::visit(visitor);
    editor::visit(visitor);
    network::visit(visitor);
    network::proxy::visit(visitor);
}
