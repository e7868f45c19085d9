//! Starts a sandbox whose lock this process holds, and puts its guard in place.

use std::{fs::File, sync::Arc};

use belljar_linux::Step;
use belljar_policy::Scope;
use belljar_protocol::{
    Error, Result,
    event::Detail,
    places::Places,
    runtime::{Capability, RuntimeKind},
};
use belljar_store::{Role, SandboxRecord};
use jiff::Timestamp;
use tokio::runtime::Handle;

use super::{Manager, runtime_of};
use crate::{
    Agent, control,
    disk_watch::DiskWatch,
    guard::{Guard, approvals::Approvals, policies::Source},
    hub::{Means, config::Sources},
    lifecycle_hooks::{self, LifecycleHooks},
    network::{Authority, Interception, Listeners, Network, trust::Trust},
    observe::Observer,
    owner::{Lease, Owned, Tenure},
    project::{Project, Seat},
    resolve::Resolved,
    runtime::{Launch, Started, Storage},
    secrets::Lent,
    unavailable,
};

impl Manager {
    /// Blocks.
    pub(super) fn start(&self, record: &SandboxRecord, lock: File, is_new: bool) -> Result<Lease> {
        let id = &record.id;
        let folder = self.folder(id);
        let mut resolved = Resolved::new(&record.spec, self.settings(), &self.0.protected)?;
        let disabled = self.disabled_by(&record.spec)?;
        self.check_memory(self.driver(&record.spec)?.kind())?;
        let places = self.places_of(record)?;
        let (is_whole, none) = (!self.awaits_project(id), Default::default());
        let hooks =
            LifecycleHooks::new(record, &folder, if is_whole { &resolved.env } else { &none })?;
        let recorder = self.recorder(record).hiding(&resolved.env);
        let agent = record.spec.agent.as_ref().map(|name| Agent::named(name, self.settings()));
        let agent = agent.transpose()?;
        agent.iter().try_for_each(|agent| self.equip(&mut resolved, agent))?;
        let lent = Lent::to(&mut resolved, self, self.0.store.clone(), &recorder)?;
        let (secrets, trust) = self.prepare_interception(id, lent)?;
        let policy = Source::open(self.home(), &resolved.policy, &folder)?;
        if is_whole && policy.current(&recorder).is_read_only() {
            resolved.make_read_only();
        }
        let approvals =
            Approvals::load(id, self.0.store.clone(), recorder.clone(), resolved.approval_timeout)?;

        let listener =
            control::listen(&lock).step(|| "open the control socket").map_err(unavailable)?;
        let published = Listeners::bind(&resolved.network.publish)?;
        let seat = self.take_seat(record)?;
        let own_storage =
            Storage { home: folder.join("home"), layer_stores: vec![folder.join("layers")] };
        let lasting = record.role == Role::Lasting;
        let hidden = policy.current(&recorder).hidden().to_vec();
        let launch = Launch {
            id,
            is_new,
            folder: &folder,
            storage: seat.as_ref().map_or(&own_storage, |seat| &seat.storage),
            volumes: &self.home().volumes(),
            components: self.home().components(),
            places: &places,
            images: &self.0.images,
            resolved: &resolved,
            settings: &self.settings().sandbox,
            protected: &self.0.protected,
            hidden: &hidden,
            trust: &trust,
            agent: agent.as_ref(),
            git_credentials: secrets.lent.git_settings(),
            tracker: self.tracker_config(record),
            resumable: lasting,
        };
        let disk = self.disk_watch(record, &launch);
        let Started { process, stream, cgroup, private_folders } =
            self.0.runtimes.start(runtime_of(&record.spec), &launch)?;
        let guest = match Handle::current().block_on(control::handshake(stream)) {
            Ok(guest) => guest,
            Err(error) => {
                Handle::current().block_on(process.end());
                return Err(Error::unavailable(format_args!(
                    "the sandbox ended as it started: {error}"
                )));
            }
        };

        let guard = Guard::new(
            recorder,
            approvals,
            policy,
            scope(&resolved, places, private_folders),
            agent,
        );
        let access = resolved.network.clone();
        let network =
            Network::new(guard.clone(), guest.clone(), access, secrets, self.settings(), &folder);
        let channel = guard.serve(guest.clone(), network.clone(), self.0.runtimes.guest.companion);
        let checkpoints = self.start_checkpoints(record, &resolved, &hidden, &guard, &guest);
        let observer = Observer::new(&folder);
        let means = Means { guest, guard, network, folder };
        let servers = Sources::new(self.home(), &resolved, record.spec.mcp_servers.clone());
        let owned = Owned::new(means, servers, checkpoints, cgroup, hooks, observer, disabled);
        let lease = owned.lease().expect("nobody else knows of it yet");
        if let Err(error) = Handle::current().block_on(lifecycle_hooks::before_ready(&lease)) {
            Handle::current().block_on(owned.abandon(process));
            return Err(error);
        }
        let time_left = |end| Timestamp::now().duration_until(end).try_into().unwrap_or_default();
        let tenure = Tenure {
            lock,
            seat,
            listener,
            published,
            process,
            channel,
            idle_timeout: resolved.idle_timeout.filter(|_| record.role != Role::Run),
            time_left: record.expires_at().map(time_left),
            disk,
        };
        self.keep(record.clone(), owned, tenure);
        lifecycle_hooks::after_ready(&lease);
        Ok(lease)
    }

    fn take_seat(&self, record: &SandboxRecord) -> Result<Option<Seat>> {
        let Some(workspace) = record.shared_home() else { return Ok(None) };
        let project = Project::of(self.home(), workspace, record.spec.image.as_deref());
        project
            .take_seat(workspace)
            .map(Some)
            .step(|| "open the project's home")
            .map_err(unavailable)
    }

    /// Only a sandbox with a secret for a TLS host gets an authority of its own to trust.
    fn prepare_interception(&self, id: &str, lent: Lent) -> Result<(Interception, Trust)> {
        let trust = Trust::find(&self.home().state().join("trust"))?;
        if !lent.needs_tls() {
            return Ok((Interception { lent, authority: None }, trust));
        }
        let authority = Authority::new(id, trust.roots())?;
        let trust = trust.adding(&authority.certificate(), &self.folder(id))?;
        Ok((Interception { lent, authority: Some(authority) }, trust))
    }

    fn keep(&self, record: SandboxRecord, owned: Arc<Owned>, tenure: Tenure) {
        self.all_owned().insert(record.id.clone(), owned.clone());
        self.record_change(&record, "started");
        self.note_runtime(&record);
        // The log tells under which of its promises a sandbox did not run.
        let promises = [Capability::Isolation, Capability::ExecGate];
        let driver = self.driver(&record.spec).ok();
        let lesser = driver.filter(|driver| !promises.into_iter().all(|it| driver.has(it)));
        for text in lesser.into_iter().flat_map(|driver| driver.warnings()) {
            self.recorder(&record).record_later(self.actor(), None, Detail::Notice { text });
        }
        let manager = self.clone();
        tokio::spawn(owned.supervise(tenure, async move |lock| {
            manager.record_change(&record, "stopped");
            manager.all_owned().remove(&record.id);
            manager.0.budget.freed.notify_one();
            if (record.role != Role::Lasting || record.expired())
                && let Err(error) = manager.erase(&record.id, lock).await
            {
                tracing::warn!("sandbox {}: {error}", record.id);
            }
        }));
    }

    fn disk_watch(&self, record: &SandboxRecord, launch: &Launch<'_>) -> Option<DiskWatch> {
        let kind = self.0.runtimes.get(runtime_of(&record.spec)).ok()?.kind();
        (kind == RuntimeKind::Native).then(|| DiskWatch::new(launch))
    }

    fn check_memory(&self, kind: RuntimeKind) -> Result<()> {
        let is_bounded = self.settings().budget.memory.is_some();
        let obstacle = match kind {
            // Finding out can mean a wait for systemd.
            RuntimeKind::Native if !is_bounded || self.0.runtimes.native.measures_memory() => None,
            RuntimeKind::Native => Some("without a delegated cgroup; see `belljar doctor`"),
            RuntimeKind::Docker | RuntimeKind::Host => Some("on this runtime, only on native"),
            // The memory is another machine's.
            RuntimeKind::Kubernetes | RuntimeKind::Remote => return Ok(()),
        };
        if let Some(obstacle) = obstacle.filter(|_| is_bounded) {
            return Err(Error::unavailable(format!("budget.memory cannot be enforced {obstacle}")));
        }
        self.0.budget.check_memory(|| {
            let owned: Vec<_> = self.all_owned().values().cloned().collect();
            owned.iter().filter_map(|owned| owned.cgroup.memory_in_use()).sum()
        })
    }
}

/// What the policy needs to know of a sandbox's folders.
fn scope(resolved: &Resolved, places: Places, own: Vec<String>) -> Scope {
    // Programs written for AIO, such as DeerFlow, work in these. On the host they are not ours.
    let aliases =
        ["/home/gem", "/mnt/user-data"].into_iter().filter(|_| places == Places::default());
    let names = [places.workspace.as_str()].into_iter().chain(aliases).map(String::from);
    let host_path = resolved.workspace.iter().map(|folder| folder.display().to_string());
    let mounts = resolved.mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.target);
    let volumes =
        resolved.volumes.iter().filter(|volume| !volume.read_only).map(|volume| &volume.target);
    let workspaces = names.chain(host_path).chain(mounts.chain(volumes).map(ToString::to_string));
    Scope {
        workspaces: workspaces.collect(),
        own,
        image: resolved.image.is_some(),
        home: places.home.clone(),
        folder: None,
        env: Default::default(),
    }
}
