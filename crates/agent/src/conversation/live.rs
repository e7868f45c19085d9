//! A conversation in the one process that holds its lock: its state, and the writing of its entries.

use std::{
    fs::File,
    sync::{Arc, Mutex, MutexGuard},
};

use belljar_protocol::{
    Result,
    conversation::{Delta, Entry, Status},
    event::Detail,
    lock,
    sandbox::SandboxSpec,
};
use belljar_sandbox::{Manager, Recorder};
use belljar_store::ConversationRecord;
use jiff::Timestamp;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::{Driver, history::History, stream::Signal};

pub struct Live {
    pub id: String,
    /// Acts as `agent:ID`.
    pub manager: Manager,
    actor: String,
    recorder: Recorder,
    signals: broadcast::Sender<Signal>,
    state: Mutex<State>,
    /// Whether a task is taking turns.
    pub working: watch::Sender<bool>,
    /// Held by whoever starts turns, or needs none to start.
    pub gate: Arc<tokio::sync::Mutex<()>>,
    pub driver: Mutex<Option<Box<dyn Driver>>>,
    _lock: File,
}

pub struct State {
    pub record: ConversationRecord,
    pub history: History,
    /// Of its latest entry.
    seq: u64,
    /// Whether a message has come since the turn began.
    pub has_news: bool,
    pub cancelled: CancellationToken,
    pub pausing: CancellationToken,
    /// It was deleted, or this process has let go of it.
    pub released: bool,
}

impl Live {
    pub fn new(
        manager: &Manager,
        record: ConversationRecord,
        history: History,
        signals: broadcast::Sender<Signal>,
        lock: File,
    ) -> Result<Arc<Self>> {
        let (id, info) = (record.info.id.clone(), &record.info);
        let actor = format!("agent:{id}");
        let stored = manager.store().sandbox(&info.sandbox)?.map(|sandbox| sandbox.spec);
        let spec = stored.or_else(|| record.run.clone()).unwrap_or_default();
        let spec = SandboxSpec { workspace: info.workspace.clone(), ..spec };
        let recorder = manager.recorder_for(&info.sandbox, &spec);
        let (cancelled, pausing) = Default::default();
        let seq = manager.store().last_seq()?;
        Ok(Arc::new(Self {
            id,
            manager: manager.acting_as(&actor),
            actor,
            recorder,
            signals,
            state: Mutex::new(State {
                record,
                history,
                seq,
                has_news: false,
                cancelled,
                pausing,
                released: false,
            }),
            working: watch::Sender::new(false),
            gate: Arc::default(),
            driver: Mutex::default(),
            _lock: lock,
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn swap_driver(&self, driver: Option<Box<dyn Driver>>) -> Option<Box<dyn Driver>> {
        std::mem::replace(&mut lock(&self.driver), driver)
    }

    pub fn emit(&self, entry: Entry) -> Result<()> {
        let mut state = self.state();
        match &entry {
            Entry::Outcome { call, .. } if !state.history.open_calls.contains(call) => {
                return Ok(());
            }
            Entry::Usage(usage) => {
                state.record.info.usage += *usage;
                self.save(&mut state)?;
            }
            _ => {}
        }
        self.write(&mut state, None, entry).map(drop)
    }

    /// Without an `actor`, the entry is the agent's.
    pub fn write(&self, state: &mut State, actor: Option<&str>, entry: Entry) -> Result<u64> {
        let detail = Detail::Conversation { conversation: self.id.clone(), entry };
        state.seq = self.recorder.record(actor.unwrap_or(&self.actor), None, &detail)?;
        if let Detail::Conversation { entry, .. } = detail {
            state.history.add(entry);
        }
        self.signals.send(Signal::Logged).ok();
        Ok(state.seq)
    }

    pub fn delta(&self, delta: Delta) {
        self.signals.send(Signal::Delta { after: self.state().seq, delta }).ok();
    }

    pub fn take_messages(&self) -> Result<Vec<String>> {
        let mut state = self.state();
        let messages = state.history.unheard.clone();
        if !messages.is_empty() {
            self.write(&mut state, None, Entry::Heard)?;
        }
        Ok(messages)
    }

    /// Gives each call that lacks an outcome this one.
    pub fn close_calls(&self, text: &str) -> Result<()> {
        let open = self.state().history.open_calls.clone();
        open.into_iter().try_for_each(|call| {
            self.emit(Entry::Outcome { call, text: text.into(), failed: true, duration_ms: 0 })
        })
    }

    pub fn set_status(&self, state: &mut State, status: Status) -> Result<()> {
        state.record.info.status = status;
        self.save(state)
    }

    pub fn save(&self, state: &mut State) -> Result<()> {
        state.record.info.updated_at = Timestamp::now();
        self.manager.store().put_conversation(&state.record)
    }

    /// Starts its sandbox, unless that is running.
    pub async fn wake_sandbox(&self) -> Result<()> {
        let record = self.state().record.clone();
        let id = &record.info.sandbox;
        match record.run {
            _ if self.manager.runs(id) => Ok(()),
            Some(spec) => self.manager.run_again(id, spec).await.map(drop),
            None => self.manager.resume(id).await.map(drop),
        }
    }

    /// Cancels the turn, if there is one, and waits for its end.
    pub async fn interrupt(&self) {
        self.state().cancelled.cancel();
        self.working.subscribe().wait_for(|working| !working).await.ok();
    }
}
