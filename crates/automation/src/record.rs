//! What is stored of a run, so that the next server can go on with it.

use belljar_protocol::{conversation::Usage, random_id};
use belljar_sandbox::redacted;
use belljar_store::{RunRecord, Stage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Definition, Run, RunStatus, Source, event::Event, run::Checkout};

const MAX_TITLE: usize = 200;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub run: Run,
    pub phase: Phase,
    pub checkout: Option<Checkout>,
    pub cancelling: bool,
}

/// Each is stored before the work that it names begins.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Whatever was done can be done again.
    Preparing,
    /// The command may have run, or the conversation may have the message after the `seq` `after`.
    Working { after: u64, follows_up: bool },
    /// Some of the answer may have been posted.
    Answering { follows_up: bool },
}

/// What a run is started with. Later changes to its automation do not reach it.
#[derive(Serialize, Deserialize)]
pub struct Input {
    pub definition: Definition,
    pub event: Event,
}

impl Record {
    pub fn new(automation: &str, source: Source, event: &Event, thread: Option<String>) -> Self {
        let title = event.title.lines().chain(event.text.lines()).find(|it| !it.trim().is_empty());
        let title: String = title.unwrap_or_default().chars().take(MAX_TITLE).collect();
        let run = Run {
            id: random_id(6),
            automation: automation.into(),
            status: RunStatus::Queued,
            source,
            event: event.name.clone(),
            sender: event.sender.clone(),
            title: redacted(&title),
            url: Some(event.url.clone()).filter(|url| url.starts_with("http")),
            thread,
            conversation: None,
            sandbox: None,
            approval: None,
            answer: None,
            exit_code: None,
            error: None,
            posted: Vec::new(),
            usage: Usage::default(),
            created_at: Timestamp::now(),
            started_at: None,
            ended_at: None,
        };
        Self { run, phase: Phase::Preparing, checkout: None, cancelling: false }
    }

    pub fn end(&mut self, status: RunStatus) {
        (self.run.status, self.run.ended_at) = (status, Some(Timestamp::now()));
    }
}

impl RunRecord for Record {
    fn id(&self) -> &str {
        &self.run.id
    }

    fn automation(&self) -> &str {
        &self.run.automation
    }

    fn thread(&self) -> Option<&str> {
        self.run.thread.as_deref()
    }

    fn stage(&self) -> Stage {
        match self.run.status {
            RunStatus::Queued => Stage::Queued,
            RunStatus::Running | RunStatus::Waiting => Stage::Active,
            _ => Stage::Ended,
        }
    }
}
