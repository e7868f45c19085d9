//! The server's part: fires schedules, and starts queued runs as room allows.

use std::{
    collections::HashMap, fs::File, io, io::Write, path::PathBuf, sync::Arc, time::Duration,
};

use belljar_agent::Conversations;
use belljar_protocol::{Error, Result, conversation::Status};
use belljar_store::Stage;
use jiff::{SignedDuration, Timestamp};
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat, open};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    task::{self, JoinSet},
    time::{interval, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Automations, Missed, RunStatus, Source,
    catalog::Stored,
    event::Event,
    record::{Input, Record},
    run::{self, Means},
    schedule::Schedule,
    services::Services,
};

/// Timers stand still while the machine sleeps, and do not follow a clock that is set.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// A time that is noticed later than this was missed.
const LATE: SignedDuration = SignedDuration::from_mins(1);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

impl Automations {
    /// A named pipe, by which any process tells the server to look at the database.
    fn bell(&self) -> PathBuf {
        self.manager.home().state().join("automations.pipe")
    }

    /// Returns whether a server is listening.
    pub fn wake(&self) -> bool {
        let bell =
            open(self.bell(), OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        // A pipe that is full has been rung already.
        bell.map(|bell| File::from(bell).write(b"!").ok()).is_ok()
    }
}

pub struct Queue {
    automations: Automations,
    means: Arc<Means>,
    bell: pipe::Receiver,
    tasks: JoinSet<()>,
    /// Each task's run, and what cancels it.
    active: HashMap<task::Id, (String, CancellationToken)>,
    opened_at: Timestamp,
}

impl Queue {
    /// The caller is the state folder's one server.
    pub fn open(automations: Automations, conversations: Conversations, url: &str) -> Result<Self> {
        let path = automations.bell();
        let made = mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0);
        let made = made.or_else(|error| if path.exists() { Ok(()) } else { Err(error) });
        let bell = made
            .map_err(io::Error::from)
            .and_then(|()| pipe::OpenOptions::new().read_write(true).open_receiver(&path))
            .map_err(|error| Error::unavailable(format_args!("{}: {error}", path.display())))?;
        let manager = automations.manager.clone();
        let url = manager.settings().automations.public_url.as_deref().unwrap_or(url);
        let url = url.trim_end_matches('/').to_owned();
        let services = Services::new(&manager)?;
        let means = Arc::new(Means { manager, conversations, services, url });
        let (tasks, active, opened_at) = (JoinSet::new(), HashMap::new(), Timestamp::now());
        Ok(Self { automations, means, bell, tasks, active, opened_at })
    }

    /// Runs that are active when `closing` is cancelled stay so, for the next server.
    pub async fn serve(mut self, closing: CancellationToken) {
        let mut sweeps = interval(Duration::from_hours(1));
        let mut rung = [0; 4096];
        loop {
            let pause = self.advance().unwrap_or_else(|error| {
                tracing::warn!("automations: {error}");
                AFTER_FAILURE
            });
            tokio::select! {
                biased;
                () = closing.cancelled() => return self.tasks.shutdown().await,
                Some(ended) = self.tasks.join_next_with_id() => self.release(ended),
                _ = self.bell.read(&mut rung) => {}
                _ = sweeps.tick() => drop(self.tasks.spawn(sweep(self.means.clone()))),
                () = sleep(pause) => {}
            }
        }
    }

    /// Returns how long nothing more is due.
    fn advance(&mut self) -> Result<Duration> {
        let pause = self.fire_schedules();
        let means = self.means.clone();
        let store = means.manager.store();
        for record in store.runs_at::<Record>(Stage::Active, None)? {
            if !self.active.values().any(|(id, _)| *id == record.run.id) {
                self.spawn(record.clone(), true);
            }
            let own = self.active.values().filter(|(id, _)| *id == record.run.id);
            own.filter(|_| record.cancelling).for_each(|(_, cancelled)| cancelled.cancel());
        }
        while self.active.len() < means.manager.settings().automations.concurrency.get()
            && let Some(next) = store.next_run::<Record>()?
        {
            let claimed = store.change_run(&next.run.id, |Record { run, .. }| {
                if run.status == RunStatus::Queued {
                    (run.status, run.started_at) = (RunStatus::Running, Some(Timestamp::now()));
                }
            })?;
            if let Some(record) = claimed.filter(|it| it.run.status == RunStatus::Running) {
                self.spawn(record, false);
            }
        }
        pause
    }

    fn spawn(&mut self, record: Record, is_resumed: bool) {
        let (id, cancelled) = (record.run.id.clone(), CancellationToken::new());
        let work = run::carry_out(self.means.clone(), record, is_resumed, cancelled.clone());
        let task = self.tasks.spawn(async move {
            if let Err(error) = work.await {
                // It is still active, and will be taken up again.
                tracing::warn!("automations: {error}");
                sleep(AFTER_FAILURE).await;
            }
        });
        self.active.insert(task.id(), (id, cancelled));
    }

    fn release(&mut self, ended: Result<(task::Id, ()), task::JoinError>) {
        let task = ended.as_ref().map_or_else(task::JoinError::id, |(task, ())| *task);
        if let (Some((id, _)), Err(error)) = (self.active.remove(&task), ended) {
            let fail = |record: &mut Record| {
                record.run.error = Some(error.to_string());
                record.end(RunStatus::Failed);
            };
            self.means.manager.store().change_run(&id, fail).ok();
        }
    }

    fn fire_schedules(&self) -> Result<Duration> {
        let (store, now) = (self.means.manager.store(), Timestamp::now());
        let mut pause = LONGEST_SLEEP;
        for (stored, since) in store.automations::<Stored>(None)? {
            let trigger = &stored.definition.trigger;
            let schedule = Schedule::of(trigger).ok().flatten();
            let Some(schedule) = schedule.filter(|_| stored.definition.enabled) else { continue };
            if let Some(due) = schedule.latest(now).filter(|due| *due > since) {
                let was_missed = due < self.opened_at || now.duration_since(due) > LATE;
                if !was_missed || trigger.missed == Missed::Once {
                    self.fire(&stored, due)?;
                }
                store.advance_schedule(&stored.name, due)?;
            }
            let until = schedule.next(now).map(|next| next.duration_since(now).unsigned_abs());
            pause = pause.min(until.unwrap_or(pause));
        }
        Ok(pause)
    }

    fn fire(&self, Stored { name, definition, .. }: &Stored, due: Timestamp) -> Result<()> {
        let store = self.means.manager.store();
        let event = Event {
            name: "schedule".into(),
            title: due.to_string(),
            payload: serde_json::json!({ "time": due }),
            ..Event::default()
        };
        let mut record = Record::new(name, Source::Cron, &event, None);
        for stage in [Stage::Queued, Stage::Active] {
            if let Some(open) = store.runs_at::<Record>(stage, Some(name))?.first() {
                record.run.error = Some(format!("run {} had not ended", open.run.id));
                record.end(RunStatus::Skipped);
            }
        }
        let input = Input { definition: definition.clone(), event };
        self.automations.enqueue(&record, &input, &[format!("time {due}").into()]).map(drop)
    }
}

/// Forgets old runs, and deletes their conversations with their sandboxes.
async fn sweep(means: Arc<Means>) {
    let keep = means.manager.settings().automations.keep.0;
    let Some(limit) = Timestamp::now().checked_sub(keep).ok().filter(|_| !keep.is_zero()) else {
        return;
    };
    if let Err(error) = means.manager.store().forget_runs(limit) {
        tracing::warn!("automations: {error}");
    }
    for old in means.conversations.list().unwrap_or_default() {
        if old.labels.contains_key(run::LABEL)
            && old.updated_at < limit
            && old.status == Status::Idle
        {
            // A draft whose changes were not applied refuses, and stays.
            means.conversations.delete(&old.id, false).await.ok();
        }
    }
}
