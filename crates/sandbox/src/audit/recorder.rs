//! Turns what happens in a sandbox into events.

use std::{
    collections::BTreeMap,
    env,
    sync::{Arc, PoisonError},
};

use belljar_protocol::{
    Error, Result,
    event::{Detail, Event},
    sandbox::SandboxSpec,
};
use belljar_store::{Header, NewEvent, SandboxRecord, Selection};
use jiff::Timestamp;
use serde::Serialize;

use super::{EventQuery, Log, redact};
use crate::Manager;

/// Replacing a shorter secret would garble ordinary words, and so give it away.
const MIN_SECRET: usize = 8;
/// A variable's name is only a hint, and a password for development is often a word like `postgres`.
const MIN_VARIABLE: usize = 16;

/// Writes the events of one sandbox.
#[derive(Clone)]
pub struct Recorder {
    log: Arc<Log>,
    sandbox: Arc<str>,
    workspace: Option<Arc<str>>,
    secrets: Arc<[Secret]>,
}

impl Recorder {
    /// Keeps out of its events the values of those variables that are named like secrets.
    pub(crate) fn hiding(self, variables: &BTreeMap<String, String>) -> Self {
        let secret = variables.iter().filter(|(name, value)| {
            value.len() >= MIN_VARIABLE && !value.starts_with('/') && redact::is_secret_name(name)
        });
        Self { secrets: secret.map(|(_, value)| Secret::new(value)).collect(), ..self }
    }

    /// Returns the event's `seq` once it would outlast this process. It reaches the disk within
    /// 100 ms. After an error, the action must not run.
    pub fn record(&self, actor: &str, action: Option<u64>, detail: &Detail) -> Result<u64> {
        let write = || {
            let seq = self.log.write(self.event(actor, action, detail))?;
            let spare = |effect: String| self.log.store.pin_effect(&self.sandbox, &effect, seq);
            detail.irreversible().map_or(Ok(()), spare).map(|()| seq)
        };
        write().map_err(|error: Error| {
            Error::unavailable(format_args!(
                "nothing ran, because the audit log cannot be written: {error}"
            ))
        })
    }

    /// For what has happened already. Events keep their order, whichever way they are recorded.
    pub fn record_later(&self, actor: &str, action: Option<u64>, detail: Detail) {
        self.log.queue(self.event(actor, action, &detail));
    }

    /// Visits every event that `selection` names, of any sandbox. Blocks.
    pub(crate) fn each(&self, selection: Selection, mut visit: impl FnMut(Event)) -> Result<()> {
        let mut query = EventQuery { selection, text: None, limit: usize::MAX };
        loop {
            let page = self.log.page(&query)?;
            page.events.into_iter().for_each(&mut visit);
            if page.is_last {
                return Ok(());
            }
            query.selection.after = Some(page.next);
        }
    }

    /// `value` as JSON, without the secrets that were registered.
    pub(crate) fn storable(&self, value: &impl Serialize) -> String {
        let json = serde_json::to_string(value).expect("protocol types have string keys");
        let shared = self.log.secrets.read().unwrap_or_else(PoisonError::into_inner);
        let secrets = || shared.iter().chain(&*self.secrets);
        if !secrets().any(|secret| json.contains(&secret.in_json)) {
            return json;
        }
        let mut value = serde_json::to_value(value).expect("it serialized above");
        redact::each_text(&mut value, &mut |text| {
            secrets().for_each(|secret| *text = text.replace(&secret.text, redact::MASK));
        });
        value.to_string()
    }

    /// Another machine's event, as this log stores it.
    pub(crate) fn copy(&self, event: &belljar_protocol::event::Event) -> NewEvent {
        let mut copy = self.event(&event.actor, event.action, &event.detail);
        copy.header.time = event.time.as_millisecond();
        copy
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

impl Secret {
    fn new(text: &str) -> Self {
        let quoted = serde_json::Value::from(text).to_string();
        Self { text: text.into(), in_json: quoted[1..quoted.len() - 1].into() }
    }
}

impl Manager {
    pub fn recorder(&self, record: &SandboxRecord) -> Recorder {
        self.plain_recorder(&record.id, &record.spec)
    }

    /// For events that may quote the variables of a sandbox, which need not exist at present.
    pub fn recorder_for(&self, sandbox: &str, spec: &SandboxSpec) -> Recorder {
        let settings = &self.settings().sandbox;
        let passed =
            settings.pass_env.iter().filter_map(|name| Some((name.clone(), env::var(name).ok()?)));
        let variables = passed.chain(settings.env.clone()).chain(spec.env.clone()).collect();
        self.plain_recorder(sandbox, spec).hiding(&variables)
    }

    pub(crate) fn plain_recorder(&self, sandbox: &str, spec: &SandboxSpec) -> Recorder {
        Recorder {
            log: self.0.log.clone(),
            sandbox: sandbox.into(),
            workspace: spec
                .workspace
                .as_ref()
                .or(spec.upload.as_ref())
                .map(|path| path.to_string_lossy().into()),
            secrets: Arc::default(),
        }
    }

    /// From now on, this process stores `secret` in no event.
    pub fn register_secret(&self, secret: &str) {
        let mut known = self.0.log.secrets.write().unwrap_or_else(PoisonError::into_inner);
        if secret.len() >= MIN_SECRET && known.iter().all(|known| known.text != secret) {
            known.push(Secret::new(secret));
        }
    }
}
