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
    /// Sandboxes know their runtime by name, so no setting may take the isolation of those that exist.
    pub fn check_name(&self, name: &str) -> Result<(), String> {
        match (name == "host") == matches!(self, Self::Host {}) {
            true => Ok(()),
            false => {
                Err(format!("runtimes.{name}: the name host and kind = \"host\" go only together"))
            }
        }
    }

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
