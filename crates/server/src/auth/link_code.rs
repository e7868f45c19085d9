//! The code in a link that the server prints at its start. It works once, within an hour.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use belljar_protocol::random_id;

pub struct LinkCode {
    pub text: String,
    expires: Instant,
    used: AtomicBool,
}

impl LinkCode {
    pub fn new() -> Self {
        let expires = Instant::now() + Duration::from_hours(1);
        Self { text: random_id(16), expires, used: AtomicBool::new(false) }
    }

    pub fn redeem(&self, code: &str) -> bool {
        // Hashes compare in constant time.
        blake3::hash(code.as_bytes()) == blake3::hash(self.text.as_bytes())
            && Instant::now() < self.expires
            && !self.used.swap(true, Ordering::Relaxed)
    }
}
