//! The tools that models are given. This crate never knows by which protocol they are called.
//!
//! A tool only calls operations, so it meets the same guard as any other caller. Each family of
//! tools is one file with an `add_tools` function, which [`CATALOG`] names.

mod browser;
mod catalog;
mod code;
mod desktop;
mod documents;
mod files;
mod hub;
mod outcome;
mod sandbox;
mod schema;
mod shell;
mod steps;

use std::sync::{Arc, LazyLock};

use belljar_protocol::{Result, hub::CallProgress};
use belljar_sandbox::Manager;
use serde_json::{Map, Value};
use tokio::sync::mpsc::Sender;

pub use self::outcome::{Content, Outcome};
use self::{catalog::Catalog, sandbox::Sandbox};

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut tools = Catalog::default();
    shell::add_tools(&mut tools);
    files::add_tools(&mut tools);
    browser::add_tools(&mut tools);
    desktop::add_tools(&mut tools);
    code::add_tools(&mut tools);
    steps::add_tools(&mut tools);
    documents::add_tools(&mut tools);
    tools
});

/// AIO's clients know the built-in tools as those of two servers.
pub const OWN_SERVERS: [&str; 2] = ["sandbox", "browser"];

pub type Object = Map<String, Value>;

/// A tool as a model is told of it.
#[derive(Debug, Clone)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Arc<Object>,
    /// Whether it is known to change nothing.
    pub read_only: bool,
}

/// The operations that the built-in tool `name` stands for.
pub fn operations_of(name: &str) -> Option<Vec<&'static str>> {
    Some(CATALOG.find(name)?.operations.iter().map(|info| info.name).collect())
}

/// The tools of one sandbox. Calls are recorded as those of the manager's actor.
#[derive(Clone)]
pub struct Toolbox {
    sandbox: Sandbox,
    /// Only the tools of these servers.
    only: Option<Arc<[String]>>,
}

impl Toolbox {
    pub fn new(manager: Manager, sandbox: impl Into<String>) -> Self {
        let sandbox = Sandbox { manager, id: sandbox.into().into(), shell: shell::SHARED.into() };
        Self { sandbox, only: None }
    }

    /// Calls that name no shell use this one, in place of the shared one.
    pub fn with_shell(mut self, id: &str) -> Self {
        self.sandbox.shell = id.into();
        self
    }

    /// The same, with the tools of `servers` alone: the hub's, or one of [`OWN_SERVERS`].
    pub fn only(self, servers: Vec<String>) -> Self {
        Self { only: Some(servers.into()), ..self }
    }

    /// The built-in tools and the hub's, less those that are switched off.
    pub async fn list(&self) -> Result<Vec<Tool>> {
        let disabled = self.sandbox.manager.disabled(&self.sandbox.id)?;
        let own = CATALOG.entries().filter(|it| self.has(it.server()) && it.is_on(&disabled));
        let mut tools: Vec<_> = own.map(catalog::Entry::describe).collect();
        tools.extend(self.hub_tools().await);
        Ok(tools)
    }

    /// Whatever goes wrong is an outcome too, in words for the model.
    pub async fn call(&self, name: &str, arguments: Value) -> Outcome {
        self.try_call(name, arguments, None).await.unwrap_or_else(Outcome::from)
    }

    /// As [`call`](Self::call), but it is an error if there is no such tool. `progress` gets what a
    /// third-party server tells meanwhile.
    pub async fn try_call(
        &self,
        name: &str,
        arguments: Value,
        progress: Option<Sender<CallProgress>>,
    ) -> Result<Outcome> {
        let Some(entry) = CATALOG.find(name).filter(|entry| self.has(entry.server())) else {
            return self.call_offered(name, arguments, progress).await;
        };
        let run = async {
            self.sandbox.manager.permit(&self.sandbox.id, entry.name)?;
            entry.run(self.sandbox.clone(), arguments).await
        };
        Ok(run.await.unwrap_or_else(Outcome::from))
    }

    fn has(&self, server: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.iter().any(|name| name == server))
    }
}
