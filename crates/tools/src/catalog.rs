//! The built-in tools, and how one is added.

use std::sync::{Arc, OnceLock};

use belljar_protocol::{Code, Effect, Error, Info, Operation, Result};
use belljar_sandbox::Disabled;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{OWN_SERVERS, Object, Outcome, Sandbox, Tool, schema};

type Handler = dyn Fn(Sandbox, Value) -> BoxFuture<'static, Result<Outcome>> + Send + Sync;

#[derive(Default)]
pub struct Catalog(Vec<Entry>);

pub struct Entry {
    pub name: &'static str,
    pub operations: Vec<Info>,
    /// Accepted in calls, but not listed.
    older_name: Option<&'static str>,
    description: &'static str,
    make_schema: fn() -> Object,
    schema: OnceLock<Arc<Object>>,
    handler: Box<Handler>,
}

// The arguments of a tool that takes none.
#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

impl Catalog {
    /// Adds a tool whose arguments are an `A`. The comments on its fields are shown to the model.
    ///
    /// `operations` are those that the tool stands for: switching the tool off switches them off,
    /// and it is not offered once they all are. Leave out any that it merely calls on the way.
    pub fn add<A, F>(
        &mut self,
        name: &'static str,
        description: &'static str,
        operations: &[Info],
        handler: fn(Sandbox, A) -> F,
    ) where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        assert!(self.find(name).is_none(), "two tools are named {name}");
        self.0.push(Entry {
            name,
            operations: operations.to_vec(),
            older_name: None,
            description,
            make_schema: schema::of::<A>,
            schema: OnceLock::new(),
            handler: Box::new(move |sandbox, arguments| {
                Box::pin(async move { handler(sandbox, parse(arguments)?).await })
            }),
        });
    }

    /// Adds an operation as it is: its parameters are the arguments, and its `data` the outcome.
    pub fn add_operation<O: Operation>(&mut self, name: &'static str, description: &'static str) {
        self.add(name, description, &[O::INFO], |sandbox, operation: O| async move {
            Ok(sandbox.call_as::<Value>(operation).await?.into())
        });
    }

    pub fn alias(&mut self, older_name: &'static str, name: &str) {
        let entry = self.0.iter_mut().find(|entry| entry.name == name);
        entry.expect("a tool is added before its alias").older_name = Some(older_name);
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.name == name || entry.older_name == Some(name))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter()
    }
}

impl Entry {
    pub fn server(&self) -> &'static str {
        OWN_SERVERS.into_iter().find(|name| self.name.starts_with(name)).unwrap_or(OWN_SERVERS[0])
    }

    pub fn is_on(&self, disabled: &Disabled) -> bool {
        !disabled.has(self.name) && self.operations.iter().any(|info| !disabled.has(info.name))
    }

    pub fn describe(&self) -> Tool {
        Tool {
            name: self.name.into(),
            description: self.description.into(),
            schema: self.schema.get_or_init(|| (self.make_schema)().into()).clone(),
            read_only: self.operations.iter().all(|info| info.effect == Effect::Reads),
        }
    }

    pub async fn run(&self, sandbox: Sandbox, arguments: Value) -> Result<Outcome> {
        (self.handler)(sandbox, arguments).await
    }
}

/// Reads arguments, or an operation's parameters. A null counts as not given.
pub fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    let mut fields = object(arguments)?;
    fields.retain(|_, value| !value.is_null());
    Ok(serde_path_to_error::deserialize(Value::Object(fields))?)
}

pub fn object(arguments: Value) -> Result<Object> {
    match arguments {
        Value::Object(fields) => Ok(fields),
        Value::Null => Ok(Object::new()),
        _ => Err(Error::new(Code::Invalid, "the arguments must be a JSON object")),
    }
}
