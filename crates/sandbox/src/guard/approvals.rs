//! The requests of one sandbox that wait for a person, and what earlier answers granted.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use belljar_protocol::{
    Code, Error, Result,
    approval::{About, Answer, AnswerApproval, Approval, ApprovalState, Choice},
    event::Detail,
    lock, random_id,
    verdict::{Judgement, Risk, Verdict},
};
use belljar_store::Store;
use jiff::{SignedDuration, Timestamp};
use tokio::{sync::watch, time::timeout};

use super::{BELLJAR, words};
use crate::audit::Recorder;

const MAX_PENDING: usize = 64;
const MAX_NOTE: usize = 4096;
/// Less than it takes to read a request.
const GLANCE: SignedDuration = SignedDuration::from_secs(2);
/// So many risky approvals, each within a glance of the one before, were not read either.
const STREAK: usize = 3;

pub struct Question {
    pub about: About,
    pub actor: Arc<str>,
    pub action: Option<u64>,
    pub subject: String,
    pub folder: Option<String>,
    /// Its verdict is `Ask` or `Deny`.
    pub judgement: Judgement,
}

pub enum Asked {
    /// By an earlier answer for the whole sandbox.
    Granted,
    Refused(String),
    Waiting(Request),
}

/// Follows one request to its end.
#[derive(Clone)]
pub struct Request(watch::Sender<Approval>);

impl Request {
    pub fn approval(&self) -> Approval {
        self.0.borrow().clone()
    }

    pub fn is_pending(&self) -> bool {
        self.0.borrow().state == ApprovalState::Pending
    }

    /// The error is the reason, for the agent.
    pub async fn outcome(&self) -> Result<(), String> {
        let mut updates = self.0.subscribe();
        let settled = updates.wait_for(|approval| approval.state != ApprovalState::Pending).await;
        let approval = settled.expect("we hold the sender");
        match approval.state {
            ApprovalState::Approved => Ok(()),
            _ => Err(words::not_approved(&approval)),
        }
    }
}

pub struct Approvals {
    sandbox: String,
    store: Arc<Store>,
    recorder: Recorder,
    /// `None` where nobody is there to answer.
    patience: Option<Duration>,
    state: Mutex<State>,
    listed: watch::Sender<Vec<Approval>>,
}

#[derive(Default)]
struct State {
    pending: Vec<Request>,
    /// Requests that later askers share, until the answer is used or too old.
    joint: HashMap<String, Request>,
    grants: Vec<Approval>,
    /// When the latest risky requests were approved.
    streak: VecDeque<Timestamp>,
}

impl Approvals {
    /// Takes over what the sandbox's earlier owners left.
    pub fn load(
        sandbox: &str,
        store: Arc<Store>,
        recorder: Recorder,
        patience: Option<Duration>,
    ) -> Result<Self> {
        let mut state = State::default();
        for approval in store.approvals(Some(sandbox))? {
            if approval.state == ApprovalState::Pending {
                store.put_approval(&Approval { state: ApprovalState::Withdrawn, ..approval })?;
            } else if is_grant(&approval) {
                state.grants.push(approval);
            }
        }
        Ok(Self {
            sandbox: sandbox.into(),
            store,
            recorder,
            patience,
            state: state.into(),
            listed: watch::Sender::default(),
        })
    }

    pub fn pending(&self) -> watch::Receiver<Vec<Approval>> {
        self.listed.subscribe()
    }

    pub fn ask(self: &Arc<Self>, question: Question) -> Asked {
        self.ask_in(&mut self.state(), question)
    }

    /// Askers with one `identity` share a request. Also tells whether this one joined another's.
    pub fn ask_jointly(self: &Arc<Self>, identity: &str, question: Question) -> (Asked, bool) {
        let mut state = self.state();
        let now = Timestamp::now();
        // An answer waits for its caller for as long again as the request could.
        state.joint.retain(|_, request| {
            request.0.borrow().expires_at + self.patience.unwrap_or_default() > now
        });
        if let Some(request) =
            state.joint.get(identity).filter(|_| question.judgement.verdict == Verdict::Ask)
            && !is_grant(&request.0.borrow())
        {
            return (Asked::Waiting(request.clone()), true);
        }
        let asked = self.ask_in(&mut state, question);
        if let Asked::Waiting(request) = &asked {
            state.joint.insert(identity.into(), request.clone());
        }
        (asked, false)
    }

    /// Ends the sharing of a request. True for only one caller.
    pub fn use_up(&self, identity: &str) -> bool {
        self.state().joint.remove(identity).is_some()
    }

    fn ask_in(self: &Arc<Self>, state: &mut State, question: Question) -> Asked {
        let Question { about, actor, action, subject, folder, judgement } = question;
        if judgement.verdict == Verdict::Deny {
            return Asked::Refused(words::denied(&judgement));
        }
        let same = |grant: &Approval| {
            (grant.about, &grant.subject, &grant.folder, &grant.judgement)
                == (about, &subject, &folder, &judgement)
        };
        // No request follows the `ask` in the log, so this tells what became of it.
        let note = |text| self.recorder.record_later(BELLJAR, action, Detail::Notice { text });
        let extends = |grant: &&Approval| same(grant) || extends_to(&grant.judgement, &judgement);
        if let Some(grant) = state.grants.iter().find(extends) {
            note(format!("allowed, as request {} was approved for this sandbox", grant.id));
            return Asked::Granted;
        }
        let Some(patience) = self.patience else {
            note("denied, as nobody is there to approve".into());
            return Asked::Refused(words::unattended(&judgement));
        };
        if state.pending.len() >= MAX_PENDING {
            note("denied, as too many requests are waiting".into());
            return Asked::Refused(words::too_many(&judgement));
        }
        let now = Timestamp::now();
        let approval = Approval {
            id: random_id(4),
            sandbox: self.sandbox.clone(),
            action,
            about,
            subject,
            folder,
            judgement,
            requested_at: now,
            expires_at: now + patience,
            state: ApprovalState::Pending,
            answer: None,
        };
        if let Err(error) = self.write(&actor, &approval) {
            return Asked::Refused(words::unrecorded(&error));
        }
        let request = Request(watch::Sender::new(approval));
        state.pending.push(request.clone());
        self.publish(state);

        let (approvals, expiring) = (self.clone(), request.clone());
        tokio::spawn(async move {
            if timeout(patience, expiring.outcome()).await.is_err() {
                approvals.close(&expiring, ApprovalState::Expired);
            }
        });
        Asked::Waiting(request)
    }

    pub fn answer(
        &self,
        by: &str,
        AnswerApproval { id, choice, note }: AnswerApproval,
    ) -> Result<Approval> {
        if note.as_ref().is_some_and(|note| note.len() > MAX_NOTE) {
            return Err(Error::invalid("note", format!("it is longer than {MAX_NOTE} bytes")));
        }
        let mut state = self.state();
        let request = state.pending.iter().find(|request| request.0.borrow().id == id).cloned();
        let request = request.ok_or_else(|| {
            Error::new(Code::Conflict, format_args!("request {id} is no longer waiting"))
        })?;
        let mut approval = request.approval();
        let now = Timestamp::now();
        let took = now.duration_since(approval.requested_at);
        let risky = choice != Choice::Deny && approval.judgement.risk > Risk::Low;
        if risky {
            if state.streak.back().is_some_and(|last| now.duration_since(*last) >= GLANCE) {
                state.streak.clear();
            }
            state.streak.push_back(now);
        }
        approval.state =
            if choice == Choice::Deny { ApprovalState::Denied } else { ApprovalState::Approved };
        approval.answer = Some(Answer {
            choice,
            note: note.filter(|note| !note.trim().is_empty()),
            by: by.into(),
            took_ms: took.as_millis().try_into().unwrap_or(0),
            rubber_stamp: risky && (took < GLANCE || state.streak.len() >= STREAK),
        });
        // An approval counts only once it is recorded.
        self.write(by, &approval)?;
        if is_grant(&approval) {
            state.grants.push(approval.clone());
        }
        request.0.send_replace(approval.clone());
        self.publish(&mut state);
        Ok(approval)
    }

    pub fn withdraw(&self, request: &Request) {
        self.close(request, ApprovalState::Withdrawn);
    }

    pub fn withdraw_all(&self) {
        let pending = self.state().pending.clone();
        pending.iter().for_each(|request| self.withdraw(request));
    }

    /// Refuses a request that nobody has answered.
    fn close(&self, request: &Request, how: ApprovalState) {
        let mut state = self.state();
        if request.is_pending() {
            let approval = Approval { state: how, ..request.approval() };
            if let Err(error) = self.write(BELLJAR, &approval) {
                tracing::warn!("request {}: {error}", approval.id);
            }
            request.0.send_replace(approval);
            self.publish(&mut state);
        }
    }

    fn write(&self, actor: &str, approval: &Approval) -> Result<()> {
        self.recorder.record(
            actor,
            approval.action,
            &Detail::Approval { approval: approval.clone().into() },
        )?;
        let storable = serde_json::from_str(&self.recorder.storable(approval));
        self.store.put_approval(&storable.map_err(Error::unavailable)?)
    }

    fn publish(&self, state: &mut State) {
        state.pending.retain(Request::is_pending);
        self.listed.send_replace(state.pending.iter().map(Request::approval).collect());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn is_grant(approval: &Approval) -> bool {
    approval.answer.as_ref().is_some_and(|answer| answer.choice == Choice::Sandbox)
}

/// Whether a grant reaches further than its own subject: to the programs that its prompt named, or
/// to the same effects on the same files. A hazard is never known by its words alone, as the `sh`
/// after any `curl` shows.
fn extends_to(grant: &Judgement, asked: &Judgement) -> bool {
    if [grant, asked].into_iter().all(super::unsaved::is_about_checkpoint) {
        return true;
    }
    let (granted, programs) = (grant.granted_programs(), asked.granted_programs());
    let same_programs = !programs.is_empty() && programs.iter().all(|name| granted.contains(name));
    same_programs && asked.risk <= grant.risk
        || [grant, asked].into_iter().all(is_about_known_files)
            && belljar_policy::covers(grant, asked)
}

fn is_about_known_files(judgement: &Judgement) -> bool {
    let stopped = judgement.commands.iter().flat_map(|command| &command.effects);
    let mut stopped = stopped.filter(|effect| effect.verdict.stops()).peekable();
    stopped.peek().is_some()
        && stopped.all(|effect| {
            effect.kind.is_on_file()
                && effect.target.as_ref().is_some_and(|path| !path.contains('…'))
        })
}
