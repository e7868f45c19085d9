//! The Kubernetes runtime: a claim for each sandbox, and a pod on it for as long as it runs.

mod pod;
mod pool;
mod settings;
mod site;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use belljar_kubernetes::{Blueprint, Cluster, Kind, Patience};
use belljar_linux::{Step, cgroup::Cgroup};
use belljar_protocol::{
    Error, Result,
    control::GuestConfig,
    random_id,
    runtime::{Capability, RuntimeKind},
    sandbox::Limits,
};
use futures_util::future::{BoxFuture, join_all};
pub use settings::KubernetesSettings;
use tokio::{io::DuplexStream, runtime::Handle};

use self::{
    pod::Pod,
    pool::Pool,
    site::{POOL, SANDBOX, Site, new_name},
};
use super::{Driver, Launch, Running, Started, contained};
use crate::{
    Check, Finding, GuestExecutable, Home, disk, project::digest, resolve::Protected,
    settings::SandboxSettings, unavailable,
};

/// A file in the folder of a sandbox that has run on its claim.
const HAS_CLAIM: &str = "has-claim";

pub struct Kubernetes {
    settings: KubernetesSettings,
    home: Home,
    /// Exists once the runtime has been used. It has a folder for each pool's lock.
    folder: PathBuf,
    guest: &'static GuestExecutable,
    cluster: Arc<Cluster>,
    pool: OnceLock<Pool>,
}

impl Kubernetes {
    pub fn new(
        name: &str,
        settings: KubernetesSettings,
        home: &Home,
        guest: &'static GuestExecutable,
    ) -> Self {
        Self {
            cluster: Arc::new(Cluster::new(settings.access())),
            folder: home.state().join("kubernetes").join(digest(Path::new(name))),
            home: home.clone(),
            pool: OnceLock::new(),
            settings,
            guest,
        }
    }

    fn site(&self) -> Result<Site> {
        let (cluster, identity) = (self.cluster.clone(), self.home.identity()?);
        Ok(Site { cluster, identity, guest: self.guest.bytes })
    }

    async fn launch(
        &self,
        launch: &Launch<'_>,
        plan: &Blueprint,
        config: &GuestConfig,
    ) -> Result<(Pod, DuplexStream)> {
        let (site, patience) = (self.site()?, self.settings.patience());
        let labels = site.labels(Some((SANDBOX, launch.id)));
        let has_run = launch.folder.join(HAS_CLAIM).exists();
        let claim = match launch.is_new {
            true => None,
            false => self.cluster.list(Kind::Claim, &labels).await?.into_keys().next(),
        };
        fs::create_dir_all(&self.folder).step(|| "note the runtime's use").map_err(unavailable)?;

        let (pod, mut stream) = match &claim {
            Some(name) => {
                self.cluster.remove_pod(name).await?;
                site.start(name, &labels, plan, patience, !has_run).await?
            }
            None if has_run => {
                return Err(Error::unavailable(format_args!(
                    "the claim with this sandbox's files is not in the namespace {}; check the \
                     runtime's context, or delete the sandbox",
                    self.cluster.namespace().await?
                )));
            }
            None => {
                if let Some((pod, mut stream)) = self.take_warm(plan).await {
                    let label = |kind| self.cluster.add_labels(kind, &pod.name, &labels);
                    let greeting = contained::greet(&mut stream, config);
                    match tokio::try_join!(label(Kind::Claim), label(Kind::Pod), greeting) {
                        Ok(_) => return Ok((pod, stream)),
                        Err(error) => tracing::warn!("the warm pod {} failed: {error}", pod.name),
                    }
                    site.remove(&pod.name).await?;
                }
                site.make(&new_name(), &labels, plan, patience).await?
            }
        };
        if let Err(error) = contained::greet(&mut stream, config).await {
            if claim.is_none() {
                site.remove(&pod.name).await.ok();
            }
            Box::new(pod).end().await;
            return Err(error);
        }
        Ok((pod, stream))
    }

    async fn take_warm(&self, plan: &Blueprint) -> Option<(Pod, DuplexStream)> {
        self.pool.get().filter(|pool| pool.plan == *plan)?.take().await
    }

    async fn keep_pool(&self, defaults: &SandboxSettings) -> Result<()> {
        let site = self.site()?;
        let plan = self.settings.blueprint(defaults.image.as_ref(), defaults.limits, true)?;
        let (id, lock) = loop {
            // A sweep may take a new folder for an abandoned one.
            let id = random_id(6);
            if let Some(lock) = lock_pool(&self.folder.join(&id))? {
                break (id, lock);
            }
        };
        let pool = self.pool.get_or_init(|| Pool::new(plan, site.labels(Some((POOL, &id))), lock));
        // Nobody waits for these, so an autoscaler may take its time.
        let Patience { start, .. } = self.settings.patience();
        pool.keep(&site, self.settings.warm_pool, Patience { obstacle: start, start }).await;
        Ok(())
    }

    async fn empty_pool(&self, pool: &Pool) -> Result<()> {
        let site = self.site()?;
        let made = site.list(&pool.labels).await?;
        let unused = made.iter().filter(|(_, labels)| !labels.contains_key(SANDBOX));
        join_all(unused.map(|(name, _)| site.remove(name))).await.into_iter().collect()
    }
}

impl Driver for Kubernetes {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Kubernetes
    }

    fn has(&self, capability: Capability) -> bool {
        self.kind().has(capability)
            && (self.settings.exec_gate || capability != Capability::ExecGate)
    }

    fn runs_here(&self) -> bool {
        false
    }

    fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        let resolved = launch.resolved;
        let image = resolved.image.as_ref();
        let plan = self.settings.blueprint(image, resolved.limits, resolved.writable_workspace)?;
        let config = contained::config(launch, self.settings.exec_gate);
        let (pod, stream) = Handle::current().block_on(self.launch(launch, &plan, &config))?;
        let (process, stream) = (Box::new(pod), Box::new(stream));
        if let Err(error) = fs::write(launch.folder.join(HAS_CLAIM), "").step(|| "note the claim") {
            Handle::current().block_on(process.end());
            return Err(unavailable(error));
        }
        Ok(Started { process, stream, cgroup: Cgroup::default(), private_folders: Vec::new() })
    }

    fn limits(&self, asked: Limits) -> Limits {
        let (memory, scratch) = settings::sizes(asked);
        Limits { memory: Some(memory), scratch: Some(scratch), ..asked }
    }

    fn warnings(&self) -> Vec<String> {
        Vec::from_iter((!self.settings.exec_gate).then(|| contained::UNGATED.into()))
    }

    fn discard(&self, id: &str, folder: &Path) -> Result<()> {
        if !folder.join(HAS_CLAIM).exists() {
            return Ok(());
        }
        let site = self.site()?;
        let remove = async {
            for name in site.list(&site.labels(Some((SANDBOX, id)))).await?.keys() {
                site.remove(name).await?;
            }
            Result::<()>::Ok(())
        };
        // A cluster that is gone must not keep its sandboxes from being deleted.
        if let Err(error) = Handle::current().block_on(remove) {
            tracing::warn!("the claim of sandbox {id} is left for `belljar gc`: {error}");
        }
        Ok(())
    }

    fn collect(
        &self,
        _: &Home,
        exists: &dyn Fn(&str) -> Result<bool>,
        dry_run: bool,
    ) -> Result<Vec<String>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        // Before the list is made, as a pool that lives may give a sandbox what is listed as unused.
        let mut ended = Vec::new();
        for pool in disk::children(&self.folder) {
            ended.extend(lock_pool(&pool)?.map(|lock| (pool, lock)));
        }
        let (site, mut collected) = (self.site()?, Vec::new());
        for (name, labels) in Handle::current().block_on(site.list(&site.labels(None)))? {
            let of_ended = |id: &String| ended.iter().any(|(pool, _)| pool.ends_with(id));
            let reason = match labels.get(SANDBOX) {
                Some(id) if !exists(id)? => format!("sandbox {id} is deleted"),
                None if labels.get(POOL).is_some_and(of_ended) => "its pool has ended".into(),
                _ => continue,
            };
            if !dry_run {
                Handle::current().block_on(site.remove(&name))?;
            }
            collected.push(format!("pod and claim {name} ({reason})"));
        }
        ended.iter().filter(|_| !dry_run).for_each(|(pool, _)| _ = fs::remove_dir(pool));
        Ok(collected)
    }

    fn keep_warm<'a>(&'a self, defaults: &'a SandboxSettings) -> BoxFuture<'a, ()> {
        Box::pin(async {
            if self.settings.warm_pool > 0
                && let Err(error) = self.keep_pool(defaults).await
            {
                tracing::warn!("there is no warm pool: {error}");
            }
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(pool) = self.pool.get()
                && let Err(error) = self.empty_pool(pool).await
            {
                tracing::warn!("warm pods are left for `belljar gc`: {error}");
            }
        })
    }

    fn examine(&self, _: &Home, _: &Protected) -> Vec<Finding> {
        // The kubeconfig's present context may be any cluster, and its sign-in may ask questions.
        if self.settings == KubernetesSettings::default() && !self.folder.exists() {
            return Vec::new();
        }
        let probe = async {
            self.cluster.list(Kind::Pod, &self.site()?.labels(None)).await?;
            self.cluster.namespace().await
        };
        vec![match Handle::current().block_on(probe) {
            Ok(namespace) => Finding::good(
                "kubernetes",
                format!("pods go to {namespace}, and have only the components of their image"),
            ),
            Err(error) => Finding::lacking(
                "kubernetes",
                Check::Bad,
                error.to_string(),
                "check that `kubectl get pods` works with the runtime's context and namespace",
            ),
        }]
    }
}

fn lock_pool(folder: &Path) -> Result<Option<fs::File>> {
    disk::try_lock(folder).step(|| format!("lock {}", folder.display())).map_err(unavailable)
}
