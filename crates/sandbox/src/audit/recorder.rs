//! Turns what happens in a sandbox into events.

use std::sync::{Arc, PoisonError};

use belljar_protocol::{Error, Result, event::Detail};
use belljar_store::{Header, NewEvent, SandboxRecord};
use jiff::Timestamp;
use serde::Serialize;

use super::{Log, redact};
use crate::Manager;

/// Replacing a shorter secret would garble ordinary words, and so give it away.
const MIN_SECRET: usize = 8;

/// Writes the events of one sandbox.
#[derive(Clone)]
pub struct Recorder {
    log: Arc<Log>,
    sandbox: Arc<str>,
    workspace: Option<Arc<str>>,
}

impl Recorder {
    /// Returns the event's `seq` once it would outlast this process. It reaches the disk within
    /// 100 ms. After an error, the action must not run.
    pub fn record(&self, actor: &str, action: Option<u64>, detail: &Detail) -> Result<u64> {
        self.log.write(self.event(actor, action, detail)).map_err(|error| {
            Error::unavailable(format_args!(
                "nothing ran, because the audit log cannot be written: {error}"
            ))
        })
    }

    /// For what has happened already. Events keep their order, whichever way they are recorded.
    pub fn record_later(&self, actor: &str, action: Option<u64>, detail: Detail) {
        self.log.queue(self.event(actor, action, &detail));
    }

    /// The first `limit` events of any sandbox that `selection` names. Blocks.
    pub(crate) fn read(
        &self,
        selection: belljar_store::Selection,
        limit: usize,
    ) -> Result<Vec<belljar_protocol::event::Event>> {
        Ok(self.log.page(&super::EventQuery { selection, text: None, limit })?.events)
    }

    /// `value` as JSON, without the secrets that were registered.
    pub(crate) fn storable(&self, value: &impl Serialize) -> String {
        let json = serde_json::to_string(value).expect("protocol types have string keys");
        let secrets = self.log.secrets.read().unwrap_or_else(PoisonError::into_inner);
        if !secrets.iter().any(|secret| json.contains(&secret.in_json)) {
            return json;
        }
        let mut value = serde_json::to_value(value).expect("it serialized above");
        redact::each_text(&mut value, &mut |text| {
            secrets.iter().for_each(|secret| *text = text.replace(&secret.text, redact::MASK));
        });
        value.to_string()
    }

    fn event(&self, actor: &str, action: Option<u64>, detail: &Detail) -> NewEvent {
        let header = Header {
            time: Timestamp::now().as_millisecond(),
            sandbox: self.sandbox.to_string(),
            workspace: self.workspace.as_deref().map(str::to_owned),
            actor: actor.to_owned(),
            action,
            kind: detail.kind().to_owned(),
            verdict: detail.verdict().map(|verdict| verdict.as_str().to_owned()),
        };
        NewEvent { header, payload: self.storable(detail) }
    }
}

pub struct Secret {
    text: String,
    in_json: String,
}

impl Manager {
    pub fn recorder(&self, record: &SandboxRecord) -> Recorder {
        Recorder {
            log: self.0.log.clone(),
            sandbox: record.id.as_str().into(),
            workspace: record.spec.workspace.as_ref().map(|path| path.to_string_lossy().into()),
        }
    }

    /// From now on, this process stores `secret` in no event.
    pub fn register_secret(&self, secret: &str) {
        if secret.len() >= MIN_SECRET {
            let quoted = serde_json::Value::from(secret).to_string();
            let secret =
                Secret { text: secret.into(), in_json: quoted[1..quoted.len() - 1].into() };
            self.0.log.secrets.write().unwrap_or_else(PoisonError::into_inner).push(secret);
        }
    }
}
