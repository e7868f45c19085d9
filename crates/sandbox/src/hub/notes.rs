//! What a transport knows besides MCP's messages, and which explains a failure or a delay.

use std::{
    collections::VecDeque,
    fmt::Display,
    sync::{Mutex, OnceLock},
};

use belljar_protocol::approval::Approval;
use tokio::sync::watch;

use super::lock;

const KEPT_TROUBLE: usize = 2000;
const KEPT_WAITS: usize = 16;

pub struct Notes {
    trouble: Mutex<String>,
    /// The words about the server's latest requests for approval. Each has its request's id.
    waits: watch::Sender<VecDeque<String>>,
    pending: watch::Receiver<Vec<Approval>>,
    /// A URL, which may hold a key, and what to say in its place.
    secret: OnceLock<(String, String)>,
}

impl Notes {
    /// `pending` has all the sandbox's requests that nobody has answered.
    pub fn new(pending: watch::Receiver<Vec<Approval>>) -> Self {
        let (trouble, waits, secret) = Default::default();
        Self { trouble, waits, pending, secret }
    }

    /// Keeps the end of all that it is given.
    pub fn add_trouble(&self, text: &str) {
        let mut trouble = lock(&self.trouble);
        *trouble += text;
        let excess = trouble.ceil_char_boundary(trouble.len().saturating_sub(KEPT_TROUBLE));
        trouble.drain(..excess);
    }

    pub fn clear_trouble(&self) {
        lock(&self.trouble).clear();
    }

    pub fn hide(&self, url: &reqwest::Url) {
        self.secret.get_or_init(|| {
            let mut sent = url.clone();
            _ = (sent.set_username(""), sent.set_password(None));
            (sent.into(), url.origin().ascii_serialization())
        });
    }

    pub fn explain(&self, error: impl Display) -> String {
        let text = format!("{error}\n{}", lock(&self.trouble)).trim_end().to_owned();
        self.secret.get().map_or(text.clone(), |(url, shown)| text.replace(url, shown))
    }

    pub fn wait_for_person(&self, text: String) {
        self.waits.send_modify(|waits| {
            waits.push_front(text);
            waits.truncate(KEPT_WAITS);
        });
    }

    /// The latest request that is still open.
    pub fn waiting(&self) -> Option<String> {
        let pending = self.pending.borrow();
        let is_open = |text: &&String| pending.iter().any(|request| text.contains(&request.id));
        self.waits.borrow().iter().find(is_open).cloned()
    }

    /// Returns [`Self::waiting`] once that is not `known`.
    pub async fn waiting_other_than(&self, known: Option<&str>) -> Option<String> {
        let (mut waits, mut pending) = (self.waits.subscribe(), self.pending.clone());
        loop {
            let now = self.waiting();
            if now.as_deref() != known {
                return now;
            }
            tokio::select! {
                _ = waits.changed() => {}
                Ok(()) = pending.changed() => {}
            }
        }
    }
}
