//! This process's own heap.

/// Gives freed pages back to the kernel. By itself, glibc does so only at a heap's end.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and touches only free memory, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
