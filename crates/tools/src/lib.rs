//! The tools that models are given. This crate never knows by which protocol they are called.
//!
//! A tool only calls operations, so it meets the same guard as any other caller. Each family of
//! tools is one file with an `add_tools` function, which [`CATALOG`] names.

mod catalog;
mod code;
mod desktop;
mod files;
mod outcome;
mod schema;
mod shell;

use std::sync::{Arc, LazyLock};

use belljar_protocol::{Error, Operation, Reply, Result, wire::Body};
use belljar_sandbox::Manager;
use http::Response;
use serde_json::{Map, Value};

use self::catalog::Catalog;
pub use self::outcome::{Content, Outcome};

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut tools = Catalog::default();
    shell::add_tools(&mut tools);
    files::add_tools(&mut tools);
    desktop::add_tools(&mut tools);
    code::add_tools(&mut tools);
    tools
});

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

/// The tools of one sandbox. Calls are recorded as those of the manager's actor.
#[derive(Clone)]
pub struct Toolbox {
    sandbox: Sandbox,
}

impl Toolbox {
    pub fn new(manager: Manager, sandbox: impl Into<String>) -> Self {
        Self { sandbox: Sandbox { manager, id: sandbox.into().into() } }
    }

    pub async fn list(&self) -> Result<Vec<Tool>> {
        self.sandbox.manager.inspect(&self.sandbox.id)?;
        Ok(CATALOG.entries().map(catalog::Entry::describe).collect())
    }

    /// Whatever goes wrong is an outcome too, in words for the model.
    pub async fn call(&self, name: &str, arguments: Value) -> Outcome {
        self.try_call(name, arguments).await.unwrap_or_else(Outcome::from)
    }

    /// As [`call`](Self::call), but it is an error if there is no such tool.
    pub async fn try_call(&self, name: &str, arguments: Value) -> Result<Outcome> {
        let unknown = || Error::not_found(format_args!("there is no tool {name:?}"));
        let entry = CATALOG.find(name).ok_or_else(unknown)?;
        Ok(entry.run(self.sandbox.clone(), arguments).await.unwrap_or_else(Outcome::from))
    }
}

/// What a tool acts on.
#[derive(Clone)]
struct Sandbox {
    manager: Manager,
    id: Arc<str>,
}

impl Sandbox {
    async fn call<O: Operation>(&self, operation: O) -> Result<Reply<O::Output>> {
        self.manager.call(&self.id, operation).await
    }

    /// For an answer that is not a plain [`Reply`], such as a download.
    async fn open<O: Operation>(&self, operation: O) -> Result<Response<Body>> {
        self.manager.open(&self.id, operation, None).await
    }
}
