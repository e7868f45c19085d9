//! One run, from the queue to its answer. Its phase is stored, so that a server which takes it up
//! after a crash repeats only what is safe to repeat.

mod answer;
mod command;
mod git;
mod turn;

use std::{sync::Arc, time::Duration};

use belljar_agent::{Conversations, Tenure};
use belljar_protocol::{
    Code, Error, Result, Span,
    conversation::{Budget, NewConversation},
    sandbox::{Labels, SandboxSpec},
};
use belljar_sandbox::{Manager, redacted};
use tokio_util::sync::CancellationToken;

pub use self::git::{Checkout, OWN_BRANCHES};
use crate::{
    Definition, RunStatus, Source, blocking,
    event::Event,
    filter,
    place::is_repository,
    record::{Input, Phase, Record},
    services::{Services, github},
};

/// On the sandboxes and conversations of runs. Its value is the automation's name.
pub const LABEL: &str = "automation";
const RUN_LABEL: &str = "run";
const USUAL_TIME: Span = Span(Duration::from_hours(1));
/// How long another machine keeps a command's sandbox for a server that does not come back.
const LONGEST_ABSENCE: Duration = Duration::from_hours(7 * 24);

/// What all runs share.
pub struct Means {
    pub manager: Manager,
    pub conversations: Conversations,
    pub services: Services,
    /// Where people reach this server.
    pub url: String,
}

struct Job {
    means: Arc<Means>,
    /// These act as `automation:NAME/RUN`.
    manager: Manager,
    conversations: Conversations,
    definition: Definition,
    event: Event,
    record: Record,
    /// Whether an earlier server began it.
    is_resumed: bool,
    cancelled: CancellationToken,
}

/// An error means that the run's end could not be stored.
pub async fn carry_out(
    means: Arc<Means>,
    record: Record,
    is_resumed: bool,
    cancelled: CancellationToken,
) -> Result<()> {
    let Input { definition, event } = means.manager.store().run_input(&record.run.id)?;
    let actor = format!("automation:{}/{}", record.run.automation, record.run.id);
    let manager = means.manager.acting_as(&actor);
    let conversations = means.conversations.through(manager.clone());
    let mut job =
        Job { means, manager, conversations, definition, event, record, is_resumed, cancelled };
    let outcome = job.proceed().await;
    job.tidy().await;
    let is_cancelled = job.cancelled.is_cancelled();
    job.save(|record| {
        if record.run.conversation.is_none() {
            record.run.sandbox = None;
        }
        let status = match outcome {
            Err(_) if is_cancelled => RunStatus::Cancelled,
            Ok(status) => status,
            Err(error) => {
                let earlier = record.run.error.take().map(|it| it + "; ").unwrap_or_default();
                record.run.error = Some(redacted(&format!("{earlier}{error}")));
                RunStatus::Failed
            }
        };
        record.end(status);
    })
}

impl Job {
    async fn proceed(&mut self) -> Result<RunStatus> {
        let begins_here = self.record.phase == Phase::Preparing;
        if begins_here && let Some(reason) = self.unless_cancelled(self.objection()).await? {
            self.save(|record| record.run.error = Some(reason))?;
            return Ok(RunStatus::Skipped);
        }
        if !matches!(self.record.phase, Phase::Answering { .. }) {
            let failure = self.work(begins_here).await.err();
            self.unless_cancelled(async { Ok(()) }).await?;
            self.save(|record| {
                record.run.error = failure.map(|error| redacted(&error.to_string()));
                let follows_up = matches!(record.phase, Phase::Working { follows_up: true, .. });
                record.phase = Phase::Answering { follows_up };
            })?;
        }
        self.answer().await?;
        Ok(if self.record.run.error.is_none() { RunStatus::Succeeded } else { RunStatus::Failed })
    }

    /// Why GitHub's sender may not start it. Other sources were settled on delivery.
    async fn objection(&self) -> Result<Option<String>> {
        let (Definition { trigger, tokens, sandbox, .. }, Event { sender, repository, .. }) =
            (&self.definition, &self.event);
        if self.record.run.source != Source::Github || filter::is_named(trigger, &self.event) {
            return Ok(None);
        }
        let api = self.means.services.github(tokens);
        // A sandbox that has the token can post without Belljar's mark.
        let lent = [&sandbox.secrets, &self.manager.settings().sandbox.secrets];
        if lent.iter().any(|it| it.contains(&tokens.github))
            && github::own_login(api).await? == *sender
        {
            return Ok(Some(format!("{sender} owns the token, and `users` does not name them")));
        }
        let may = filter::is_admitted(trigger, &self.event)
            || is_repository(repository)
                && github::is_collaborator(api, repository, sender).await?;
        Ok((!may).then(|| format!("{sender} cannot write to {repository}")))
    }

    async fn work(&mut self, begins_here: bool) -> Result<()> {
        if begins_here {
            self.prepare().await?;
        }
        match self.definition.command.clone() {
            None => self.take_turn().await,
            Some(command) if begins_here => self.run_command(&command).await,
            Some(_) => Err(Error::failed(
                "Belljar was stopped before the command had a result. It was not repeated",
            )),
        }
    }

    /// Makes or finds the sandbox, and fetches the repository into it.
    async fn prepare(&mut self) -> Result<()> {
        if self.is_resumed {
            self.tidy().await;
        }
        let earlier = self.earlier_in_thread()?;
        let follows_up = earlier.is_some() && self.event.is_comment;
        let name = &self.record.run.automation;
        let planned = Checkout::plan(&self.manager, &self.definition, &self.event, name)?;
        let checkout = match earlier.as_ref().and_then(|earlier| earlier.checkout.clone()) {
            Some(first) if follows_up => {
                let same = planned.filter(|it| it.pull.is_some() && it.pull == first.pull);
                let revision = same.map_or(first.revision, |it| it.revision);
                Some(Checkout { revision, ..first })
            }
            Some(Checkout { branch, .. }) => planned.map(|it| Checkout { branch, ..it }),
            None => planned,
        };
        let (conversation, sandbox) = match earlier {
            Some(Record { run, .. }) => (run.conversation, run.sandbox.unwrap_or_default()),
            None => self.create().await?,
        };
        self.save(|record| (record.run.sandbox, record.checkout) = (Some(sandbox), checkout))?;
        self.check_out().await?;
        let after = self.manager.store().last_seq()?;
        self.save(|record| {
            record.run.conversation = conversation;
            record.phase = Phase::Working { after, follows_up };
        })?;
        let manager = self.manager.clone();
        blocking(move || manager.store().sync()).await
    }

    /// The thread's latest run whose conversation is still there.
    fn earlier_in_thread(&self) -> Result<Option<Record>> {
        let run = &self.record.run;
        let (Some(thread), Some(_)) = (&run.thread, &self.definition.prompt) else {
            return Ok(None);
        };
        let goes_on = |id: &String| {
            self.conversations.get(id).is_ok_and(|it| self.manager.inspect(&it.sandbox).is_ok())
        };
        let all = self.manager.store().runs_in::<Record>(&run.automation, thread)?;
        Ok(all.into_iter().find(|other| other.run.conversation.as_ref().is_some_and(goes_on)))
    }

    /// Returns the ids of the conversation, if there is one, and of the sandbox.
    async fn create(&self) -> Result<(Option<String>, String)> {
        let Definition { agent, model, project, policy, sandbox, prompt, budget, .. } =
            self.definition.clone();
        // They were resolved when the automation was accepted, and a workload can put a link there.
        for folder in project.iter().chain(sandbox.mounts.iter().map(|mount| &mount.source)) {
            if folder.canonicalize().is_ok_and(|real| real != *folder) {
                return Err(Error::refused(format_args!(
                    "{} now leads elsewhere",
                    folder.display()
                )));
            }
        }
        let labels = sandbox.labels.clone().into_iter().chain(self.labels()).collect();
        let spec =
            SandboxSpec { draft: project.is_some(), workspace: project, policy, labels, ..sandbox };
        let mut spec = self.manager.bring_project(spec)?;
        if prompt.is_none() {
            if self.manager.machine_for(&spec)?.is_some() {
                // A sandbox that stops forgets the command's output.
                spec.idle_timeout.get_or_insert(Span(Duration::ZERO));
                spec.lifetime
                    .get_or_insert(Span(self.time_limit().0.saturating_add(LONGEST_ABSENCE)));
            }
            return Ok((None, self.manager.create(spec, None).await?.id));
        }
        let new = NewConversation {
            agent,
            model,
            sandbox: Some(spec),
            budget: Budget { time: Some(self.time_limit()), ..budget },
            title: Some(format!("{}: {}", self.record.run.automation, self.record.run.title)),
            labels: self.labels(),
            ..NewConversation::default()
        };
        let made = self.conversations.create(new, Tenure::Lasting).await?;
        Ok((Some(made.id), made.sandbox))
    }

    /// Stops the conversation's sandbox, and deletes all else that the run made.
    async fn tidy(&self) {
        let run = &self.record.run;
        let kept = run.conversation.as_ref().and(run.sandbox.as_ref());
        if let Some(conversation) = &run.conversation {
            if self.cancelled.is_cancelled() {
                self.conversations.interrupt(conversation).await.ok();
            }
            self.rest(conversation).await;
        } else if self.definition.prompt.is_some() {
            for made in self.conversations.list().unwrap_or_default() {
                if made.labels.get(RUN_LABEL) == Some(&run.id) {
                    self.conversations.delete(&made.id, true).await.ok();
                }
            }
        }
        for made in self.manager.list(&self.labels()).unwrap_or_default() {
            if Some(&made.id) != kept
                && let Err(error) = self.manager.delete(&made.id, true).await
            {
                tracing::warn!("run {}: sandbox {} stays: {error}", run.id, made.id);
            }
        }
    }

    fn labels(&self) -> Labels {
        let run = &self.record.run;
        Labels::from([(LABEL.into(), run.automation.clone()), (RUN_LABEL.into(), run.id.clone())])
    }

    fn time_limit(&self) -> Span {
        self.definition.budget.time.or(self.manager.settings().agent.max_time).unwrap_or(USUAL_TIME)
    }

    fn sandbox(&self) -> &str {
        self.record.run.sandbox.as_deref().unwrap_or_default()
    }

    fn save(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let saved = self.manager.store().change_run(&self.record.run.id, change)?;
        self.record = saved.ok_or_else(|| Error::not_found("the run has gone"))?;
        Ok(())
    }

    /// For waits that can be dropped. Making a sandbox cannot, as `tidy` would miss it.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cancelled.cancelled() => Err(Error::new(Code::Conflict, "it was cancelled")),
            outcome = work => outcome,
        }
    }

    /// Also announces the approvals that `work` waits for.
    async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = self.unless_cancelled(Box::pin(work)) => outcome,
            never = Box::pin(self.announce_approvals()) => match never {},
        }
    }
}
