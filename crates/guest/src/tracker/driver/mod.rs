//! Decides when to commit, and for which step. It serves one request at a time, in their order.

mod capture;

use std::{io, rc::Rc, sync::Arc, time::Duration};

use belljar_protocol::{
    tracker::{Author, Busy, Message, Moment, Restore, Restored, Settle, Settled, Step},
    wire::Body,
};
use rustix::process::Pid;
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    Pending, Plan, Tracker,
    census::{self, Census, Ran, Writes},
    kin::{Member, Starts},
    steps::{Kind, Running, Steps},
    watch::Hint,
    workspace::Workspace,
};
use crate::{git_guard::GitGuard, process_tree};

/// While something runs, the workspace is looked at after the first of these, then at the second.
const FIRST_PATROL: Duration = Duration::from_millis(100);
const PATROL: Duration = Duration::from_secs(1);
/// Patrols take at most one part in this many of the time.
const PATROL_SHARE: u32 = 50;
const KEEP_WATCHER: Duration = Duration::from_mins(1);

type Done<T> = oneshot::Sender<io::Result<T>>;

pub enum Request {
    /// Without `Done`, the step begins with no checkpoint.
    Begin(u64, Plan, Option<Done<()>>),
    End(u64, Option<Pending>),
    /// Keys are about to reach a shell or a command.
    Input(Done<()>),
    Settle(Settle, Done<Settled>),
    Restore(Restore, Body, Done<Restored>),
    /// The workload is dead.
    Finish(Done<()>),
}

#[derive(Default)]
struct Occasion {
    ended: Option<Running>,
    /// Dropped once a reply may go out.
    pending: Option<Pending>,
    executing: Option<Pid>,
    restored: bool,
    /// The workload's writes are counted anew from this look on.
    recounts: bool,
}

pub struct Driver {
    tracker: Rc<Tracker>,
    workspace: Workspace,
    census: Census,
    git_guard: Option<Arc<GitGuard>>,
    steps: Steps,
    /// Since the last commit, or look that found nothing.
    ran: Ran,
    /// As of the last patrol, unless a step has begun or ended since.
    writes: Option<Writes>,
    /// A session's shell may be doing what was typed.
    typed: bool,
    /// Until the first commit: when a step of a dead owner's had stopped.
    first: Option<Option<i64>>,
    /// Whose changes could not be committed.
    owed: Option<Author>,
    told_busy: bool,
    has_begun: bool,
    /// What the last look took.
    cost: Duration,
}

impl Driver {
    pub fn new(
        tracker: Rc<Tracker>,
        workspace: Workspace,
        census: Census,
        git_guard: Option<Arc<GitGuard>>,
    ) -> Self {
        Self {
            tracker,
            workspace,
            census,
            git_guard,
            steps: Steps::default(),
            ran: Ran::default(),
            writes: None,
            typed: false,
            first: Some(None),
            owed: None,
            told_busy: false,
            has_begun: false,
            cost: Duration::ZERO,
        }
    }

    pub async fn run(mut self, mut requests: UnboundedReceiver<Request>) {
        let (mut pause, mut last) = (FIRST_PATROL, Instant::now());
        let timer = sleep_until(last);
        tokio::pin!(timer);
        loop {
            let patrols = self.steps.last().is_some() || self.census.workers().next().is_some();
            let wait = if patrols { pause.max(self.cost * PATROL_SHARE) } else { KEEP_WATCHER };
            self.tell_busy(wait, pause == PATROL).await;
            timer.as_mut().reset(last + wait);
            tokio::select! {
                biased;
                Some(request) = requests.recv() => {
                    let is_last = matches!(request, Request::Finish(_));
                    self.serve(request).await;
                    if is_last {
                        return;
                    }
                    pause = FIRST_PATROL;
                }
                () = &mut timer, if patrols || self.workspace.is_watched() => match patrols {
                    true => {
                        self.patrol().await;
                        pause = PATROL;
                    }
                    false => self.workspace.give_back().await,
                },
                else => return,
            }
            last = Instant::now();
        }
    }

    async fn serve(&mut self, request: Request) {
        match request {
            Request::Begin(number, plan, done) => {
                let executing = if let Kind::Command(pid) = plan.kind { Some(pid) } else { None };
                let ended = executing.and_then(|_| self.steps.end_brief());
                let saved = match done {
                    Some(_) => {
                        self.capture(Occasion { ended, executing, ..Occasion::default() }).await
                    }
                    None => Ok(()),
                };
                if saved.is_ok() {
                    self.begin(number, plan);
                    self.tell_busy(FIRST_PATROL.max(self.cost * PATROL_SHARE), false).await;
                }
                _ = done.map(|done| done.send(saved));
            }
            Request::End(number, _) if !self.steps.has(number) => {}
            Request::End(number, pending) => {
                // A brief command's changes are not its program's.
                if let Some(ended) = self.steps.end_brief() {
                    self.capture(Occasion { ended: Some(ended), ..Occasion::default() }).await.ok();
                }
                let Some(ended) = self.steps.end(number) else { return };
                self.typed &= ended.kind != Kind::Script;
                self.capture(Occasion { ended: Some(ended), pending, ..Occasion::default() })
                    .await
                    .ok();
                self.writes = None;
                self.workspace.remember(false).await;
            }
            Request::Input(done) => {
                _ = done.send(self.capture(Occasion::default()).await);
                self.typed = true;
            }
            Request::Settle(settle, done) => _ = done.send(self.settle(&settle).await),
            Request::Restore(restore, edits, done) => {
                _ = done.send(self.restore(&restore, edits).await)
            }
            Request::Finish(done) => {
                let ended = self.steps.last().cloned();
                let saved = match self.workspace.is_greeted() {
                    true => self.capture(Occasion { ended, ..Occasion::default() }).await,
                    false => Ok(()),
                };
                self.steps = Steps::default();
                self.workspace.remember(true).await;
                if saved.is_ok() {
                    self.tell_busy(Duration::ZERO, false).await;
                }
                // What was unsaved before anything ran here is no news.
                let saved = if self.has_begun || self.ran.other { saved } else { Ok(()) };
                _ = done.send(saved.and(self.workspace.hang_up().await));
            }
        }
    }

    fn begin(&mut self, number: u64, Plan { kind, action, title }: Plan) {
        let mut began = self.census.moment();
        if let Kind::Command(pid) = kind {
            began.pid = pid.as_raw_pid() - 1;
        }
        let is_elder = |(pid, member): &(Pid, Member)| match kind {
            Kind::Command(own) => *pid != own && member.starts == Starts::Nothing,
            _ => true,
        };
        let elders = self.census.workers().filter(is_elder).map(|(pid, _)| pid).collect();
        self.steps.begin(Running { step: Step { number, action, title, began }, kind, elders });
        (self.writes, self.has_begun) = (None, true);
    }

    async fn patrol(&mut self) {
        let (began, round) = (Instant::now(), self.workspace.round);
        self.capture(Occasion { recounts: true, ..Occasion::default() }).await.ok();
        if self.workspace.round == round {
            self.steps.note_pause();
        }
        self.cost = began.elapsed();
        self.workspace.remember(false).await;
    }

    async fn tell_busy(&mut self, wait: Duration, again: bool) {
        // A step whose changes could not be committed is left to the next guest, like a killed one.
        let owed = if let Some(Author::Step(step)) = &self.owed { Some(step) } else { None };
        let step = self.steps.last().map(|running| &running.step).or(owed);
        let step = step.filter(|_| self.tracker.shared);
        if step.is_some() != self.told_busy || again && step.is_some() {
            let until = census::now()
                .saturating_add((wait + PATROL).as_nanos().try_into().unwrap_or(i64::MAX));
            let busy = step.map(|step| Busy { step: step.clone(), until });
            self.told_busy = busy.is_some();
            self.workspace.tell(&Message::Busy(busy)).await.ok();
        }
    }

    async fn settle(&mut self, settle: &Settle) -> io::Result<Settled> {
        let ended = match settle.end_processes_since {
            Some(since) => self.end_processes(since, settle.spare_programs).await,
            None => Vec::new(),
        };
        // A caller who asks often keeps the patrol from coming.
        self.capture(Occasion { recounts: true, ..Occasion::default() }).await?;
        let caches = self.workspace.caches();
        Ok(Settled { round: self.workspace.round, now: self.census.moment(), ended, caches })
    }

    async fn end_processes(&mut self, since: Moment, spare_programs: bool) -> Vec<String> {
        let shells_are_idle = !self.steps.any(Kind::Script) && !self.typed;
        let is_spared = |pid| {
            let member = self.tracker.kin.borrow().get(pid);
            member.root
                && (member.shell && shells_are_idle && !member.program
                    || member.program && spare_programs)
        };
        process_tree::end_since(since, is_spared).await
    }

    async fn restore(&mut self, restore: &Restore, edits: Body) -> io::Result<Restored> {
        if restore.round != self.workspace.round {
            return Ok(Restored::Stale);
        }
        let work = self.workspace.restore(edits);
        let outcome = match &self.git_guard {
            Some(guard) => guard.during(restore.vetted, work).await,
            None => work.await,
        };
        self.steps.break_off();
        self.capture(Occasion { restored: true, ..Occasion::default() }).await?;
        let (problems, surprises) = outcome?;
        for path in surprises {
            self.workspace.dirty.add(path, Hint { deep: true, written: true });
        }
        Ok(Restored::Done { round: self.workspace.round, problems })
    }
}
