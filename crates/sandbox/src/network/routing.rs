//! The routes that callers set for one sandbox. They outlast its stops.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use belljar_protocol::{Error, Result, network::Endpoint, wire};
use serde::{Deserialize, Serialize};

use super::{
    lock,
    mapping::Mapping,
    upstream::{Bypass, Proxy},
};

const MAX_ENTRIES: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Routing {
    pub mappings: Vec<Mapping>,
    pub excludes: Vec<String>,
    pub upstream: Option<Proxy>,
}

impl Routing {
    pub fn maps(&self, name: &str) -> bool {
        self.mappings.iter().any(|mapping| mapping.covers_name(name))
    }

    pub fn mappings_for(&self, destination: &Endpoint) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().filter(|mapping| mapping.covers(destination))
    }

    pub fn mapping_for(&self, destination: &Endpoint, path: &str) -> Option<&Mapping> {
        let ranked = self.mappings_for(destination).filter_map(|it| Some((it.rank(path)?, it)));
        ranked.max_by(|one, other| one.0.cmp(&other.0)).map(|(_, mapping)| mapping)
    }

    pub fn upstream_for(&self, host: &str) -> Option<&Proxy> {
        let mut excludes = self.excludes.iter().filter_map(|pattern| Bypass::parse(pattern));
        self.upstream.as_ref().filter(|_| !excludes.any(|entry| entry.matches(host, None)))
    }
}

pub struct Routes {
    file: PathBuf,
    current: Mutex<Arc<Routing>>,
}

impl Routes {
    pub fn load(folder: &Path) -> Self {
        let file = folder.join("routing.json");
        let saved = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { file, current: Mutex::new(saved.unwrap_or_default()) }
    }

    pub fn current(&self) -> Arc<Routing> {
        lock(&self.current).clone()
    }

    /// Nothing changes unless `edit` succeeds and its result is saved.
    pub fn change(&self, edit: impl FnOnce(&mut Routing) -> Result<()>) -> Result<()> {
        let mut current = lock(&self.current);
        let mut routing = Routing::clone(&current);
        edit(&mut routing)?;
        if routing.mappings.len().max(routing.excludes.len()) > MAX_ENTRIES {
            return Err(Error::refused(format_args!("there are {MAX_ENTRIES} already")));
        }
        crate::disk::replace(&self.file, &wire::to_json(&routing))?;
        *current = routing.into();
        Ok(())
    }
}
