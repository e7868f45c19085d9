//! Making, forking and deleting conversations.

use std::{fs, sync::Arc};

use belljar_protocol::{
    Code, Error, Result,
    conversation::{BUILT_IN, Budget, Conversation, Entry, NewConversation, Status, Usage},
    draft::Fork,
    random_id,
    sandbox::{SandboxInfo, SandboxSpec, State},
};
use belljar_store::{ConversationRecord, Counted};
use jiff::Timestamp;

use super::{Conversations, check_message, history::History, live::Live, title_of};
use crate::agents;

/// How long a new conversation's own sandbox exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tenure {
    /// Until the conversation is deleted.
    Lasting,
    /// As under `belljar run`: it has the project's home and packages, and ends with this process.
    /// Whoever goes on with the conversation makes it again.
    Run,
    /// It exists already, as `share`, and yet goes with the conversation.
    Given,
}

impl Conversations {
    pub async fn create(&self, mut new: NewConversation, tenure: Tenure) -> Result<Conversation> {
        new.message.as_deref().map(|text| check_message("message", text)).transpose()?;
        if new.sandbox.is_some() && new.share.is_some() {
            return Err(Error::invalid("share", "give either `share` or `sandbox`"));
        }
        if tenure == Tenure::Run {
            new.sandbox = new.sandbox.map(|spec| self.manager.bring_project(spec)).transpose()?;
        }
        match self.machine_for(&new)? {
            Some(machine) => self.create_far(machine, new).await,
            None => self.create_here(new, tenure).await,
        }
    }

    async fn create_here(&self, new: NewConversation, tenure: Tenure) -> Result<Conversation> {
        let NewConversation { message, agent, model, mode, sandbox, share, budget, title, labels } =
            new;
        let settings = &self.manager.settings().agent;
        let mut info = Conversation {
            id: random_id(6),
            title: title.as_deref().map(title_of).unwrap_or_default(),
            agent: agent.unwrap_or_else(|| BUILT_IN.into()),
            model,
            mode: mode.unwrap_or(settings.mode),
            sandbox: String::new(),
            shared: share.is_some() && tenure != Tenure::Given,
            workspace: None,
            draft: false,
            status: Status::Idle,
            stop: None,
            budget: within(budget, settings.budget())?,
            usage: Usage::default(),
            labels,
            created_at: Timestamp::now(),
            updated_at: Timestamp::now(),
        };
        let mut spec = sandbox.unwrap_or_default();
        // A copy has the only trace of its changes, so it outlasts the process.
        let tenure = if spec.imports() { Tenure::Lasting } else { tenure };
        agents::prepare(&self.manager, &mut info, share.is_none().then_some(&mut spec)).await?;
        self.forget_old()?;
        self.manager.room_for(Counted::Conversations)?;

        let after = self.manager.store().last_seq()?;
        let alone = match spec.mounted() {
            Some(_) => Some(self.shared.mounting.lock().await),
            None => None,
        };
        spec.draft |= self.is_occupied(&spec)?;
        let run = (tenure == Tenure::Run && !spec.draft && !info.shared).then(|| spec.clone());
        let sandbox = match (share, tenure) {
            (Some(id), _) => self.manager.inspect(&id)?,
            (None, Tenure::Lasting | Tenure::Given) => self.manager.create(spec, None).await?,
            (None, Tenure::Run) if spec.draft => {
                self.manager.create_draft_for_run(spec, false).await?
            }
            (None, Tenure::Run) => self.manager.create_for_run(spec, false).await?,
        };
        let live = self.add(ConversationRecord { info, after, run }, sandbox).await?;
        drop(alone);
        if let Some(text) = message {
            self.send(&live.id, text).await?;
        }
        self.get(&live.id)
    }

    /// A copy of the conversation in a fork of its sandbox: as both stand, or as they were
    /// `before` the message or step that this `seq` belongs to.
    pub async fn fork(&self, id: &str, before: Option<u64>) -> Result<Conversation> {
        if let Some(far) = self.far(id)? {
            return far.fork(before).await;
        }
        let (source, _gate) = self.enter(id).await?;
        if *source.working.borrow() {
            return Err(Error::new(Code::Conflict, "it is running; pause or interrupt it first"));
        }
        self.manager.room_for(Counted::Conversations)?;
        source.wake_sandbox().await?;
        let record = source.state().record.clone();
        let (entries, checkpoint) = match before {
            Some(seq) => self.before(&record, seq).await?,
            None => (source.state().history.entries.clone(), None),
        };
        let info = record.info;
        let after = self.manager.store().last_seq()?;
        let sandbox = self.manager.fork_at(&info.sandbox, Fork::default(), checkpoint).await?;
        let info = Conversation {
            id: random_id(6),
            shared: false,
            status: Status::Idle,
            usage: Usage::default(),
            created_at: Timestamp::now(),
            ..info
        };
        let fork = self.add(ConversationRecord { info, after, run: None }, sandbox).await?;
        for entry in entries {
            let is_message = matches!(entry, Entry::Message { .. });
            fork.emit(entry)?;
            if is_message {
                fork.take_messages()?;
            }
        }
        fork.close_calls("This call had no result when the conversation was forked.")?;
        fork.emit(Entry::Forked { from: id.into() })?;
        self.get(&fork.id)
    }

    /// Deletes its own sandbox too, which as a draft with unapplied changes needs `force`. Its events
    /// stay in the log until retention drops them.
    pub async fn delete(&self, id: &str, force: bool) -> Result<()> {
        if let Some(far) = self.far(id)? {
            return far.delete(force).await;
        }
        let (live, _gate) = self.enter(id).await?;
        live.interrupt().await;
        live.swap_driver(None);
        let info = live.state().record.info.clone();
        let others = self.manager.store().conversations()?;
        let is_used =
            others.iter().any(|other| other.info.sandbox == info.sandbox && other.info.id != id);
        if !info.shared && !is_used {
            match self.manager.delete(&info.sandbox, force).await {
                Err(error) if error.code != Code::NotFound => return Err(error),
                _ => {}
            }
        }
        self.forget(id)?;
        self.release(&live);
        self.signals(id).send(super::stream::Signal::Logged).ok();
        Ok(())
    }

    async fn add(&self, mut record: ConversationRecord, sandbox: SandboxInfo) -> Result<Arc<Live>> {
        let SandboxInfo { id, workspace, draft, mut warnings, .. } = sandbox;
        record.info = Conversation { sandbox: id, workspace, draft, ..record.info };
        let (info, store) = (&record.info, self.manager.store());
        let lock = self.take_lock(&info.id).await?;
        store.pin(&holder(&info.id), &info.sandbox, record.after + 1, None)?;
        store.put_conversation(&record)?;
        let live = self.keep(record, History::default(), lock)?;
        let shortfalls = self.manager.shortfalls();
        warnings.retain(|warning| !shortfalls.contains(warning));
        warnings.into_iter().try_for_each(|text| live.emit(Entry::Notice { text }))?;
        Ok(live)
    }

    /// Whether another conversation's running sandbox has the project mounted.
    fn is_occupied(&self, spec: &SandboxSpec) -> Result<bool> {
        let Some(project) = spec.mounted().and_then(|path| path.canonicalize().ok()) else {
            return Ok(false);
        };
        Ok(self.manager.store().conversations()?.iter().map(|record| &record.info).any(|other| {
            other.workspace.as_ref() == Some(&project)
                && !other.draft
                && self.manager.inspect(&other.sandbox).is_ok_and(|it| it.state == State::Running)
        }))
    }

    /// Those that have no sandbox left and were last used before the log's age limit.
    fn forget_old(&self) -> Result<()> {
        let age = self.manager.settings().log.max_age.0;
        let Some(limit) = Timestamp::now().checked_sub(age).ok().filter(|_| !age.is_zero()) else {
            return Ok(());
        };
        for ConversationRecord { info, .. } in self.manager.store().conversations()? {
            if info.updated_at < limit && self.manager.store().sandbox(&info.sandbox)?.is_none() {
                self.forget(&info.id)?;
            }
        }
        Ok(())
    }

    fn forget(&self, id: &str) -> Result<()> {
        self.manager.store().unpin(&holder(id))?;
        self.manager.store().remove_conversation(id)?;
        fs::remove_file(self.lock_path(id)).ok();
        Ok(())
    }
}

fn holder(id: &str) -> String {
    format!("conversation:{id}")
}

/// `asked`, with the gaps filled from `default`.
pub fn within(asked: Budget, default: Budget) -> Result<Budget> {
    let budget = Budget {
        steps: asked.steps.or(default.steps),
        cost: asked.cost.or(default.cost),
        time: asked.time.or(default.time),
    };
    let empty = [
        ("budget.steps", budget.steps == Some(0)),
        ("budget.cost", budget.cost.is_some_and(|cost| !cost.is_finite() || cost <= 0.0)),
        ("budget.time", budget.time.is_some_and(|time| time.0.is_zero())),
    ];
    match empty.into_iter().find(|(_, is_empty)| *is_empty) {
        Some((field, _)) => Err(Error::invalid(field, "it must be more than 0")),
        None => Ok(budget),
    }
}
