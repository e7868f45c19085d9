//! What a process inherits about signals.

use std::{mem::MaybeUninit, ptr};

use rustix::process::Signal;

/// Whether `signal` is ignored, as `nohup` and a script's `&` arrange.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: without a new action the call only fills `action`, for which zeroes are valid too.
    let action = unsafe {
        libc::sigaction(signal.as_raw(), ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == libc::SIG_IGN
}
