//! `[runtimes.NAME]` in the settings.

use serde::Deserialize;

use super::{NATIVE, docker::DockerSettings, kubernetes::KubernetesSettings};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum RuntimeSettings {
    Native {},
    Host {},
    Docker(DockerSettings),
    Podman(DockerSettings),
    Kubernetes(Box<KubernetesSettings>),
}

impl RuntimeSettings {
    /// Those that need no settings. A table of the same name replaces one.
    pub(super) fn built_in() -> Vec<(String, Self)> {
        vec![
            (NATIVE.into(), Self::Native {}),
            ("docker".into(), Self::Docker(DockerSettings::default())),
            ("podman".into(), Self::Podman(DockerSettings::default())),
            ("kubernetes".into(), Self::Kubernetes(Box::default())),
            ("host".into(), Self::Host {}),
        ]
    }
}
