//! Admits what a creator asks for, and makes the sandbox.

use std::path::PathBuf;

use belljar_protocol::{
    Code, Error, Result, random_id,
    sandbox::{PolicyChoice, SandboxInfo, SandboxSpec},
};
use belljar_store::{Role, SandboxRecord};
use jiff::Timestamp;

use super::{Manager, runtimes};
use crate::{blocking, drafts::Seed, guard::policies, network};

const MAX_IDEMPOTENCY_KEY: usize = 256;

impl Manager {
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
}
