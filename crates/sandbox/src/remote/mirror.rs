//! Keeps this machine's log and lists up with a paired machine's. What that one sends is untrusted.

use std::{sync::atomic::Ordering, time::Duration};

use belljar_protocol::{
    Error, Result,
    conversation::Entry,
    event::{Detail, Event},
    runtime::RuntimeKind,
    sandbox::SandboxSpec,
};
use belljar_store::{News, Renumber};
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::{
    Machine, PEER_LABEL,
    calls::{Call, MANAGE},
    link::THREAD,
};
use crate::{Manager, blocking, manager::actor_name, runtime::NATIVE};

pub const PAGE: usize = 1000;
/// Of sandboxes, of conversations, and of requests.
const MAX_ITEMS: usize = 10_000;
const RETRY: Duration = Duration::from_secs(1);
/// Keeps a machine that does not hold its answers back from occupying a core.
const PAUSE: Duration = Duration::from_millis(10);
/// A list waits no longer for a machine.
pub const LIST_PATIENCE: Duration = Duration::from_secs(5);

impl Manager {
    /// Before something is listed: fetches the news of the machines that run sandboxes for this
    /// one. Returns why that failed, for each where it did.
    pub async fn catch_up(&self) -> Vec<Error> {
        let fetch = |machine: Machine| async move {
            let is_retried = machine.link.is_followed.load(Ordering::Relaxed);
            if let Some(failure) = machine.link.failure().filter(|_| is_retried) {
                return Some(failure);
            }
            let slow = || {
                Error::unavailable(format_args!("the machine {} is slow to answer", machine.name()))
            };
            timeout(LIST_PATIENCE, machine.catch_up())
                .await
                .map_or_else(|_| Some(slow()), Result::err)
        };
        match self.machines_in_use() {
            Ok(all) => join_all(all.into_iter().map(fetch)).await.into_iter().flatten().collect(),
            Err(error) => vec![error],
        }
    }

    /// Follows every machine that is paired, or comes to be. Returns only if the log cannot be watched.
    pub async fn follow_machines(&self) -> Result<()> {
        let mut changes = self.watch_log()?;
        loop {
            self.machines().iter().flatten().for_each(Machine::follow);
            changes.changed().await.map_err(Error::unavailable)?;
        }
    }
}

impl Machine {
    /// Returns once all that the machine has recorded so far is in this one's log.
    pub async fn catch_up(&self) -> Result<()> {
        while !self.fetch(false).await? {}
        Ok(())
    }

    /// From now on, this process takes in the machine's news as they come.
    pub fn follow(&self) {
        if self.link.is_followed.swap(true, Ordering::Relaxed) {
            return;
        }
        let machine = self.clone();
        THREAD.spawn(async move {
            let mut wait = false;
            let store = machine.manager.store();
            while store.machines(false).ok().is_none_or(|all| all.contains(&machine.record)) {
                wait = machine.fetch(wait).await.is_ok();
                sleep(if wait { PAUSE } else { RETRY }).await;
            }
            machine.link.is_followed.store(false, Ordering::Relaxed);
        });
    }

    /// The `seq` here of the event that has `far` there, once it has arrived.
    pub fn local_seq(&self, far: u64) -> Option<u64> {
        self.manager.store().local_seq(self.name(), far).ok()?
    }

    /// The `seq` there of the machine's latest event at or before `local`.
    pub fn far_seq(&self, local: u64) -> Result<u64> {
        self.manager.store().far_seq(self.name(), local)
    }

    /// Returns whether these were the last.
    async fn fetch(&self, wait: bool) -> Result<bool> {
        let after = self.manager.store().cursor(&self.record.cursor())?;
        let answer = self.send(MANAGE, &Call::News { after, wait }, None).await?;
        let news = self.vetted(self.read(answer).await?)?;
        let (is_last, Self { manager, record, .. }) =
            (news.is_last || news.next <= after, self.clone());
        blocking(move || {
            let convert = |event: Event, renumber: Renumber<'_>| {
                let spec =
                    SandboxSpec { upload: event.workspace.clone(), ..SandboxSpec::default() };
                manager.plain_recorder(&event.sandbox, &spec).copy(&localized(event, renumber))
            };
            manager.0.log.write_with(|store| store.mirror(&record, news, convert))
        })
        .await?;
        Ok(is_last)
    }

    /// None of it may name a folder here, or pass for something that runs here.
    fn vetted(&self, mut news: News) -> Result<News> {
        let approvals = news.approvals.as_ref().map_or(0, Vec::len);
        let most = news.sandboxes.len().max(news.conversations.len()).max(approvals);
        if news.events.len() > PAGE || most > MAX_ITEMS {
            return Err(Error::failed(format_args!("the machine {} sent too much", self.name())));
        }
        for info in &mut news.sandboxes {
            (info.workspace, info.draft, info.mounts) = (None, false, Vec::new());
            (info.host_ports, info.publish, info.ssh_agent) = Default::default();
            info.labels.remove(PEER_LABEL);
            info.runtime = match &*info.runtime {
                NATIVE => self.name().into(),
                there => format!("{}/{there}", self.name()),
            };
            // One without isolation stays marked as such.
            if info.runtime_kind != Some(RuntimeKind::Host) {
                info.runtime_kind = Some(RuntimeKind::Remote);
            }
        }
        for info in &mut news.conversations {
            (info.workspace, info.draft) = (None, false);
        }
        Ok(news)
    }
}

/// With this log's numbers in place of the other's. One that is not known here becomes 0.
fn localized(mut event: Event, renumber: Renumber<'_>) -> Event {
    event.time = event.time.min(Timestamp::now());
    event.actor = actor_name(&event.actor);
    event.action = event.action.and_then(renumber);
    match &mut event.detail {
        Detail::Transfer { connection: seq, .. }
        | Detail::Conversation { entry: Entry::Rewound { to: seq }, .. } => {
            *seq = renumber(*seq).unwrap_or(0);
        }
        Detail::Approval { approval } => {
            approval.action = approval.action.and_then(renumber);
            approval.sandbox.clone_from(&event.sandbox);
        }
        Detail::Retention(_) => {
            event.detail = Detail::Dropped { was: "retention".into(), verdict: None };
        }
        _ => {}
    }
    event
}
