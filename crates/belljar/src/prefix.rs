//! The start of an id stands for it, if no other starts so.

use anyhow::{Result, ensure};
use belljar_protocol::sandbox::{Labels, SandboxInfo};
use belljar_sandbox::Manager;

/// `plural` is what the error calls them, if there are several.
pub fn only<T>(
    mut all: Vec<T>,
    id: fn(&T) -> &String,
    start: &str,
    plural: &str,
) -> Result<Option<T>> {
    all.retain(|it| !start.is_empty() && id(it).starts_with(start));
    ensure!(all.len() < 2, "{} {plural} have an id that starts with {start:?}", all.len());
    Ok(all.pop())
}

pub fn sandbox(manager: &Manager, name: &str) -> Result<SandboxInfo> {
    let missing = match manager.inspect(name) {
        Ok(sandbox) => return Ok(sandbox),
        Err(error) => error,
    };
    Ok(only(manager.list(&Labels::new())?, |it| &it.id, name, "sandboxes")?.ok_or(missing)?)
}
