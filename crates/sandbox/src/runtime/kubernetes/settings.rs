//! `[runtimes.NAME]` with `kind = "kubernetes"`, and the pods that it describes.

use std::{path::PathBuf, time::Duration};

use belljar_kubernetes::{Access, Blueprint, Labels, Patience, Placement, PullPolicy, Resources};
use belljar_protocol::{
    AIO_DATA, AIO_HOME, ByteSize, Error, GUEST_STATE, HOME, Result, Span, USER_ID, WORKSPACE,
    sandbox::Limits,
};
use serde::Deserialize;

use super::pod;

const DEFAULT_MEMORY: ByteSize = ByteSize(4 << 30);
const DEFAULT_REQUESTS: (ByteSize, f64) = (ByteSize(256 << 20), 0.1);
/// It holds the guest's executable.
const RUN_SIZE: ByteSize = ByteSize(64 << 20);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    namespace: Option<String>,
    image: Option<String>,
    pull_policy: PullPolicy,
    pull_secrets: Vec<String>,
    storage_class: Option<String>,
    storage_size: ByteSize,
    runtime_class: Option<String>,
    node_selector: Labels,
    tolerations: Vec<serde_json::Value>,
    requests: Resources,
    schedule_timeout: Span,
    start_timeout: Span,
    pub(super) warm_pool: usize,
    pub(super) exec_gate: bool,
}

impl Default for KubernetesSettings {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            context: None,
            namespace: None,
            image: None,
            pull_policy: PullPolicy::default(),
            pull_secrets: Vec::new(),
            storage_class: None,
            storage_size: ByteSize(10 << 30),
            runtime_class: None,
            node_selector: Labels::new(),
            tolerations: Vec::new(),
            requests: Resources::default(),
            schedule_timeout: Span(Duration::from_secs(10)),
            start_timeout: Span(Duration::from_mins(5)),
            warm_pool: 0,
            exec_gate: true,
        }
    }
}

impl KubernetesSettings {
    pub(super) fn access(&self) -> Access {
        let Self { kubeconfig, context, namespace, .. } = self.clone();
        Access { kubeconfig, context, namespace }
    }

    pub(super) fn patience(&self) -> Patience {
        Patience { obstacle: self.schedule_timeout.0, start: self.start_timeout.0 }
    }

    pub(super) fn blueprint(
        &self,
        image: Option<&String>,
        asked: Limits,
        writable_workspace: bool,
    ) -> Result<Blueprint> {
        let image =
            image.filter(|image| !image.is_empty()).or(self.image.as_ref()).ok_or_else(|| {
                Error::invalid(
                    "image",
                    "a pod needs one; give it, or set it in the runtime's settings",
                )
            })?;
        let (memory, scratch) = sizes(asked);
        if scratch >= memory {
            let cause = "/tmp counts as memory, so it must be less than the memory limit";
            return Err(Error::invalid("limits.scratch", cause));
        }
        let (least_memory, least_cpus) = DEFAULT_REQUESTS;
        let cpus = self.requests.cpus.unwrap_or(least_cpus);
        Ok(Blueprint {
            placement: Placement {
                pull_policy: self.pull_policy,
                pull_secrets: self.pull_secrets.clone(),
                storage_class: self.storage_class.clone(),
                storage_size: self.storage_size,
                runtime_class: self.runtime_class.clone(),
                node_selector: self.node_selector.clone(),
                tolerations: self.tolerations.clone(),
            },
            image: image.clone(),
            script: pod::awaiting_guest(),
            hostname: "belljar",
            user: USER_ID,
            // Kubernetes refuses a request above its limit.
            requests: Resources {
                memory: Some(self.requests.memory.unwrap_or(least_memory).min(memory)),
                cpus: Some(asked.cpus.map_or(cpus, |limit| cpus.min(limit))),
            },
            limits: Resources { memory: Some(memory), cpus: asked.cpus },
            lasting: [
                (WORKSPACE, writable_workspace),
                (HOME, true),
                (GUEST_STATE, true),
                (AIO_DATA, true),
                // Most images let anyone write it, and it would fill the node's disk.
                ("/var/tmp", true),
            ]
            .into(),
            // What went to an image's own folder of that name would be lost at a stop.
            aliases: [(AIO_HOME, WORKSPACE)].into(),
            passing: [("/tmp", scratch), ("/dev/shm", scratch), ("/run", RUN_SIZE)].into(),
        })
    }
}

/// The limits on memory and on `/tmp`.
pub fn sizes(asked: Limits) -> (ByteSize, ByteSize) {
    let memory = asked.memory.unwrap_or(DEFAULT_MEMORY);
    (memory, asked.scratch.unwrap_or(ByteSize(memory.0 / 2)))
}
