//! Starts and ends a pod, and waits for the cluster to follow.

use std::{io, time::Duration};

use belljar_protocol::{Error, Result};
use futures_util::{StreamExt, stream::BoxStream};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    Blueprint, Cluster, Kind, Labels,
    cluster::{items, text},
    stall,
};

const END_TIMEOUT: Duration = Duration::from_mins(1);
/// Between looks at the events of a pod that is held up.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// For a node and a volume to turn up, when the cluster says that there is none.
    pub obstacle: Duration,
    pub start: Duration,
}

impl Cluster {
    pub async fn create_claim(&self, name: &str, labels: &Labels, plan: &Blueprint) -> Result<()> {
        self.create(Kind::Claim, plan.claim(name, labels)).await
    }

    /// On the claim of that name. `new_claim` if no pod has run on it yet.
    pub async fn create_pod(
        &self,
        name: &str,
        labels: &Labels,
        plan: &Blueprint,
        new_claim: bool,
    ) -> Result<()> {
        self.create(Kind::Pod, plan.pod(name, labels, new_claim)).await
    }

    pub async fn until_running(&self, name: &str, patience: Patience) -> Result<()> {
        let (began, mut follower) = (Instant::now(), Follower::new(self, name));
        let mut look = began + patience.obstacle.min(patience.start);
        let mut latest = follower.next().await?;
        let cause = loop {
            let Some(pod) = &latest else { break "it was deleted".into() };
            if let Some(cause) = stall::failure(pod) {
                break cause;
            } else if stall::is_running(pod) {
                return Ok(());
            }
            if let Ok(next) = timeout_at(look, follower.next()).await {
                latest = next?;
                continue;
            }
            // They only explain, so a start does not depend on the right to read them.
            let selector = ("fieldSelector", &*format!("involvedObject.name={name}"));
            let events = self.find("events", selector).await.unwrap_or_default();
            let events = items(&events["items"]);
            if let Some(cause) = stall::obstacle(pod, events) {
                break cause;
            } else if began.elapsed() >= patience.start {
                let last = events.last().map_or("none", |event| text(&event["message"]));
                break format!("{} seconds passed; last event: {last}", patience.start.as_secs());
            }
            look = Instant::now() + LOOK_INTERVAL;
        };
        Err(Error::unavailable(format_args!("the pod {name} did not start: {cause}")))
    }

    /// Returns when the pod has ended, or is about to be: evicted, drained or deleted.
    pub async fn until_doomed(&self, name: &str) {
        while self.until(name, stall::is_doomed).await.is_err() {
            sleep(RETRY).await;
        }
    }

    /// Returns once none of its processes is left.
    pub async fn end_pod(&self, name: &str) -> Result<()> {
        self.delete_until(name, stall::has_ended).await
    }

    /// Returns once its name is free.
    pub async fn remove_pod(&self, name: &str) -> Result<()> {
        self.delete_until(name, |_| false).await
    }

    async fn delete_until(&self, name: &str, enough: fn(&Value) -> bool) -> Result<()> {
        if !self.delete(Kind::Pod, name).await? {
            return Ok(());
        }
        timeout(END_TIMEOUT, self.until(name, enough)).await.map_err(|_| {
            Error::unavailable(format_args!(
                "the pod {name} does not end; if its node is gone for good, delete the node"
            ))
        })?
    }

    /// Also returns when the pod is gone.
    async fn until(&self, name: &str, enough: fn(&Value) -> bool) -> Result<()> {
        let mut follower = Follower::new(self, name);
        while follower.next().await?.is_some_and(|pod| !enough(&pod)) {}
        Ok(())
    }
}

/// The states of one pod, from its present one on.
struct Follower<'a> {
    cluster: &'a Cluster,
    selector: String,
    version: Option<String>,
    changes: Option<BoxStream<'static, io::Result<Value>>>,
}

impl<'a> Follower<'a> {
    fn new(cluster: &'a Cluster, name: &str) -> Self {
        Self { cluster, selector: format!("metadata.name={name}"), version: None, changes: None }
    }

    /// `None` if there is no such pod. It may be cancelled.
    async fn next(&mut self) -> Result<Option<Value>> {
        let selector = ("fieldSelector", &*self.selector);
        if let Some(version) = &self.version {
            let changes = match &mut self.changes {
                Some(changes) => changes,
                none => none.insert(self.cluster.watch(selector, version).await?),
            };
            let mut change = changes.next().await.and_then(io::Result::ok).unwrap_or_default();
            match text(&change["type"]) {
                "ADDED" | "MODIFIED" => return Ok(Some(change["object"].take())),
                "DELETED" => return Ok(None),
                // The watch has ended, as each does in time.
                _ => (self.version, self.changes) = (None, None),
            }
        }
        let list = self.cluster.find("pods", selector).await?;
        self.version = Some(text(&list["metadata"]["resourceVersion"]).into());
        Ok(items(&list["items"]).first().cloned())
    }
}
