//! Conversations whose sandbox is on another machine. That machine holds them and runs their
//! agents. Their records and events are copied here, so only what changes them is forwarded.

use std::time::Duration;

use belljar_protocol::{
    Code, Error, Result,
    checkpoint::Undone,
    conversation::{BUILT_IN, Budget, Conversation, Delta, NewConversation, Rewind, Update},
    event::Detail,
    wire::{self, Body},
};
use belljar_sandbox::{Machine, Peer};
use futures_util::{StreamExt, TryStreamExt};
use http::{Request, Response};
use serde::{Deserialize, Serialize};
use tokio::{sync::broadcast, time::sleep};

use super::{Conversations, Tenure, stream::Signal};

/// The name under which a machine serves its peers' conversations.
pub const SERVICE: &str = "conversations";
const MAX_TICK: usize = 1 << 20;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    /// In the sandbox that it shares, which `is_own` if it was made for it. The answer is its id.
    Create {
        new: Box<NewConversation>,
        is_own: bool,
    },
    On(String, Verb),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verb {
    /// The answer is the message's `seq` there.
    Send(String),
    Interrupt,
    Pause,
    Resume,
    Amend(Budget),
    /// The answer is the fork's id.
    Fork {
        before: Option<u64>,
    },
    Rewind(Rewind),
    Delete {
        force: bool,
    },
    /// The answer is lines of [`Tick`]s.
    Watch,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tick {
    /// An entry was recorded, with this `seq` there.
    Entry(u64),
    Delta(Delta),
}

/// A conversation that another machine holds.
pub(super) struct Far {
    all: Conversations,
    machine: Machine,
    id: String,
}

impl Conversations {
    pub(super) fn far(&self, id: &str) -> Result<Option<Far>> {
        if self.held(id).is_some() {
            return Ok(None);
        }
        let machine = self.manager.machine_that_made(&self.record(id)?.info.sandbox)?;
        Ok(machine.map(|machine| Far { all: self.clone(), machine, id: id.into() }))
    }

    pub(super) fn machine_for(&self, new: &NewConversation) -> Result<Option<Machine>> {
        match &new.share {
            Some(sandbox) => self.manager.machine_of(sandbox),
            None => self.manager.machine_for(&new.sandbox.clone().unwrap_or_default()),
        }
    }

    pub(super) async fn create_far(
        &self,
        machine: Machine,
        mut new: NewConversation,
    ) -> Result<Conversation> {
        let is_own = new.share.is_none();
        if is_own {
            let mut spec = new.sandbox.take().unwrap_or_default();
            spec.agent = new.agent.clone().filter(|agent| agent != BUILT_IN).or(spec.agent);
            new.share = Some(self.manager.create(spec, None).await?.id);
        }
        let sandbox = new.share.clone().unwrap_or_default();
        let made = machine.call::<String>(SERVICE, &Call::Create { new: new.into(), is_own }).await;
        // If the link was lost, the agent may be at work.
        if is_own && made.as_ref().is_err_and(|error| error.code != Code::Failed) {
            self.manager.delete(&sandbox, true).await.ok();
        }
        self.made_by(&machine, &made?)
    }

    /// The machine chose `id`, so it must not be taken for any conversation but one of its own.
    fn made_by(&self, machine: &Machine, id: &str) -> Result<Conversation> {
        match self.far(id)? {
            Some(far) if far.machine.name() == machine.name() => self.get(id),
            _ => Err(Error::failed(format_args!(
                "the machine {} has no such conversation",
                machine.name()
            ))),
        }
    }

    /// Serves a peer's call of [`SERVICE`]. It goes on to its end even if the link is lost.
    pub async fn serve_peer(&self, peer: Peer, request: Request<Body>) -> Result<Response<Body>> {
        let (all, (call, _)) = (self.through(peer.manager.clone()), Peer::read(request).await?);
        let work = async move {
            match call {
                Call::Create { new, is_own } => {
                    peer.require(new.share.as_deref().unwrap_or_default())?;
                    let other = new.agent.as_deref().filter(|agent| *agent != BUILT_IN);
                    other.map(|agent| peer.require_agent(agent)).transpose()?;
                    let tenure = if is_own { Tenure::Given } else { Tenure::Lasting };
                    Ok(wire::json_response(&all.create(*new, tenure).await?.id))
                }
                Call::On(id, verb) => {
                    let is_its = all.get(&id).and_then(|it| peer.require(&it.sandbox));
                    is_its.map_err(|_| super::no_conversation(&id))?;
                    all.obey(&id, verb).await
                }
            }
        };
        tokio::spawn(work).await.map_err(Error::failed)?
    }

    async fn obey(&self, id: &str, verb: Verb) -> Result<Response<Body>> {
        let done = wire::json_response(&());
        match verb {
            Verb::Send(text) => Ok(wire::json_response(&self.send(id, text).await?)),
            Verb::Interrupt => self.interrupt(id).await.map(|_| done),
            Verb::Pause => self.pause(id).await.map(|_| done),
            Verb::Resume => self.resume(id).await.map(|_| done),
            Verb::Amend(budget) => self.amend(id, budget, None).await.map(|_| done),
            Verb::Fork { before } => Ok(wire::json_response(&self.fork(id, before).await?.id)),
            Verb::Rewind(rewind) => Ok(wire::json_response(&self.rewind(id, rewind).await?)),
            Verb::Delete { force } => self.delete(id, force).await.map(|()| done),
            Verb::Watch => {
                let line = |update| {
                    let tick = match update {
                        Update::Delta(delta) => Some(Tick::Delta(delta)),
                        Update::Event(event) => matches!(event.detail, Detail::Conversation { .. })
                            .then_some(Tick::Entry(event.seq)),
                    };
                    let line = tick.map(|tick| [wire::to_json(&tick), vec![b'\n']].concat().into());
                    std::future::ready(Ok(line))
                };
                let updates = self.stream(id, self.manager.store().last_seq()?)?;
                let lines = updates.try_filter_map(line).map_err(std::io::Error::other);
                Ok(wire::response("application/jsonl", wire::streamed(lines)))
            }
        }
    }
}

impl Far {
    /// For a verb whose outcome is the conversation as it then stands.
    pub async fn steer(self, verb: Verb) -> Result<Conversation> {
        self.call::<()>(verb).await?;
        self.all.get(&self.id)
    }

    pub async fn send(self, text: String) -> Result<u64> {
        let seq = self.machine.local_seq(self.call(Verb::Send(text)).await?);
        seq.ok_or_else(|| Error::failed("the message was sent, but is not in its machine's log"))
    }

    pub async fn fork(self, before: Option<u64>) -> Result<Conversation> {
        let before = before.map(|seq| self.machine.far_seq(seq)).transpose()?;
        self.all.made_by(&self.machine, &self.call::<String>(Verb::Fork { before }).await?)
    }

    pub async fn rewind(self, Rewind { to, force }: Rewind) -> Result<Undone> {
        let rewind = Rewind { to: self.machine.far_seq(to)?, force };
        let mut undone: Undone = self.call(Verb::Rewind(rewind)).await?;
        for step in &mut undone.steps {
            step.action = step.action.and_then(|far| self.machine.local_seq(far));
        }
        Ok(undone)
    }

    pub async fn delete(self, force: bool) -> Result<()> {
        self.call(Verb::Delete { force }).await
    }

    /// What a holder's signals would be, for as long as the receiver lives.
    pub fn signals(self, backlog: usize) -> broadcast::Receiver<Signal> {
        let (sender, receiver) = broadcast::channel(backlog);
        self.machine.follow();
        tokio::spawn(async move {
            let relay = async {
                loop {
                    self.relay(&sender).await;
                    // It may have been deleted.
                    self.machine.catch_up().await.ok();
                    sender.send(Signal::Logged).ok();
                    sleep(RETRY).await;
                }
            };
            tokio::select! {
                () = relay => {}
                () = sender.closed() => {}
            }
        });
        receiver
    }

    /// Each delta goes out only once the entries before it are here.
    async fn relay(&self, signals: &broadcast::Sender<Signal>) -> Option<()> {
        let watch = Call::On(self.id.clone(), Verb::Watch);
        let lines = self.machine.send(SERVICE, &watch, None).await.ok()?;
        let (mut ticks, mut after) = (wire::read_json_lines(lines, MAX_TICK), None);
        loop {
            let signal = match (ticks.next().await?.ok()?, after) {
                (Tick::Delta(delta), Some(after)) => Signal::Delta { after, delta },
                // Its entry has begun unseen, and will come whole.
                (Tick::Delta(_), None) => continue,
                (Tick::Entry(seq), _) => {
                    if self.machine.local_seq(seq).is_none() {
                        self.machine.catch_up().await.ok()?;
                    }
                    after = self.machine.local_seq(seq);
                    Signal::Logged
                }
            };
            signals.send(signal).ok()?;
        }
    }

    async fn call<T: serde::de::DeserializeOwned>(&self, verb: Verb) -> Result<T> {
        self.machine.call(SERVICE, &Call::On(self.id.clone(), verb)).await
    }
}
