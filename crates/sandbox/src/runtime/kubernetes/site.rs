//! Makes and removes the pods and claims of one state folder in one namespace.

use std::{collections::BTreeMap, sync::Arc};

use belljar_kubernetes::{Blueprint, Cluster, Kind, Labels, Patience};
use belljar_protocol::{Result, random_id};
use tokio::io::DuplexStream;

use super::pod::Pod;

const APPLICATION: (&str, &str) = ("app.kubernetes.io/name", "belljar-sandbox");
/// The state folder's identity. Nothing without it is ever touched.
const STATE: &str = "belljar.state";
pub const SANDBOX: &str = "belljar.sandbox";
/// The pool that made it, which has no more say once it has a sandbox.
pub const POOL: &str = "belljar.pool";

pub struct Site {
    pub cluster: Arc<Cluster>,
    pub identity: String,
    pub guest: &'static [u8],
}

/// For a claim and its pods. A warm pod has its name before it has a sandbox.
pub fn new_name() -> String {
    format!("belljar-{}", random_id(6))
}

impl Site {
    pub fn labels(&self, further: Option<(&str, &str)>) -> Labels {
        labels([APPLICATION, (STATE, &self.identity)].into_iter().chain(further))
    }

    /// A new claim, and a pod on it. A failure leaves neither.
    pub async fn make(
        &self,
        name: &str,
        labels: &Labels,
        plan: &Blueprint,
        patience: Patience,
    ) -> Result<(Pod, DuplexStream)> {
        self.cluster.create_claim(name, labels, plan).await?;
        let started = self.start(name, labels, plan, patience, true).await;
        if started.is_err() {
            self.cluster.delete(Kind::Claim, name).await.ok();
        }
        started
    }

    /// A pod on the claim of that name. A failure leaves none.
    pub async fn start(
        &self,
        name: &str,
        labels: &Labels,
        plan: &Blueprint,
        patience: Patience,
        new_claim: bool,
    ) -> Result<(Pod, DuplexStream)> {
        self.cluster.isolate(&self::labels([APPLICATION].into_iter())).await?;
        self.cluster.create_pod(name, labels, plan, new_claim).await?;
        let entered = Pod::enter(&self.cluster, name, patience, self.guest).await;
        if entered.is_err() {
            self.cluster.delete(Kind::Pod, name).await.ok();
        }
        entered
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        self.cluster.delete(Kind::Pod, name).await?;
        self.cluster.delete(Kind::Claim, name).await.map(drop)
    }

    /// The labels of each claim, or of a pod that has lost its claim, by name.
    pub async fn list(&self, labels: &Labels) -> Result<BTreeMap<String, Labels>> {
        let mut all = self.cluster.list(Kind::Pod, labels).await?;
        all.extend(self.cluster.list(Kind::Claim, labels).await?);
        Ok(all)
    }
}

fn labels<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Labels {
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}
