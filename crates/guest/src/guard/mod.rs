//! The guest's side of the guard: it reports to the owner, asks it, and obeys. See `docs/policy.md`.

mod action;
mod client;
mod gate;
mod links;
mod program;
mod sample;
mod step;

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use belljar_protocol::{
    Error, Reply, Result, Serves,
    control::StopWriting,
    guard::{Decision, GuardChannel, MAX_LINE, Report, Ruling},
    wire::{self, Body},
};
use futures_util::StreamExt;
use http::Response;
use tokio::sync::mpsc;

pub use self::{
    action::{Action, Caller, REFUSED, REFUSED_HINT, joined},
    client::Client,
    gate::{Origin, watch},
    program::link_to,
    sample::Sample,
    step::step_title,
};
use crate::{limits::Limits, routes::Routes, service::Service, tracker::Tracker};

pub struct Guard {
    pub reports: mpsc::UnboundedSender<Report>,
    /// Until the owner opens the channel. Reports queue in it, and whoever asked waits.
    unopened: Cell<Option<Body>>,
    /// Set at the start, unless checkpoints are off.
    pub tracker: OnceCell<Rc<Tracker>>,
    /// Set at the start.
    pub limits: OnceCell<Limits>,
    broken: Cell<bool>,
    last_ticket: Cell<u64>,
    asking: RefCell<HashMap<u64, mpsc::UnboundedSender<Decision>>>,
}

/// A question to the owner. Dropping it before the last ruling withdraws it.
struct Question {
    guard: Rc<Guard>,
    ticket: u64,
    rulings: mpsc::UnboundedReceiver<Decision>,
}

impl Service for Guard {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.streaming(&self, Self::open);
        routes.json(&self, async |_, call| links::resolve(call).await);
        routes.json(&self, async |this, order: StopWriting| {
            if let Some(limits) = this.limits.get() {
                limits.stop_writing(order).await;
            }
            Ok(Reply::ok(()))
        });
    }
}

impl Guard {
    pub fn new() -> Rc<Self> {
        let (reports, body) = wire::json_lines();
        Rc::new(Self {
            reports,
            unopened: Cell::new(Some(body)),
            tracker: OnceCell::new(),
            limits: OnceCell::new(),
            broken: Cell::new(false),
            last_ticket: Cell::new(0),
            asking: RefCell::default(),
        })
    }

    async fn open(self: &Rc<Self>, _: GuardChannel, input: Body) -> Result<Response<Body>> {
        let reports =
            self.unopened.take().ok_or_else(|| Error::refused("the channel opens only once"))?;
        let guard = self.clone();
        tokio::task::spawn_local(async move {
            let mut rulings = wire::read_json_lines(input, MAX_LINE);
            while let Some(Ok(ruling)) = rulings.next().await {
                guard.deliver(ruling);
            }
            guard.broken.set(true);
            guard.asking.borrow_mut().clear();
        });
        Ok(wire::response("application/jsonl", reports))
    }

    fn deliver(&self, Ruling { ticket, decision }: Ruling) {
        let mut asking = self.asking.borrow_mut();
        let is_last = !matches!(decision, Decision::Wait(_));
        _ = asking.get(&ticket).map(|asker| asker.send(decision));
        if is_last {
            asking.remove(&ticket);
        }
    }

    /// False once the owner no longer listens. Nothing may start then.
    pub fn is_connected(&self) -> bool {
        !self.broken.get() && !self.reports.is_closed()
    }

    pub fn tracker(&self) -> Option<&Rc<Tracker>> {
        self.tracker.get()
    }

    pub fn report(&self, report: Report) {
        _ = self.reports.send(report);
    }

    fn ask(self: &Rc<Self>, report: impl FnOnce(u64) -> Report) -> Question {
        self.last_ticket.update(|last| last + 1);
        let ticket = self.last_ticket.get();
        let report = report(ticket);
        let (asker, rulings) = mpsc::unbounded_channel();
        // A longer line would end the channel.
        if wire::to_json(&report).len() > MAX_LINE {
            let reason = "belljar: not run, as its arguments or variables are too long to judge.";
            _ = asker.send(Decision::Refuse(reason.into()));
        } else if self.is_connected() {
            self.asking.borrow_mut().insert(ticket, asker);
            self.report(report);
        }
        Question { guard: self.clone(), ticket, rulings }
    }
}

impl Question {
    /// Cancelling loses nothing.
    async fn ruling(&mut self) -> Decision {
        let lost = || Decision::Refuse("belljar: not run, as the guard cannot be reached.".into());
        self.rulings.recv().await.unwrap_or_else(lost)
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        if self.guard.asking.borrow_mut().remove(&self.ticket).is_some() {
            self.guard.report(Report::Withdrawn { ticket: self.ticket });
        }
    }
}

#[tokio::test]
async fn nothing_starts_once_the_channel_is_broken() {
    let test = async {
        let guard = Guard::new();
        let ask = || {
            let (folder, env) = Default::default();
            guard.ask(|ticket| Report::Command { ticket, action: 1, folder, env })
        };
        let (rulings, input) = wire::json_lines();
        let _reports = guard.open(GuardChannel {}, input).await.unwrap();
        let (mut allowed, mut waiting) = (ask(), ask());
        rulings.send(Ruling { ticket: allowed.ticket, decision: Decision::Proceed }).unwrap();
        assert_eq!(allowed.ruling().await, Decision::Proceed);

        drop(rulings);
        assert!(matches!(waiting.ruling().await, Decision::Refuse(_)));
        assert!(matches!(ask().ruling().await, Decision::Refuse(_)));
    };
    tokio::task::LocalSet::new().run_until(test).await;
}
