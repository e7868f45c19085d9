use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic fails the one call that it happened in, and not all that follow.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
