//! What a sandbox needs of its runtime.

use belljar_protocol::{
    Error, Result,
    runtime::{Capability, TABLE},
};

use super::{Driver, Launch};

/// Refuses a sandbox that asks for what its runtime lacks.
pub fn check(name: &str, driver: &dyn Driver, launch: &Launch<'_>) -> Result<()> {
    let (resolved, limits) = (launch.resolved, launch.resolved.limits);
    let needs = [
        (Capability::Image, "image", resolved.image.is_some()),
        (Capability::Drafts, "draft", resolved.draft),
        (Capability::Project, "workspace", resolved.workspace.is_some()),
        (Capability::Mounts, "mounts", !resolved.mounts.is_empty()),
        (Capability::Volumes, "volumes", !resolved.volumes.is_empty()),
        (Capability::HiddenPaths, "policy", !launch.hidden.is_empty() && !resolved.uploaded),
        (Capability::MemoryLimit, "limits.memory", limits.memory.is_some()),
        (Capability::CpuLimit, "limits.cpus", limits.cpus.is_some()),
        (Capability::ProcessLimit, "limits.processes", limits.processes.is_some()),
        (Capability::ScratchLimit, "limits.scratch", limits.scratch.is_some()),
        (Capability::DiskLimit, "limits.disk", limits.disk.is_some()),
    ];
    let mut needs = needs.into_iter().filter(|(.., needed)| *needed);
    needs.try_for_each(|(capability, field, _)| require(name, driver, capability, field))
}

/// `field` is what asks for it.
pub fn require(name: &str, driver: &dyn Driver, capability: Capability, field: &str) -> Result<()> {
    if driver.has(capability) {
        return Ok(());
    }
    let row = TABLE.iter().find(|row| row.capability == capability).expect("each has one");
    let cause = format!("the runtime {name} has no {}; see `belljar doctor`", row.name);
    Err(Error::invalid(field, cause))
}
