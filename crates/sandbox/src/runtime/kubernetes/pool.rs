//! Pods whose guests wait for a sandbox. Each serves one, and is never put back.

use std::{collections::VecDeque, fs::File, sync::Mutex, time::Duration};

use belljar_kubernetes::{Blueprint, Kind, Labels, Patience};
use belljar_protocol::lock;
use futures_util::future::join_all;
use tokio::{
    io::DuplexStream,
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    pod::Pod,
    site::{Site, new_name},
};
use crate::runtime::Running;

/// Tells people that a pod's guest waits.
const READY: &str = "belljar.ready";
/// A refill takes seconds, and would slow the first answer of the pod that it replaces.
const HEAD_START: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);

/// Takes the place to which a slot sends its pod.
type Offer = oneshot::Sender<oneshot::Sender<(Pod, DuplexStream)>>;

pub struct Pool {
    pub plan: Blueprint,
    pub labels: Labels,
    offers: Mutex<VecDeque<Offer>>,
    /// Tells other processes that its pods are no orphans.
    _lock: File,
}

impl Pool {
    pub fn new(plan: Blueprint, labels: Labels, lock: File) -> Self {
        Self { plan, labels, offers: Mutex::default(), _lock: lock }
    }

    pub async fn take(&self) -> Option<(Pod, DuplexStream)> {
        loop {
            let offer = lock(&self.offers).pop_front()?;
            let (order, delivery) = oneshot::channel();
            if offer.send(order).is_ok()
                && let Ok(warm) = delivery.await
            {
                return Some(warm);
            }
        }
    }

    /// Never returns.
    pub async fn keep(&self, site: &Site, size: usize, patience: Patience) {
        join_all((0..size).map(|_| self.keep_slot(site, patience))).await;
    }

    async fn keep_slot(&self, site: &Site, patience: Patience) {
        let mut pause = FIRST_PAUSE;
        loop {
            let (name, began) = (new_name(), Instant::now());
            let cause = match site.make(&name, &self.labels, &self.plan, patience).await {
                Ok((pod, stream)) => {
                    if self.offer(site, pod, stream).await {
                        pause = FIRST_PAUSE;
                        sleep(HEAD_START).await;
                        continue;
                    }
                    if began.elapsed() > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                    site.remove(&name).await.ok();
                    format!("the pod {name} was lost")
                }
                Err(error) => error.to_string(),
            };
            tracing::warn!("the warm pool is short of a pod: {cause}");
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Tells whether it was taken.
    async fn offer(&self, site: &Site, pod: Pod, stream: DuplexStream) -> bool {
        let (offer, order) = oneshot::channel();
        lock(&self.offers).retain(|offer| !offer.is_closed());
        lock(&self.offers).push_back(offer);
        let ready = Labels::from([(READY.into(), "true".into())]);
        site.cluster.add_labels(Kind::Pod, &pod.name, &ready).await.ok();
        let order = tokio::select! {
            biased;
            () = pod.exited() => return false,
            order = order => order,
        };
        order.is_ok_and(|order| order.send((pod, stream)).is_ok())
    }
}
