//! One command or program as the guard follows it: its rulings, its waiting and its end.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::pending,
    path::Path,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::guard::{Decision, Ending, LONGEST_JOIN, Pass, Report};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{Guard, Question, step::Stage};
use crate::limits::{Limits, Mark};

/// The exit code of a command that was not allowed to run.
pub const REFUSED: i32 = 126;
const SYNTAX_ERROR: i32 = 2;
pub const REFUSED_HINT: &str = "No part of the command ran. The output says why.";
/// An answer that comes this soon spares the caller a second call.
const PROMPTLY: Duration = Duration::from_millis(300);

pub struct Action {
    pub(super) guard: Rc<Guard>,
    pub(super) stage: RefCell<Stage>,
    pass: Cell<Option<Pass>>,
    folder: RefCell<Option<String>>,
    ended: Cell<bool>,
    /// The exit code, should the command not start.
    pub unstarted_code: Cell<i32>,
    /// A likely cause, should the command fail.
    advice: RefCell<Option<String>>,
    start: Option<Mark>,
    /// The limit that it turned out to have reached.
    limit: RefCell<Option<String>>,
    waits: watch::Sender<Waits>,
    pub(super) withdrawal: Notify,
    pub(super) is_service: Cell<bool>,
}

/// The times that the command, or one of its processes, has waited for a person.
#[derive(Default)]
struct Waits {
    count: u64,
    /// What to tell callers, by the `count` at which each began.
    open: BTreeMap<u64, String>,
    last_end: Option<Instant>,
}

/// What a call that follows an action knows of its waiting already.
#[derive(Clone, Copy)]
pub struct Caller {
    known: u64,
    joined: bool,
}

impl Caller {
    /// The call that started the action.
    pub const FIRST: Self = Self { known: 0, joined: false };
}

struct Waiting<'a> {
    action: &'a Action,
    number: u64,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.action.waits.send_modify(|waits| {
            waits.open.remove(&self.number);
            waits.last_end = Some(Instant::now());
        });
    }
}

impl Action {
    pub fn new(guard: &Rc<Guard>, pass: Option<Pass>) -> Rc<Self> {
        Rc::new(Self {
            guard: guard.clone(),
            stage: RefCell::default(),
            pass: Cell::new(pass),
            folder: RefCell::default(),
            ended: Cell::new(false),
            unstarted_code: REFUSED.into(),
            advice: RefCell::default(),
            start: pass.and(guard.limits.get()).map(Limits::mark),
            limit: RefCell::default(),
            waits: watch::Sender::default(),
            withdrawal: Notify::new(),
            is_service: Cell::new(false),
        })
    }

    /// For the processes of a shell's start or its prompt. It has no end to report.
    pub fn nameless(guard: &Rc<Guard>) -> Rc<Self> {
        let action = Self::new(guard, None);
        action.ended.set(true);
        action
    }

    /// Files the processes of a nameless action under the call that `pass` came with.
    pub fn stand_for(&self, pass: Option<Pass>) {
        self.pass.set(pass);
    }

    pub(super) fn number(&self) -> Option<u64> {
        self.pass.get().map(|pass| pass.action)
    }

    /// Whether it may start only after [`Self::clearance`].
    pub fn is_held(&self) -> bool {
        self.pass.get().is_some_and(|pass| pass.held)
            || matches!(*self.stage.borrow(), Stage::Planned(_))
    }

    pub fn begins_in(&self, folder: &Path) {
        self.folder.replace(Some(folder.to_string_lossy().into()));
    }

    /// Asks whether the command may run in `folder` with `env`. The error is the reason why not.
    /// Cancelling withdraws the request.
    pub async fn clearance(
        &self,
        folder: &Path,
        env: BTreeMap<String, String>,
    ) -> Result<(), String> {
        let Some(Pass { action, held: true, .. }) = self.pass.get() else {
            return self.begin_planned().await;
        };
        let real = folder.canonicalize().ok();
        let judged = real.as_deref().unwrap_or(folder).to_string_lossy().into();
        self.decision(self.guard.ask(|ticket| Report::Command {
            ticket,
            action,
            folder: judged,
            env,
        }))
        .await?;
        if self.has_waited() && folder.canonicalize().ok() != real {
            let folder = folder.display();
            return Err(format!("belljar: not run, as {folder} was moved or removed meanwhile."));
        }
        self.begin_planned().await
    }

    /// Asks what `report` makes of a ticket and the action's number. Cancelling withdraws it.
    pub async fn ask(&self, report: impl FnOnce(u64, Option<u64>) -> Report) -> Result<(), String> {
        self.decision(self.guard.ask(|ticket| report(ticket, self.number()))).await
    }

    pub(super) async fn decision(&self, mut question: Question) -> Result<(), String> {
        let mut waiting = None;
        loop {
            match question.ruling().await {
                Decision::Proceed => return Ok(()),
                Decision::Refuse(reason) => return Err(reason),
                Decision::Malformed(reason) => {
                    self.unstarted_code.set(SYNTAX_ERROR);
                    return Err(reason);
                }
                Decision::Wait(text) => {
                    let number = self.waits.borrow().count + 1;
                    self.waits.send_modify(|waits| {
                        waits.count = number;
                        waits.open.insert(number, text);
                    });
                    waiting.replace(Waiting { action: self, number });
                }
            }
        }
    }

    /// Replaces the [`Self::advice`].
    pub fn if_it_fails(&self, advice: Option<String>) {
        self.advice.replace(advice);
    }

    /// What may explain that it ended with `exit_code`. Ask after [`Self::end`].
    pub fn advice(&self, exit_code: Option<i32>) -> Option<String> {
        let failed = exit_code.is_some_and(|code| code != 0);
        self.limit.borrow().clone().or(self.advice.borrow().clone().filter(|_| failed))
    }

    /// Fails the `execve` of each of its processes that waits for a person.
    pub fn withdraw_processes(&self) {
        self.withdrawal.notify_waiters();
    }

    pub fn has_waited(&self) -> bool {
        self.waits.borrow().count > 0
    }

    /// What to tell callers while it waits for a person.
    pub fn waiting(&self) -> Option<String> {
        let waits = self.waits.borrow();
        waits.open.values().cloned().reduce(|all, text| all + "\n" + &text)
    }

    /// The latest moment at which it was waiting.
    pub fn waited_until(&self) -> Option<Instant> {
        let waits = self.waits.borrow();
        if waits.open.is_empty() { waits.last_end } else { Some(Instant::now()) }
    }

    /// For a call that begins now to follow the action.
    pub fn follower(&self) -> Caller {
        Caller { known: self.waits.borrow().count, joined: false }
    }

    /// Ends `repeat`, whose call takes this action's result for its own.
    pub fn join(&self, repeat: &Self) -> Caller {
        repeat.end("joined", None, String::new());
        Caller { joined: true, ..self.follower() }
    }

    /// Returns when `caller` should be answered, because a person is being waited for.
    pub async fn keeps_waiting(&self, caller: Caller) {
        let news = async {
            let is_news = |waits: &Waits| waits.open.keys().any(|number| *number > caller.known);
            loop {
                self.until(is_news).await;
                if timeout(PROMPTLY, self.until(|waits| !is_news(waits))).await.is_err() {
                    return;
                }
            }
        };
        let undecided = async {
            sleep(LONGEST_JOIN).await;
            self.until(|waits| !waits.open.is_empty()).await;
        };
        tokio::select! {
            () = news => {}
            () = undecided, if caller.joined => {}
        }
    }

    /// The text of the next wait that `caller` does not know of. Cancelling loses nothing.
    pub async fn next_wait(&self, caller: &mut Caller) -> String {
        let later = caller.known + 1..;
        self.until(|waits| waits.open.range(later.clone()).next().is_some()).await;
        let waits = self.waits.borrow();
        let (number, text) = waits.open.range(later).next().expect("waited for");
        caller.known = *number;
        text.clone()
    }

    /// Returns once `limit` has passed, not counting the time that it waits for a person.
    pub async fn runs_for(&self, limit: Option<Duration>) {
        let Some(mut left) = limit else { return pending().await };
        loop {
            self.until(|waits| waits.open.is_empty()).await;
            let began = Instant::now();
            if timeout(left, self.until(|waits| !waits.open.is_empty())).await.is_err() {
                return;
            }
            left = left.saturating_sub(began.elapsed());
        }
    }

    async fn until(&self, condition: impl FnMut(&Waits) -> bool) {
        _ = self.waits.subscribe().wait_for(condition).await;
    }

    /// Only the first end counts.
    pub fn end(&self, status: &str, exit_code: Option<i32>, output: String) {
        self.stage.replace(Stage::Ended);
        if let (false, Some(action)) = (self.ended.replace(true), self.number()) {
            if let Some((limits, start)) = self.guard.limits.get().zip(self.start) {
                let failed = status == "completed" && exit_code != Some(0);
                self.limit.replace(limits.reached(start, failed, &output));
            }
            let ending =
                Ending { status: status.into(), exit_code, folder: self.folder.take(), output };
            self.guard.report(Report::Ended { action, ending });
        }
    }
}

impl Drop for Action {
    fn drop(&mut self) {
        self.end("failed", None, String::new());
    }
}

/// One hint from those that apply.
pub fn joined(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    parts.into_iter().flatten().reduce(|hint, part| hint + " " + &part)
}
