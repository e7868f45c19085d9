//! Holds back changes to what the host's git would execute. See `docs/sandboxes.md`.
//!
//! It compares file stamps around each call and on a timer. Inotify would use up a per-user quota
//! of 128 instances, and closing one adds milliseconds to every `belljar run`.

mod activity;
mod config;
mod folder;
mod harmless;
mod index;
mod inspection;
mod ledger;
mod settle;
mod tree;

use std::{
    io,
    mem::take,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use belljar_linux::capabilities::{self, Power};
use belljar_protocol::{
    AbsolutePath, Effect, Info, Result, Shape,
    guard::Report,
    lock,
    wire::{self, Body},
};
use http::Response;
use serde_json::Value;
use tokio::{
    sync::{Notify, mpsc::UnboundedSender},
    time::{Instant, sleep_until},
};

use self::ledger::{Calls, Ledger, Occasion};

/// After a call, the timer's interval doubles from the first of these to the second.
const FIRST_INTERVAL: Duration = Duration::from_millis(30);
const LAST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_NOTICES: usize = 20;

pub struct GitGuard {
    ledger: Mutex<Ledger>,
    calls: Calls,
    called: Notify,
    interventions: AtomicUsize,
    for_agent: Mutex<Vec<String>>,
    for_person: Mutex<Vec<String>>,
    log: UnboundedSender<Report>,
}

/// A last check, for when the guest is killed before its own. It takes every change from now on for
/// the sandbox's, and returns what the person should be told.
pub fn stand_in(folders: &[AbsolutePath]) -> io::Result<impl FnOnce() -> Vec<String> + use<>> {
    let mut ledger = open_ledger(folders)?;
    let calls = Calls { begun: 1.into(), ended: 1.into() };
    Ok(move || check(&mut ledger, &calls, Occasion::End))
}

fn open_ledger(folders: &[AbsolutePath]) -> io::Result<Ledger> {
    capabilities::with(Power::OverrideFileModes, || Ledger::open(folders))?
}

fn check(ledger: &mut Ledger, calls: &Calls, occasion: Occasion) -> Vec<String> {
    let checked = capabilities::with(Power::OverrideFileModes, || ledger.check(calls, occasion));
    checked.unwrap_or_else(|error| {
        vec![format!("could not check for changed git hooks and settings: {error}.")]
    })
}

impl GitGuard {
    /// Must come before the workload's first process. `None` if there is nothing to guard.
    pub fn start(
        folders: &[AbsolutePath],
        log: UnboundedSender<Report>,
    ) -> io::Result<Option<Arc<Self>>> {
        if folders.is_empty() {
            return Ok(None);
        }
        let guard = Arc::new(Self {
            ledger: Mutex::new(open_ledger(folders)?),
            calls: Calls::default(),
            called: Notify::new(),
            interventions: AtomicUsize::new(0),
            for_agent: Mutex::default(),
            for_person: Mutex::default(),
            log,
        });
        tokio::task::spawn_local(guard.clone().patrol());
        Ok(Some(guard))
    }

    /// Serves a call between two checks, and tells its caller what was held back.
    pub async fn around(
        self: &Arc<Self>,
        info: Info,
        call: impl Future<Output = Result<Response<Body>>>,
    ) -> Result<Response<Body>> {
        let answer = if info.effect == Effect::Changes {
            // Accepts what the user changed while the sandbox was idle.
            self.check(Occasion::Call).await;
            self.calls.begun.fetch_add(1, Ordering::SeqCst);
            self.called.notify_one();
            let answer = call.await;
            self.calls.ended.fetch_add(1, Ordering::SeqCst);
            self.called.notify_one();
            answer
        } else {
            call.await
        };
        self.check(Occasion::Call).await;

        let has_envelope = matches!(info.shape, Shape::Json | Shape::Upload)
            && answer.as_ref().is_ok_and(|answer| !wire::is_events(answer));
        if !has_envelope || lock(&self.for_agent).is_empty() {
            return answer;
        }
        let notices = take(&mut *lock(&self.for_agent));
        let mut reply: Value = wire::read_json(answer?.into_body()).await?;
        let own = reply["hint"].as_str().map(str::to_owned);
        let hints =
            own.into_iter().chain(notices.iter().map(|notice| format!("Belljar: {notice}")));
        reply["hint"] = hints.collect::<Vec<_>>().join("\n").into();
        Ok(wire::json_response(&reply))
    }

    /// Starts a process. That counts as a call, since a held command starts after its own has ended.
    pub fn starting<T>(&self, start: impl FnOnce() -> T) -> T {
        self.calls.begun.fetch_add(1, Ordering::SeqCst);
        let started = start();
        self.calls.ended.fetch_add(1, Ordering::SeqCst);
        self.called.notify_one();
        started
    }

    /// Does `work` on files between two checks. What it changes counts as the sandbox's doing, or
    /// with `for_user` as the user's, unless a process ran meanwhile.
    pub async fn during<T>(self: &Arc<Self>, for_user: bool, work: impl Future<Output = T>) -> T {
        self.check(Occasion::End).await;
        let calls = usize::from(!for_user);
        self.calls.begun.fetch_add(calls, Ordering::SeqCst);
        let outcome = work.await;
        self.calls.ended.fetch_add(calls, Ordering::SeqCst);
        self.check(Occasion::Call).await;
        self.called.notify_one();
        outcome
    }

    /// Holds back now what it would at its next check, or with `all` at any.
    pub async fn settle(self: &Arc<Self>, all: bool) {
        self.check(if all { Occasion::End } else { Occasion::Call }).await;
    }

    /// Counts the changes that were held back.
    pub fn interventions(&self) -> usize {
        self.interventions.load(Ordering::SeqCst)
    }

    /// Checks everything, and returns what the person has not been told yet.
    pub async fn report(self: &Arc<Self>) -> Vec<String> {
        self.check(Occasion::End).await;
        take(&mut lock(&self.for_person))
    }

    /// [`Self::report`] for when the workload is dead, and nothing else is left to do.
    pub fn last_report(&self) -> Vec<String> {
        self.check_now(Occasion::End);
        take(&mut lock(&self.for_person))
    }

    /// For what processes do between calls.
    async fn patrol(self: Arc<Self>) {
        let mut interval = None;
        let mut last = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(last + interval.unwrap_or_default()), if interval.is_some() => {
                    let more = self.check(Occasion::Timer).await;
                    interval = interval.filter(|_| more).map(|old| (old * 2).min(LAST_INTERVAL));
                    last = Instant::now();
                }
                () = self.called.notified() => {
                    if interval != Some(FIRST_INTERVAL) {
                        (interval, last) = (Some(FIRST_INTERVAL), Instant::now());
                    }
                }
            }
        }
    }

    /// Returns whether the timer is still needed.
    async fn check(self: &Arc<Self>, occasion: Occasion) -> bool {
        let guard = self.clone();
        tokio::task::spawn_blocking(move || guard.check_now(occasion)).await.unwrap_or(true)
    }

    fn check_now(&self, occasion: Occasion) -> bool {
        let mut ledger = lock(&self.ledger);
        let notices = check(&mut ledger, &self.calls, occasion);
        self.interventions.fetch_add(notices.len(), Ordering::SeqCst);
        for notice in notices {
            _ = self.log.send(Report::Notice { text: notice.clone() });
            for mut list in [&self.for_agent, &self.for_person].map(lock) {
                match list.len() {
                    _ if list.contains(&notice) => {}
                    ..MAX_NOTICES => list.push(notice.clone()),
                    MAX_NOTICES => list.push("held back more; look for *.belljar-held.".into()),
                    _ => {}
                }
            }
        }
        ledger.needs_timer()
    }
}
