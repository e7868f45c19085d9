//! `[runtimes.NAME]` in the settings.

use serde::Deserialize;

use super::NATIVE;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum RuntimeSettings {
    Native {},
    Host {},
}

impl RuntimeSettings {
    /// Those that need no settings. A table of the same name replaces one.
    pub(super) fn built_in() -> Vec<(String, Self)> {
        vec![(NATIVE.into(), Self::Native {}), ("host".into(), Self::Host {})]
    }
}
