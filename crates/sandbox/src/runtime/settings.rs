//! `[runtimes.NAME]` in the settings.

use belljar_docker::Flavor;
use serde::Deserialize;

use super::{NATIVE, docker::DockerSettings};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum RuntimeSettings {
    Native {},
    Host {},
    Docker(DockerSettings),
}

impl RuntimeSettings {
    /// Those that need no settings. A table of the same name replaces one.
    pub(super) fn built_in() -> Vec<(String, Self)> {
        let engine = |engine| Self::Docker(DockerSettings { engine, ..DockerSettings::default() });
        vec![
            (NATIVE.into(), Self::Native {}),
            ("docker".into(), engine(Flavor::Docker)),
            ("podman".into(), engine(Flavor::Podman)),
            ("host".into(), Self::Host {}),
        ]
    }
}
