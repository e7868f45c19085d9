//! The few capabilities that a guest keeps. They count only in the sandbox's user namespace, and
//! are off except inside [`with`].

use std::io;

use rustix::thread::{self, CapabilitySet, CapabilitySets};

#[derive(Debug, Clone, Copy)]
pub enum Power {
    /// Read the state of the workload's processes, undumpable ones too.
    InspectProcesses,
    /// Ignore the permission bits of files that the workload owns.
    OverrideFileModes,
    /// Bind a port below 1024.
    BindLowPorts,
}

impl Power {
    fn capabilities(self) -> CapabilitySet {
        match self {
            Self::InspectProcesses => CapabilitySet::SYS_PTRACE,
            Self::OverrideFileModes => CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER,
            Self::BindLowPorts => CapabilitySet::NET_BIND_SERVICE,
        }
    }
}

/// Runs `work` with `power` on this thread, as far as the process holds it. Threads that `work`
/// starts keep the power.
pub fn with<T>(power: Power, work: impl FnOnce() -> T) -> io::Result<T> {
    struct Restore(CapabilitySets);
    impl Drop for Restore {
        fn drop(&mut self) {
            thread::set_capabilities(None, self.0).expect("lowering capabilities cannot fail");
        }
    }

    let before = thread::capabilities(None)?;
    let effective = before.effective | (power.capabilities() & before.permitted);
    thread::set_capabilities(None, CapabilitySets { effective, ..before })?;
    let _restore = Restore(before);
    Ok(work())
}

/// Gives up all but the [`Power`]s for good, and makes sure that no program gains any.
pub fn confine() -> io::Result<()> {
    for number in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
            1 << number,
        )) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result?,
        }
    }
    let permitted = Power::InspectProcesses.capabilities()
        | Power::OverrideFileModes.capabilities()
        | Power::BindLowPorts.capabilities();
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted, inheritable: none },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}
