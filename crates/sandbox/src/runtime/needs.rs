//! What a sandbox needs of its runtime.

use belljar_protocol::{
    Error, Result,
    runtime::{Capability, RuntimeKind, TABLE},
};

use super::Launch;

pub fn check(name: &str, kind: RuntimeKind, launch: &Launch<'_>) -> Result<()> {
    let (resolved, limits) = (launch.resolved, launch.resolved.limits);
    let needs = [
        (Capability::Image, "image", resolved.image.is_some()),
        (Capability::Drafts, "draft", resolved.draft),
        (Capability::Project, "workspace", resolved.workspace.is_some()),
        (Capability::Mounts, "mounts", !resolved.mounts.is_empty()),
        (Capability::Volumes, "volumes", !resolved.volumes.is_empty()),
        (Capability::HiddenPaths, "policy", !launch.hidden.is_empty()),
        (Capability::MemoryLimit, "limits.memory", limits.memory.is_some()),
        (Capability::CpuLimit, "limits.cpus", limits.cpus.is_some()),
        (Capability::ProcessLimit, "limits.processes", limits.processes.is_some()),
        (Capability::ScratchLimit, "limits.scratch", limits.scratch.is_some()),
        (Capability::DiskLimit, "limits.disk", limits.disk.is_some()),
    ];
    for (capability, field, needed) in needs {
        if needed && !kind.has(capability) {
            let row = TABLE.iter().find(|row| row.capability == capability).expect("each has one");
            let cause = format!("the runtime {name} has no {}; see `belljar doctor`", row.name);
            return Err(Error::invalid(field, cause));
        }
    }
    Ok(())
}
