//! The sandboxes of one state folder, as one process sees them.

mod approvals;
mod ownership;
mod runtimes;
mod start;
mod switches;

use std::{
    collections::HashMap,
    env,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use belljar_protocol::{
    AnyOperation, Code, Error, Operation, Reply, Result,
    approval::AnswerApproval,
    control::ShutdownReport,
    event::Detail,
    lock, random_id,
    sandbox::{Labels, PolicyChoice, SandboxInfo, SandboxSpec, State},
    wire::{self, Body},
};
use belljar_store::{Role, SandboxRecord, Store};
use futures_util::future::BoxFuture;
use futures_util::future::join_all;
use http::Response;
use jiff::Timestamp;
use tokio::sync::Notify;

use self::ownership::Reached;
use crate::{
    Disabled, GuestExecutable, Home, Settings, ToolOperations, audit, blocking,
    budget::Budget,
    control,
    door::{self, Visit},
    drafts::{DraftProgress, Keepers, Seed},
    guard::{BELLJAR, policies},
    images::Images,
    network,
    owner::{Lease, Owned},
    remote::Links,
    resolve::Protected,
    runtime::{Driver, NATIVE, Runtimes},
};

const MAX_ACTOR: usize = 200;
const MAX_IDEMPOTENCY_KEY: usize = 256;

#[derive(Clone)]
pub struct Manager(pub(crate) Arc<Shared>, Actor, Disabled);

/// Who the log names for this handle's calls.
type Actor = Arc<str>;

pub(crate) struct Shared {
    home: Home,
    settings: Settings,
    store: Arc<Store>,
    pub(crate) log: Arc<audit::Log>,
    pub(crate) protected: Protected,
    pub(crate) budget: Budget,
    pub(crate) keepers: Keepers,
    pub(crate) draft_progress: DraftProgress,
    pub(crate) images: Images,
    pub(crate) runtimes: Runtimes,
    pub(crate) links: Links,
    tools: ToolOperations,
    owned: Mutex<HashMap<String, Arc<Owned>>>,
    /// A sandbox with a lifetime was made.
    pub(crate) new_deadline: Notify,
}

impl Manager {
    pub fn new(
        home: Home,
        settings: Settings,
        guest: &'static GuestExecutable,
        tools: ToolOperations,
    ) -> Result<Self> {
        let disabled = Disabled::new("sandbox.disable", &settings.sandbox.disable, tools)?;
        let disabled = disabled.and(&Disabled::by_environment());
        let store = Arc::new(Store::open(&home.database())?);
        let shared = Arc::new(Shared {
            log: audit::Log::new(store.clone(), &home, &settings.log),
            store,
            protected: Protected::find(&home),
            budget: Budget::new(settings.budget.clone()),
            images: Images::new(&home),
            runtimes: Runtimes::new(guest, &settings, &home),
            links: Links::default(),
            tools,
            keepers: Keepers::default(),
            draft_progress: DraftProgress::default(),
            owned: Mutex::default(),
            new_deadline: Notify::new(),
            home,
            settings,
        });
        let user =
            env::var("USER").unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string());
        Ok(Self(shared, BELLJAR.into(), disabled).acting_as(&format!("user:{user}")))
    }

    /// The same sandboxes, with calls recorded as `actor`'s.
    pub fn acting_as(&self, actor: &str) -> Self {
        let printable = actor.chars().filter(|c| !c.is_control()).take(MAX_ACTOR);
        Self(self.0.clone(), printable.collect::<String>().into(), self.2.clone())
    }

    pub fn actor(&self) -> &str {
        &self.1
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn home(&self) -> &Home {
        &self.0.home
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Makes a sandbox and starts it. If it cannot start, nothing of it stays.
    pub async fn create(
        &self,
        spec: SandboxSpec,
        idempotency_key: Option<String>,
    ) -> Result<SandboxInfo> {
        if idempotency_key
            .as_ref()
            .is_some_and(|key| key.is_empty() || key.len() > MAX_IDEMPOTENCY_KEY)
        {
            return Err(Error::invalid(
                "idempotency_key",
                format!("it must have 1 to {MAX_IDEMPOTENCY_KEY} bytes"),
            ));
        }
        if let Some(machine) = self.machine_for(&spec)? {
            return machine.create(spec, idempotency_key).await;
        }
        let record = SandboxRecord { idempotency_key, ..self.new_record(Role::Lasting, spec)? };
        match record.spec.imports() {
            true => self.add_with_project(record, None).await,
            false => self.add(record, Seed::Nothing).await,
        }
    }

    /// The sandbox behind a server's unprefixed routes. It is started.
    pub async fn ensure_default(&self, workspace: Option<PathBuf>) -> Result<SandboxInfo> {
        let spec = SandboxSpec { workspace, ..SandboxSpec::default() };
        if let Some(machine) = self.machine_for(&spec)? {
            return Box::pin(machine.ensure_default()).await;
        }
        let mut record = self.new_record(Role::Lasting, spec)?;
        // It follows each server that uses it.
        (record.spec.policy, record.spec.network) = (None, None);
        let id = runtimes::default_id(&record.spec);
        self.add(SandboxRecord { id: id.clone(), ..record }, Seed::Nothing).await?;
        self.resume(&id).await
    }

    /// Starts a sandbox that ends with this process, on the home and packages of its workspace.
    pub async fn create_for_run(&self, spec: SandboxSpec, fresh: bool) -> Result<SandboxInfo> {
        let record = self.new_record(Role::Run, spec)?;
        // The guest of a killed run may still be writing to the project's layers.
        self.reap(Some(Role::Run)).await?;
        if let (true, Some(workspace)) = (fresh, &record.spec.workspace) {
            self.discard_project(workspace, record.spec.image.as_deref())?;
        }
        self.add(record, Seed::Nothing).await
    }

    /// [`create_for_run`](Self::create_for_run), under the id that an earlier run had.
    pub async fn run_again(&self, id: &str, spec: SandboxSpec) -> Result<SandboxInfo> {
        let record = SandboxRecord { id: id.into(), ..self.new_record(Role::Run, spec)? };
        self.reap(Some(Role::Run)).await?;
        self.add(record, Seed::Nothing).await
    }

    pub fn list(&self, labels: &Labels) -> Result<Vec<SandboxInfo>> {
        let wanted = |record: &&SandboxRecord| {
            !record.expired()
                && labels.iter().all(|(name, value)| record.spec.labels.get(name) == Some(value))
        };
        let records = self.store().sandboxes(None)?;
        let described =
            records.iter().filter(wanted).map(|record| (record.role, self.describe(record)));
        let exists = |(role, info): (Role, SandboxInfo)| {
            (role == Role::Lasting || role == Role::Run && info.state == State::Running)
                .then_some(info)
        };
        Ok(described.filter_map(exists).collect())
    }

    pub fn inspect(&self, id: &str) -> Result<SandboxInfo> {
        Ok(self.describe(&self.record(id)?))
    }

    pub async fn resume(&self, id: &str) -> Result<SandboxInfo> {
        if let Some(machine) = self.machine_of(id)? {
            return machine.resume(id).await;
        }
        self.require_offered(id)?;
        self.reach(id).await?;
        self.inspect(id)
    }

    pub async fn stop(&self, id: &str) -> Result<SandboxInfo> {
        if let Some(machine) = self.machine_of(id)? {
            return machine.stop(id).await;
        }
        let record = self.record(id)?;
        let lock = self.evict(id).await?;
        if record.role != Role::Lasting {
            self.erase(id, lock).await?;
        }
        Ok(self.describe(&record))
    }

    /// Stops a sandbox that this process owns, and returns what its guest has to tell.
    pub async fn finish(&self, id: &str) -> ShutdownReport {
        let report = match self.owned(id) {
            Some(owned) => owned.stop().await,
            None => ShutdownReport::default(),
        };
        self.0.log.write_queued();
        report
    }

    /// Returns once this process no longer runs the sandbox.
    pub async fn released(&self, id: &str) {
        if let Some(owned) = self.owned(id) {
            owned.stopped().await;
        }
    }

    /// Deletes what Belljar keeps for the sandbox: never a mounted folder or a volume. A draft
    /// with changes that its project lacks needs `force`.
    pub async fn delete(&self, id: &str, force: bool) -> Result<()> {
        if let Some(machine) = self.machine_of(id)? {
            return machine.delete(id, force).await;
        }
        let lock = match self.record(id)? {
            draft if draft.spec.draft && !force => self.evict_if_applied(draft).await?,
            _ => self.evict(id).await?,
        };
        self.erase(id, lock).await
    }

    /// Runs an operation in a sandbox, which is resumed if it has stopped.
    pub fn open<'a>(
        &'a self,
        id: &'a str,
        operation: impl Into<AnyOperation>,
        input: Option<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>>> {
        self.open_any(id, operation.into(), input)
    }

    /// Boxed, so that it is compiled here and not again in each caller.
    fn open_any<'a>(
        &'a self,
        id: &'a str,
        operation: AnyOperation,
        input: Option<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>>> {
        Box::pin(async move {
            self.permit_operation(id, &operation)?;
            if let Some(machine) = self.machine_of(id)? {
                return machine.open(id, operation, input).await;
            }
            // The console still answers the requests of `belljar run --runtime host`.
            if operation.info.name != AnswerApproval::INFO.name {
                self.require_offered(id)?;
            }
            match self.reach(id).await? {
                Reached::Here(lease) => door::pass(self.visit(lease), operation, input).await,
                Reached::ThroughOwner(owner) => {
                    door::send_to_owner(owner, &self.1, operation, input).await
                }
            }
        })
    }

    /// [`open`](Self::open), for an operation that answers with JSON.
    pub async fn call<O: Operation>(&self, id: &str, operation: O) -> Result<Reply<O::Output>> {
        wire::read_json(self.open(id, operation, None).await?.into_body()).await
    }

    /// Stops every sandbox that this process owns.
    pub async fn shutdown(&self) {
        let owned: Vec<_> = self.all_owned().values().cloned().collect();
        join_all(owned.iter().map(|owned| owned.stop())).await;
        self.0.runtimes.close().await;
        self.0.log.write_queued();
    }

    /// Whether this process runs the sandbox. It costs no look at the database.
    pub fn runs(&self, id: &str) -> bool {
        self.owned(id).is_some()
    }

    pub(crate) fn visit(&self, lease: Lease) -> Visit {
        Visit { lease, actor: self.1.clone(), action: None }
    }

    pub(crate) fn new_record(&self, role: Role, spec: SandboxSpec) -> Result<SandboxRecord> {
        if let Some(machine) = self.machine_for(&spec)? {
            let cause =
                format!("{} is another machine, and this sandbox must run here", machine.name());
            return Err(Error::invalid("runtime", cause));
        }
        self.admit_draft(&spec)?;
        self.admit_import(&spec)?;
        self.disabled_by(&spec)?;
        crate::hub::config::admit(&spec.mcp_servers)?;
        self.admit_secrets(&spec.secrets)?;
        if let Some(name) = &spec.agent {
            self.admit_secrets(&crate::Agent::named(name, self.settings())?.secrets)?;
        }
        let mut spec = self.0.protected.admit(spec)?;
        // Kept, as whoever resumes the sandbox may have another environment.
        self.adopt_template_image(&mut spec)?;
        self.choose_runtime(&mut spec)?;
        spec.policy = spec.policy.or_else(policies::from_environment);
        spec.network = spec.network.or(network::mode_from_environment()?);
        if spec.ssh_agent {
            network::ssh_agent::socket()?;
        }
        let created_at =
            Timestamp::from_millisecond(Timestamp::now().as_millisecond()).expect("it is now");
        Ok(SandboxRecord { id: random_id(6), role, spec, created_at, idempotency_key: None })
    }

    pub(crate) async fn add(&self, record: SandboxRecord, seed: Seed) -> Result<SandboxInfo> {
        let manager = self.clone();
        blocking(move || {
            let warning = manager.admit_policy(&record.spec)?;
            let earlier = manager.add_and_start(&record, &seed)?;
            if let Some(SandboxRecord { id, .. }) =
                earlier.as_ref().filter(|earlier| earlier.spec != record.spec)
            {
                let conflict =
                    format!("this idempotency key made sandbox {id} from another request");
                return Err(Error::new(Code::Conflict, conflict));
            }
            let mut info = manager.describe(earlier.as_ref().unwrap_or(&record));
            info.warnings.extend(warning.into_iter().chain(manager.cache_warning(&record)));
            Ok(info)
        })
        .await
    }

    pub(crate) fn record_change(&self, record: &SandboxRecord, change: &str) {
        self.recorder(record).record_later(
            &self.1,
            None,
            Detail::Sandbox { change: change.into() },
        );
    }

    /// Accepts a policy file that the sandbox could write, or warns that it has changed since.
    fn admit_policy(&self, spec: &SandboxSpec) -> Result<Option<String>> {
        let choice = policies::chosen(spec.policy.as_ref(), self.settings());
        let mounts = spec
            .mounts
            .iter()
            .chain(&self.settings().sandbox.mounts)
            .filter(|mount| mount.writable);
        let writable = spec.workspace.iter().chain(mounts.map(|mount| &mount.source));
        PolicyChoice::file(&choice)
            .map_or(Ok(None), |file| policies::admit(self.home(), file, writable))
    }

    pub(crate) fn is_running(&self, id: &str) -> bool {
        self.runs(id)
            || control::is_owned(&self.folder(id))
            || self.far_info(id).is_some_and(|it| it.state == State::Running)
    }

    pub(crate) fn record(&self, id: &str) -> Result<SandboxRecord> {
        let record = self.store().sandbox(id)?.filter(|record| !record.expired());
        record.ok_or_else(|| Error::not_found(format_args!("there is no sandbox {id:?}")))
    }

    fn describe(&self, record: &SandboxRecord) -> SandboxInfo {
        let SandboxRecord { id, spec, .. } = record;
        if let Some(info) = self.far_info(id) {
            return info;
        }
        let asked = spec.limits.or(self.settings().sandbox.limits);
        let driver = self.0.runtimes.get(runtime_of(spec)).ok();
        SandboxInfo {
            id: id.clone(),
            state: if self.is_running(id) { State::Running } else { State::Stopped },
            created_at: record.created_at,
            expires_at: record.expires_at(),
            workspace: spec.workspace.clone(),
            upload: spec.upload.clone(),
            draft: spec.draft,
            runtime: runtime_of(spec).into(),
            runtime_kind: driver.map(Driver::kind),
            image: spec.image.clone(),
            policy: policies::chosen(spec.policy.as_ref(), self.settings()),
            network: network::mode(spec, self.settings()).unwrap_or_default(),
            host_ports: spec.host_ports.clone(),
            publish: spec.publish.clone(),
            ssh_agent: spec.ssh_agent,
            disable: spec.disable.clone(),
            secrets: spec.secrets.clone(),
            agent: spec.agent.clone(),
            labels: spec.labels.clone(),
            limits: driver.map_or(asked, |driver| driver.limits(asked)),
            mounts: spec.mounts.clone(),
            volumes: spec.volumes.clone(),
            warnings: driver.map(Driver::warnings).unwrap_or_default(),
        }
    }

    /// `id` must come from a record, never straight from a caller.
    pub(crate) fn folder(&self, id: &str) -> PathBuf {
        self.home().sandboxes().join(id)
    }

    pub(crate) fn owned(&self, id: &str) -> Option<Arc<Owned>> {
        self.all_owned().get(id).cloned()
    }

    pub(crate) fn all_owned(&self) -> MutexGuard<'_, HashMap<String, Arc<Owned>>> {
        lock(&self.0.owned)
    }
}

fn runtime_of(spec: &SandboxSpec) -> &str {
    spec.runtime.as_deref().unwrap_or(NATIVE)
}
