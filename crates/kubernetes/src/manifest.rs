//! The objects that are made. A pod meets the `restricted` security standard.

use std::collections::BTreeMap;

use belljar_protocol::{ARCHITECTURE, ByteSize};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Labels;

pub(crate) const CONTAINER: &str = "main";
/// The chart makes one of this name.
pub(crate) const POLICY: &str = "belljar-sandboxes";

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub memory: Option<ByteSize>,
    pub cpus: Option<f64>,
}

impl Resources {
    fn quantities(self) -> Map<String, Value> {
        let memory = self.memory.map(|size| ("memory".into(), size.0.to_string().into()));
        let cpu = self.cpus.map(|cpus| ("cpu".into(), format!("{:.0}m", cpus * 1000.0).into()));
        memory.into_iter().chain(cpu).collect()
    }
}

/// What is the same for all pods of one purpose.
#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    pub pull_policy: PullPolicy,
    pub pull_secrets: Vec<String>,
    pub storage_class: Option<String>,
    pub storage_size: ByteSize,
    pub runtime_class: Option<String>,
    pub node_selector: Labels,
    pub tolerations: Vec<Value>,
}

/// A pod of one container, and its claim.
#[derive(Debug, Clone, PartialEq)]
pub struct Blueprint {
    pub placement: Placement,
    pub image: String,
    /// For the image's `sh`.
    pub script: String,
    pub hostname: &'static str,
    pub user: u32,
    pub requests: Resources,
    pub limits: Resources,
    /// Folders that are kept on the claim, and whether each is writable.
    pub lasting: BTreeMap<&'static str, bool>,
    /// Further places of lasting folders, as no link can be made in the image.
    pub aliases: BTreeMap<&'static str, &'static str>,
    /// Folders in memory.
    pub passing: BTreeMap<&'static str, ByteSize>,
}

impl Blueprint {
    pub(crate) fn claim(&self, name: &str, labels: &Labels) -> Value {
        json!({
            "metadata": { "name": name, "labels": labels },
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.placement.storage_class,
                "resources": { "requests": { "storage": self.placement.storage_size.0.to_string() } },
            },
        })
    }

    /// It has its claim's name, so no claim ever has two pods.
    pub(crate) fn pod(&self, name: &str, labels: &Labels, new_claim: bool) -> Value {
        let placement = &self.placement;
        let mut volumes =
            vec![json!({ "name": "claim", "persistentVolumeClaim": { "claimName": name } })];
        let mut mounts = Vec::new();
        let own = self.lasting.keys().map(|folder| (folder, folder));
        for (path, folder) in own.chain(&self.aliases) {
            let (part, read_only) = (flatten(folder), !self.lasting[folder]);
            mounts.push(
                json!({ "name": "claim", "subPath": part, "mountPath": path, "readOnly": read_only }),
            );
        }
        for (path, size) in &self.passing {
            let memory = json!({ "medium": "Memory", "sizeLimit": size.0.to_string() });
            volumes.push(json!({ "name": flatten(path), "emptyDir": memory }));
            mounts.push(json!({ "name": flatten(path), "mountPath": path }));
        }
        // The pod runs programs that were built for this machine.
        let mut nodes = placement.node_selector.clone();
        nodes.insert("kubernetes.io/os".into(), "linux".into());
        nodes.insert("kubernetes.io/arch".into(), ARCHITECTURE.into());
        let secrets: Vec<_> =
            placement.pull_secrets.iter().map(|it| json!({ "name": it })).collect();
        json!({
            "metadata": { "name": name, "labels": labels },
            "spec": {
                "restartPolicy": "Never",
                "hostname": self.hostname,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                // The cluster's resolver would carry names out.
                "dnsPolicy": "None",
                "dnsConfig": { "nameservers": ["127.0.0.1"] },
                "runtimeClassName": placement.runtime_class,
                "nodeSelector": nodes,
                "tolerations": placement.tolerations,
                "imagePullSecrets": secrets,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": self.user,
                    "runAsGroup": self.user,
                    "fsGroup": self.user,
                    // Otherwise each start would change the mode of every file.
                    "fsGroupChangePolicy": "OnRootMismatch",
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
                "initContainers": Vec::from_iter(new_claim.then(|| self.folder_maker())),
                "containers": [self.container(CONTAINER, &self.script, &mounts)],
                "volumes": volumes,
            },
        })
    }

    /// The kubelet would make them root's, and git refuses a repository that is another's.
    fn folder_maker(&self) -> Value {
        let parts: Vec<_> = self.lasting.keys().map(|path| flatten(path)).collect();
        let script = format!("cd /mnt && mkdir -p {0} && chmod g-s {0}", parts.join(" "));
        self.container("folders", &script, &[json!({ "name": "claim", "mountPath": "/mnt" })])
    }

    fn container(&self, name: &str, script: &str, mounts: &[Value]) -> Value {
        json!({
            "name": name,
            "image": self.image,
            "imagePullPolicy": self.placement.pull_policy,
            "command": ["sh", "-c", script],
            "workingDir": "/",
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": { "requests": self.requests.quantities(), "limits": self.limits.quantities() },
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
            "volumeMounts": mounts,
        })
    }
}

/// With no rules, it denies everything.
pub(crate) fn policy(labels: &Labels) -> Value {
    json!({
        "metadata": { "name": POLICY },
        "spec": { "podSelector": { "matchLabels": labels }, "policyTypes": ["Ingress", "Egress"] },
    })
}

fn flatten(path: &str) -> String {
    path.trim_start_matches('/').replace('/', "-")
}
