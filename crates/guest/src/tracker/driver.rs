//! Decides when to commit, and in whose name. It serves one request at a time, in their order.

use std::{collections::HashSet, io, rc::Rc, sync::Arc, time::Duration};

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
    downloads,
    index::Stamp,
    kin::{Member, Starts},
    scan::Found,
    steps::{Kind, Owner, Running, Steps},
    watch::Hint,
    workspace::{Findings, Workspace},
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
        let saved = self.capture(Occasion::default()).await;
        if self.workspace.round == round {
            self.steps.note_pause();
        }
        self.cost = began.elapsed();
        self.writes = self.census.writes().filter(|_| saved.is_ok() && self.tracker.shared);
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
        self.capture(Occasion::default()).await?;
        // A caller who asks often keeps the patrol from coming.
        self.writes = self.census.writes().filter(|_| self.tracker.shared);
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

    async fn capture(&mut self, mut occasion: Occasion) -> io::Result<()> {
        let was_greeted = self.workspace.is_greeted();
        match self.try_capture(&mut occasion).await {
            Err(_) if was_greeted && !self.workspace.is_greeted() => {
                self.try_capture(&mut occasion).await
            }
            outcome => outcome,
        }
    }

    async fn try_capture(&mut self, occasion: &mut Occasion) -> io::Result<()> {
        let must_commit = !self.workspace.is_greeted() || self.first.is_some() || occasion.restored;
        if !self.workspace.is_greeted() {
            let interrupted = self.workspace.greet().await?;
            self.first = self.first.map(|_| interrupted);
        }
        let ran = self.census.take(
            &mut self.tracker.kin.borrow_mut(),
            occasion.executing,
            &mut self.workspace.dirty.inodes,
        );
        let linked = self.tracker.linked.take();
        self.workspace.dirty.everything |= linked.everything;
        self.workspace.dirty.inodes.extend(linked.inodes);
        self.ran.other |= ran.other || ran.session && (self.typed || self.steps.last().is_some());
        self.ran.driver |= ran.driver;
        self.ran.browser |= ran.browser;
        let is_called = self.steps.any(Kind::Call) || self.steps.any(Kind::Browse);
        let worked = self.ran.other || self.ran.browser || occasion.ended.is_some() || is_called;
        if !(worked
            || must_commit
            || self.tracker.shared
            || self.owed.is_some()
            || !self.workspace.dirty.is_empty())
        {
            return Ok(());
        }

        let findings = self.find(occasion.ended.is_some(), worked).await;
        let findings = findings.map(|findings| self.without_outputs(findings, occasion));
        let mut findings = match findings {
            Ok(findings) if findings.found.is_empty() && !must_commit => {
                (self.ran, self.owed) = (Ran::default(), None);
                return Ok(());
            }
            Ok(findings) => findings,
            Err(error) => {
                self.owed = occasion
                    .ended
                    .clone()
                    .map(|ended| Author::Step(ended.step))
                    .or(self.owed.take());
                return Err(error);
            }
        };
        let (author, others) = self.attribute(occasion, &mut findings, worked);
        self.owed = Some(author.clone()).filter(|author| matches!(author, Author::Step(_)));
        let mut others = others.into_iter().filter(|(_, found)| !found.is_empty());
        while let Some((other, found)) = others.next() {
            let part = Findings { bytes: found.iter().map(|found| found.bytes).sum(), found };
            let saved = self.workspace.commit(part, other, (false, self.census.mapped()), || ());
            if let Err(error) = saved.await {
                others.for_each(|(_, found)| self.workspace.postpone(&found));
                self.workspace.postpone(&findings.found);
                return Err(error);
            }
        }
        let as_found = occasion.pending.is_some();
        let read = || drop(occasion.pending.take());
        self.workspace.commit(findings, author, (as_found, self.census.mapped()), read).await?;
        (self.ran, self.owed, self.first) = (Ran::default(), None, None);
        Ok(())
    }

    /// What the git guard is about to hold back belongs in no checkpoint, least of all a vetted one.
    /// While a step runs, the guard keeps its own pace.
    async fn find(&mut self, ended: bool, worked: bool) -> io::Result<Findings> {
        let held = self.git_guard.as_ref().map(|guard| guard.interventions());
        let began = Instant::now();
        let findings = self.workspace.find().await?;
        self.cost = if self.workspace.is_watched() { Duration::ZERO } else { began.elapsed() };
        let in_git = |path: &[u8]| memchr::memmem::find(path, b".git").is_some();
        let is_due = match worked {
            true => ended && findings.found.iter().any(|found| in_git(&found.path)),
            false => !findings.found.is_empty() && self.first.is_none(),
        };
        if let Some(guard) =
            self.git_guard.as_ref().filter(|_| is_due && self.steps.last().is_none())
        {
            guard.settle(!worked).await;
            if held != Some(guard.interventions()) {
                self.ran.other = true;
                self.workspace.postpone(&findings.found);
                return self.workspace.find().await;
            }
        }
        Ok(findings)
    }

    /// A shell empties the file behind `>` before it executes the command, whose step that belongs to.
    fn without_outputs(&mut self, mut findings: Findings, occasion: &Occasion) -> Findings {
        // By the time that a command's end is seen, its shell may be starting the next one.
        let follows_command =
            occasion.ended.as_ref().is_some_and(|ended| matches!(ended.kind, Kind::Command(_)));
        let shells = self.census.starters().filter(|_| follows_command);
        let executing: Vec<_> = shells.chain(occasion.executing).collect();
        let emptied = |found: &Found| {
            let is_empty =
                |new: &Stamp| new.kind().is_file() && new.size == 0 && new.linked_on.is_none();
            found.new.filter(is_empty).map(|new| new.inode)
        };
        let inodes: HashSet<_> =
            executing.iter().take(1).flat_map(|_| &findings.found).filter_map(emptied).collect();
        if !inodes.is_empty() {
            let outputs = census::logs(&executing, &inodes);
            let is_output =
                |found: &mut Found| emptied(found).is_some_and(|inode| outputs.contains(&inode));
            self.workspace.postpone(&findings.found.extract_if(.., is_output).collect::<Vec<_>>());
        }
        findings
    }

    /// Also takes out what was written on the host or in the background meanwhile.
    fn attribute(
        &mut self,
        occasion: &Occasion,
        findings: &mut Findings,
        worked: bool,
    ) -> (Author, Vec<(Author, Vec<Found>)>) {
        let found = &mut findings.found;
        let author = match (self.first, &self.owed) {
            (Some(interrupted), _) => {
                let is_recent = |ctime| interrupted.is_some_and(|end| ctime > end);
                let recent =
                    found.iter().filter(|found| found.new.is_some_and(|new| is_recent(new.ctime)));
                Some(Author::Earlier {
                    recent: recent.map(|found| found.path.clone().into()).collect(),
                })
            }
            _ if occasion.restored => Some(Author::Restore),
            (_, Some(owed)) if occasion.ended.is_none() => Some(owed.clone()),
            _ if self.tracker.shared && !worked && !self.ran.other => {
                Some(Author::Outside { vetted: self.steps.last().is_none() })
            }
            _ => None,
        };
        if let Some(author) = author {
            return (author, Vec::new());
        }
        let downloads = if self.ran.browser { downloads::among(found) } else { HashSet::new() };
        let (outside, outsiders) =
            (Author::Outside { vetted: false }, self.take_outsiders(occasion, found, &downloads));
        if found.is_empty() && !outsiders.is_empty() {
            *found = outsiders;
            return (outside, Vec::new());
        }
        let edits = || {
            let elders =
                self.census.workers().filter(|(_, member)| member.starts == Starts::Nothing);
            (self.tracker.next_number(), self.census.moment(), elders.map(|(pid, _)| pid).collect())
        };
        let owner = match &occasion.ended {
            Some(ended) if !ended.kind.has_edits() => Owner::Foreground(ended.clone()),
            Some(ended) => self.steps.owner_with(ended.clone(), edits),
            None => self.steps.owner(self.ran.driver.then_some(edits)),
        };
        let author = match owner {
            Owner::Foreground(running) => {
                // On a host folder, a write between steps may well be the user's.
                let noise =
                    self.steps.take_noise(&running, found, 1 + u8::from(self.tracker.shared));
                let others = vec![(outside, outsiders), (Author::Background, noise)];
                return (Author::Step(running.step), others);
            }
            Owner::Earlier(step) => Author::Step(step),
            Owner::Nobody => Author::Background,
        };
        self.steps.note_noise(found);
        if downloads.is_empty() {
            return (author, vec![(outside, outsiders)]);
        }
        let rest = found.extract_if(.., |found| !downloads.contains(&found.path)).collect();
        let step = self.steps.download(|| (self.tracker.next_number(), self.census.moment()));
        (Author::Step(step), vec![(outside, outsiders), (author, rest)])
    }

    /// Takes out what the workload cannot have written.
    fn take_outsiders(
        &self,
        occasion: &Occasion,
        found: &mut Vec<Found>,
        downloads: &HashSet<Vec<u8>>,
    ) -> Vec<Found> {
        let has_ended = occasion.ended.as_ref().is_some_and(|ended| ended.kind != Kind::Browse);
        if !self.tracker.shared || has_ended || self.steps.any(Kind::Call) {
            return Vec::new();
        }
        if !self.ran.other {
            return found.extract_if(.., |found| !downloads.contains(&found.path)).collect();
        }
        // The browser's writes are not counted.
        let before = self.writes.as_ref().filter(|_| downloads.is_empty());
        let unexplained = before.and_then(|before| {
            let now = self.census.writes()?;
            Some(before.take_unexplained(&now, found, self.workspace.counts_writes()))
        });
        unexplained.unwrap_or_default()
    }
}
