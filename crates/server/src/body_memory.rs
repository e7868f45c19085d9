//! Bounds the memory that large requests hold together.
//!
//! A request pays for its bytes as they arrive, so one that stalls holds only what it has sent, and
//! it pays until it is answered, as its parameters last that long. Nothing waits for room.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use belljar_protocol::{ByteSize, Error, Result};

/// A body of this size is never counted, and so never refused.
pub const SMALL: usize = 64 << 10;

tokio::task_local! {
    static SHARE: RefCell<Share>;
}

#[derive(Clone)]
pub struct BodyMemory {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// What one request has taken.
struct Share {
    of: BodyMemory,
    taken: usize,
}

impl BodyMemory {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    /// What `handler` [`take`]s comes from here, and returns when it ends.
    pub async fn lend<T>(self, handler: impl Future<Output = T>) -> T {
        SHARE.scope(RefCell::new(Share { of: self, taken: 0 }), handler).await
    }
}

/// Adds `bytes` to the present request's share. After a refusal it has none.
pub fn take(bytes: usize) -> Result<()> {
    SHARE.try_with(|share| share.borrow_mut().grow(bytes)).unwrap_or(Ok(()))
}

impl Share {
    fn grow(&mut self, bytes: usize) -> Result<()> {
        let (limit, mut fits) = (self.of.limit, true);
        // In one step, so that of two that meet the limit together, one goes on.
        let grow_or_leave = |used: usize| {
            fits = used + bytes <= limit;
            Some(if fits { used + bytes } else { used - self.taken })
        };
        _ = self.of.used.fetch_update(Relaxed, Relaxed, grow_or_leave);
        self.taken = if fits { self.taken + bytes } else { 0 };
        fits.then_some(()).ok_or_else(|| {
            Error::unavailable(format_args!(
                "large requests in progress have reached their limit of {} together; nothing \
                 ran, so try again",
                ByteSize(limit as u64).rounded()
            ))
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.used.fetch_sub(self.taken, Relaxed);
    }
}
