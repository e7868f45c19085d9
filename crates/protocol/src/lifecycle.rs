//! `/v1/sandbox/hooks`: commands that run before a sandbox stops.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Seconds, operation::operations, subject::no_step};

operations! {
    /// Add a command that runs whenever the sandbox stops, or replace the one of that name.
    "sandbox.add_hook": AddLifecycleHook => LifecycleHook, Changes, Json, Post "/v1/sandbox/hooks";
    /// List the hooks, in the order in which they run.
    "sandbox.hooks": ListLifecycleHooks => Vec<LifecycleHook>, Reads, Json, Get "/v1/sandbox/hooks";
    /// Remove a hook that was added through the API.
    "sandbox.remove_hook": RemoveLifecycleHook => (), Changes, Json,
        Delete "/v1/sandbox/hooks/{name}";
}

no_step!(AddLifecycleHook, ListLifecycleHooks, RemoveLifecycleHook);

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LifecycleEvent {
    #[default]
    Shutdown,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AddLifecycleHook {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: String,
    #[serde(default)]
    pub event: LifecycleEvent,
    /// For bash; up to 4,096 characters.
    pub command: String,
    /// It is killed after this many seconds.
    #[serde(default = "default_timeout")]
    pub timeout: Seconds,
    /// Lower ones run first, and equal ones together.
    #[serde(default = "default_priority")]
    pub priority: i64,
}

fn default_timeout() -> Seconds {
    Seconds(Duration::from_secs(10))
}

fn default_priority() -> i64 {
    100
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LifecycleHook {
    #[serde(flatten)]
    pub hook: AddLifecycleHook,
    pub source: LifecycleSource,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LifecycleSource {
    Api,
    /// The variable `SANDBOX_SHUTDOWN_HOOKS`.
    Env,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListLifecycleHooks {
    #[serde(default)]
    pub event: LifecycleEvent,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RemoveLifecycleHook {
    pub name: String,
}
