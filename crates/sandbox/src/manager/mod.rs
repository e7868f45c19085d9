//! The sandboxes of one state folder, as one process sees them.

mod approvals;
mod create;
mod describe;
mod ownership;
pub(crate) mod runtimes;
mod scope;
mod start;
mod switches;

use std::{
    collections::HashMap,
    env,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use belljar_protocol::{
    AnyOperation, Error, Operation, Reply, Result,
    approval::AnswerApproval,
    control::ShutdownReport,
    event::Detail,
    lock,
    sandbox::{SandboxInfo, SandboxSpec, State},
    wire::{self, Body},
};
use belljar_store::{Role, SandboxRecord, Store};
use futures_util::future::{BoxFuture, join_all};
use http::Response;
use tokio::sync::Notify;

use self::ownership::Reached;
pub use self::scope::usual_scope;
use crate::{
    Disabled, GuestExecutable, Home, Settings, ToolOperations, audit,
    budget::Budget,
    control,
    door::{self, Visit},
    drafts::{DraftProgress, Keepers},
    guard::BELLJAR,
    images::Images,
    owner::{Lease, Owned},
    remote::Links,
    resolve::Protected,
    runtime::{NATIVE, Runtimes},
};

const MAX_ACTOR: usize = 200;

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
        Self(self.0.clone(), actor_name(actor).into(), self.2.clone())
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

    pub(crate) fn record_change(&self, record: &SandboxRecord, change: &str) {
        self.recorder(record).record_later(
            &self.1,
            None,
            Detail::Sandbox { change: change.into() },
        );
    }

    pub(crate) fn is_running(&self, id: &str) -> bool {
        self.runs(id)
            || control::is_owned(&self.folder(id))
            || self.far_info(id).is_some_and(|it| it.state == State::Running)
    }

    pub(crate) fn record(&self, id: &str) -> Result<SandboxRecord> {
        let record = self.store().sandbox(id)?.filter(|record| !record.expired());
        record.ok_or_else(|| Error::no_sandbox(id))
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

/// As the log may show it.
pub fn actor_name(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_ACTOR).collect()
}

fn runtime_of(spec: &SandboxSpec) -> &str {
    spec.runtime.as_deref().unwrap_or(NATIVE)
}
