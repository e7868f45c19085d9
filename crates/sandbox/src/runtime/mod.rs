//! The places where a sandbox can run. A runtime only starts a guest and hands back a byte stream.

pub mod contained;
mod docker;
mod environment;
mod git_identity;
pub mod host;
mod kubernetes;
mod launch;
pub mod native;
pub mod needs;
mod settings;

use std::{collections::BTreeMap, io, os::unix::net::UnixStream, path::Path, sync::Arc};

use belljar_docker::Flavor;
use belljar_linux::cgroup::Cgroup;
use belljar_protocol::{
    ByteStream, Error, Result,
    runtime::{Capability, RuntimeInfo, RuntimeKind},
    sandbox::Limits,
    wire::STREAM_WINDOW,
};
use futures_util::future::{BoxFuture, join_all};
pub use launch::{Launch, Storage};
use rustix::net::sockopt::set_socket_send_buffer_size;
pub use settings::RuntimeSettings;

use self::{docker::Docker, kubernetes::Kubernetes, native::Native};
use crate::{
    Finding, GuestExecutable, Home, Settings, resolve::Protected, settings::SandboxSettings,
};

pub const NATIVE: &str = "native";

/// Every method may block.
pub trait Driver: Send + Sync {
    fn kind(&self) -> RuntimeKind;

    /// Its settings may take some of its kind's away.
    fn has(&self, capability: Capability) -> bool {
        self.kind().has(capability)
    }

    /// Whether it isolates and judges as the threat model says.
    fn keeps_promises(&self) -> bool {
        self.has(Capability::Isolation) && self.has(Capability::ExecGate)
    }

    /// Whether its sandboxes take this machine's memory.
    fn runs_here(&self) -> bool {
        true
    }

    /// Returns once the guest is ready. A failed start leaves nothing running.
    fn start(&self, launch: &Launch<'_>) -> Result<Started>;

    /// `asked`, with the defaults that this runtime enforces.
    fn limits(&self, asked: Limits) -> Limits;

    /// Where it enforces less than the defaults ask for. It costs no call to anything.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Deletes what it keeps outside the folder of a sandbox that has stopped.
    fn discard(&self, _id: &str, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// Deletes, unless `dry_run`, and names what it keeps elsewhere for sandboxes that no longer
    /// `exist`. Only what carries [`Home::identity`] counts. A sandbox is recorded before it
    /// starts, so list first and ask afterwards. A runtime that was never used calls nothing.
    fn collect(
        &self,
        _home: &Home,
        _exists: &dyn Fn(&str) -> Result<bool>,
        _dry_run: bool,
    ) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Keeps guests ready for sandboxes with these defaults, for as long as it is polled.
    fn keep_warm<'a>(&'a self, _defaults: &'a SandboxSettings) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Removes the guests that no sandbox has taken.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn examine(&self, home: &Home, protected: &Protected) -> Vec<Finding>;
}

/// A guest that has started.
pub trait Running: Send + Sync {
    fn exited(&self) -> BoxFuture<'_, ()>;

    /// Returns once no process of the sandbox is left.
    fn end(self: Box<Self>) -> BoxFuture<'static, ()>;
}

pub struct Started {
    pub process: Box<dyn Running>,
    pub stream: Box<dyn ByteStream>,
    /// The default, where the sandbox is in no group of the owner's making.
    pub cgroup: Cgroup,
    /// Folders outside the home where what the workload installs stays in the sandbox.
    pub private_folders: Vec<String>,
}

/// By name.
pub struct Runtimes {
    pub guest: &'static GuestExecutable,
    pub native: Arc<Native>,
    drivers: BTreeMap<String, Arc<dyn Driver>>,
}

impl Runtimes {
    /// It reaches out to nothing: a driver connects on first use.
    pub fn new(guest: &'static GuestExecutable, settings: &Settings, home: &Home) -> Self {
        let native = Arc::new(Native::new(guest, &settings.sandbox, home));
        let driver = |name: &str, settings: RuntimeSettings| -> Arc<dyn Driver> {
            let engine = |flavor, own| Arc::new(Docker::new(name, flavor, own, guest, home));
            match settings {
                RuntimeSettings::Native {} => native.clone(),
                RuntimeSettings::Host {} => Arc::new(host::Host(guest, home.clone())),
                RuntimeSettings::Docker(own) => engine(Flavor::Docker, own),
                RuntimeSettings::Podman(own) => engine(Flavor::Podman, own),
                RuntimeSettings::Kubernetes(own) => {
                    Arc::new(Kubernetes::new(name, *own, home, guest))
                }
            }
        };
        let all = RuntimeSettings::built_in().into_iter().chain(settings.runtimes.clone());
        let drivers = all.map(|(name, settings)| (name.clone(), driver(&name, settings))).collect();
        Self { guest, native, drivers }
    }

    pub fn get(&self, name: &str) -> Result<&dyn Driver> {
        self.drivers.get(name).map(Arc::as_ref).ok_or_else(|| {
            let names: Vec<_> = self.drivers.keys().map(String::as_str).collect();
            let cause = format!("there is no runtime {name:?}; choose {}", names.join(", "));
            Error::invalid("runtime", cause)
        })
    }

    /// Why the memory that `driver`'s sandboxes use cannot be added up, if it cannot. Finding out
    /// can mean a wait for systemd.
    pub fn obstacle_to_measuring(&self, driver: &dyn Driver) -> Option<&'static str> {
        match driver.kind() {
            RuntimeKind::Native if self.native.measures_memory() => None,
            RuntimeKind::Native => Some("without a delegated cgroup; see `belljar doctor`"),
            _ => Some("on this runtime, only on native"),
        }
    }

    /// See [`Driver::collect`]. One that cannot be reached does not hold up the others.
    pub fn collect(
        &self,
        home: &Home,
        exists: &dyn Fn(&str) -> Result<bool>,
        dry_run: bool,
    ) -> Vec<String> {
        let mut collected = Vec::new();
        for (name, driver) in &self.drivers {
            match driver.collect(home, exists, dry_run) {
                Ok(found) => collected.extend(found),
                Err(error) => tracing::warn!("runtime {name}: {error}"),
            }
        }
        // Two runtimes can lead to one place.
        collected.sort();
        collected.dedup();
        collected
    }

    pub async fn keep_warm(&self, defaults: &SandboxSettings) {
        join_all(self.drivers.values().map(|driver| driver.keep_warm(defaults))).await;
    }

    pub async fn close(&self) {
        join_all(self.drivers.values().map(|driver| driver.close())).await;
    }

    pub fn describe(&self) -> Vec<RuntimeInfo> {
        (self.drivers.iter())
            .map(|(name, driver)| RuntimeInfo::new(name, driver.kind(), |it| driver.has(it)))
            .collect()
    }
}

/// For a guest on this machine. The usual buffer holds less than one frame, so the two sides would
/// take turns.
fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    for end in [&ours, &theirs] {
        // The kernel doubles it, within `net.core.wmem_max`.
        set_socket_send_buffer_size(end, STREAM_WINDOW as usize / 2)?;
    }
    Ok((ours, theirs))
}
