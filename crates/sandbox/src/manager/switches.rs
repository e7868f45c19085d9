//! What a handle's caller may not use, in one sandbox or in all.

use belljar_protocol::{AnyOperation, Result, Subject, sandbox::SandboxSpec};

use super::Manager;
use crate::Disabled;

impl Manager {
    /// The same sandboxes, with these capabilities, operations and tools switched off too.
    pub fn without(mut self, names: &[String]) -> Result<Self> {
        if !names.is_empty() {
            self.2 = self.2.and(&Disabled::new("disable", names, self.0.tools)?);
        }
        Ok(self)
    }

    /// What the settings, the sandbox and this handle switch off.
    pub fn disabled(&self, id: &str) -> Result<Disabled> {
        let own = match self.owned(id) {
            Some(owned) => owned.disabled.clone(),
            None => self.disabled_by(&self.record(id)?.spec)?,
        };
        Ok(self.2.and(&own))
    }

    /// For a route that is no operation. Operations are checked as they are called.
    pub fn permit(&self, id: &str, name: &str) -> Result<()> {
        self.disabled(id)?.check(name)
    }

    pub(super) fn permit_operation(&self, id: &str, operation: &AnyOperation) -> Result<()> {
        let disabled = self.disabled(id)?;
        disabled.check(operation.info.name)?;
        match operation.parameters.subject() {
            Subject::Tool(call) => disabled.check(&call.label()),
            _ => Ok(()),
        }
    }

    pub(crate) fn disabled_by(&self, spec: &SandboxSpec) -> Result<Disabled> {
        Disabled::new("disable", &spec.disable, self.0.tools)
    }
}
