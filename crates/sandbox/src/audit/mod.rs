//! The audit log, as one process writes and reads it.

mod writer;

use std::sync::Arc;

use belljar_protocol::{Error, Result, event::Detail};
use belljar_store::{Header, NewEvent, SandboxRecord};
use jiff::Timestamp;

pub(crate) use self::writer::Writer;
use crate::Manager;

/// Writes the events of one sandbox.
#[derive(Clone)]
pub struct Recorder {
    writer: Arc<Writer>,
    sandbox: Arc<str>,
    workspace: Option<Arc<str>>,
}

impl Recorder {
    /// Returns the event's `seq` once it would outlast this process. It reaches the disk within
    /// 100 ms. After an error, the action must not run.
    pub fn record(&self, actor: &str, action: Option<u64>, detail: &Detail) -> Result<u64> {
        self.writer.write(self.event(actor, action, detail)).map_err(|error| {
            Error::unavailable(format_args!(
                "nothing ran, because the audit log cannot be written: {error}"
            ))
        })
    }

    /// For what has happened already. Events keep their order, whichever way they are recorded.
    pub fn record_later(&self, actor: &str, action: Option<u64>, detail: Detail) {
        self.writer.queue(self.event(actor, action, &detail));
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
        NewEvent { header, payload: serde_json::to_string(detail).expect("events serialize") }
    }
}

impl Manager {
    pub fn recorder(&self, record: &SandboxRecord) -> Recorder {
        Recorder {
            writer: self.0.log.clone(),
            sandbox: record.id.as_str().into(),
            workspace: record.spec.workspace.as_ref().map(|path| path.to_string_lossy().into()),
        }
    }
}
