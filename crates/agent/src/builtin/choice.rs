//! The default model as it is chosen through the API. The environment and the settings come first.

use std::{fs, io, path::PathBuf};

use belljar_protocol::{Code, Error, Result};
use belljar_sandbox::{Manager, replace_file};
use serde::{Deserialize, Serialize};

use super::provider::{self, variable};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ModelChoice {
    pub model: Option<String>,
    pub url: Option<String>,
}

impl ModelChoice {
    /// The variable or setting that leaves nothing to choose.
    pub fn fixed_by(manager: &Manager) -> Option<&'static str> {
        let settings = &manager.settings().agent;
        let variables = ["BELLJAR_MODEL", "BELLJAR_MODEL_URL", "BELLJAR_MODEL_KEY"];
        (variables.into_iter().find(|name| variable(name).is_some()))
            .or(settings.model.as_ref().map(|_| "agent.model"))
            .or(settings.model_url.as_ref().map(|_| "agent.model_url"))
    }

    /// What holds now, wherever it was set.
    pub fn current(manager: &Manager) -> Result<Self> {
        let settings = &manager.settings().agent;
        if Self::fixed_by(manager).is_some() {
            return Ok(Self {
                model: variable("BELLJAR_MODEL").or_else(|| settings.model.clone()),
                url: variable("BELLJAR_MODEL_URL").or_else(|| settings.model_url.clone()),
            });
        }
        let path = file(manager);
        let unusable = |error| Error::unavailable(format_args!("{}: {error}", path.display()));
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| unusable(error.into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(unusable(error)),
        }
    }

    pub fn save(&self, manager: &Manager) -> Result<()> {
        if let Some(source) = Self::fixed_by(manager) {
            return Err(Error::new(Code::Conflict, format_args!("{source} is set, and decides")));
        } else if self.url.is_some() && self.model.is_none() {
            return Err(Error::invalid("model", "a `url` needs one"));
        }
        self.model.as_deref().map(provider::parse).transpose()?;
        self.url.as_deref().map(provider::endpoint).transpose()?;
        replace_file(&file(manager), &serde_json::json!(self).to_string())
    }

    /// The model that a new conversation would get, or why there is none.
    pub fn resolve(manager: &Manager) -> Result<String> {
        Ok(provider::resolve(manager, None)?.name)
    }
}

fn file(manager: &Manager) -> PathBuf {
    manager.home().state().join("model.json")
}
