//! Starts a sandbox whose lock this process holds, and puts its guard in place.

use std::{fs::File, sync::Arc};

use belljar_linux::Step;
use belljar_protocol::{Error, Result, event::Detail, runtime::Capability};
use belljar_store::{Role, SandboxRecord};
use jiff::Timestamp;
use tokio::runtime::Handle;

use super::{Manager, runtime_of, scope};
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
    runtime::{Driver, Launch, Started, Storage, needs},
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
        let driver = self.driver(&record.spec)?;
        self.check_memory(driver)?;
        let places = self.places_on(driver, record);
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
        needs::check(runtime_of(&record.spec), driver, &launch)?;
        let disk = driver.has(Capability::DiskLimit).then(|| DiskWatch::new(&launch));
        let Started { process, stream, cgroup, private_folders } = driver.start(&launch)?;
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
            scope::of(&resolved, &places, private_folders),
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
        self.keep(record.clone(), driver, owned, tenure);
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

    fn keep(&self, record: SandboxRecord, driver: &dyn Driver, owned: Arc<Owned>, tenure: Tenure) {
        self.all_owned().insert(record.id.clone(), owned.clone());
        self.record_change(&record, "started");
        self.note_runtime(&record);
        // The log tells under which of its promises a sandbox did not run.
        if !driver.keeps_promises() {
            for text in driver.warnings() {
                self.recorder(&record).record_later(self.actor(), None, Detail::Notice { text });
            }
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

    fn check_memory(&self, driver: &dyn Driver) -> Result<()> {
        if !driver.runs_here() {
            return Ok(());
        }
        if self.settings().budget.memory.is_some()
            && let Some(obstacle) = self.0.runtimes.obstacle_to_measuring(driver)
        {
            return Err(Error::unavailable(format!("budget.memory cannot be enforced {obstacle}")));
        }
        self.0.budget.check_memory(|| {
            let owned: Vec<_> = self.all_owned().values().cloned().collect();
            owned.iter().filter_map(|owned| owned.cgroup.memory_in_use()).sum()
        })
    }
}
