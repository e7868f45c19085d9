//! Defining automations, and reading and cancelling their runs.

use std::path::PathBuf;

use belljar_protocol::{
    Code, Error, Result,
    event::Detail,
    sandbox::{Page, SandboxSpec},
};
use belljar_sandbox::load_policy;
use belljar_store::{Counted, RunRecord, Stage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Automation, Automations, Definition, Form, Place, Run, RunStatus, Source,
    definition::check_name, place::is_repository, record::Record, schedule::Schedule,
};

/// The copy that was accepted. Its file is never read again.
#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub name: String,
    pub definition: Definition,
    text: Option<String>,
    file: Option<PathBuf>,
    updated_at: Timestamp,
}

impl Stored {
    fn hook(&self) -> Option<&str> {
        let trigger = &self.definition.trigger;
        trigger.secret().map(|_| trigger.hook.as_deref().unwrap_or(&self.name))
    }
}

impl Automations {
    /// Defines or replaces one. The caller has checked that it may name its host folders.
    pub fn put(
        &self,
        name: &str,
        definition: Definition,
        text: Option<String>,
        file: Option<PathBuf>,
    ) -> Result<Automation> {
        self.check(name, &definition)?;
        let now = Timestamp::now();
        let stored = Stored { name: name.into(), definition, text, file, updated_at: now };
        let timing = |it: &Stored| {
            let Definition { enabled, trigger, .. } = &it.definition;
            (*enabled, trigger.schedule.clone(), trigger.timezone.clone())
        };
        let earlier = self.stored(name).ok();
        if earlier.is_none() {
            self.manager.room_for(Counted::Automations)?;
        }
        let earlier = earlier.filter(|(it, _)| timing(it) == timing(&stored));
        let digest = blake3::hash(&belljar_protocol::wire::to_json(&stored.definition));
        self.note(format!("the automation {name} was defined, with the digest {digest}"))?;
        let since = earlier.map_or(now, |(_, since)| since);
        self.manager.store().put_automation(name, stored.hook(), &stored, since)?;
        self.wake();
        self.describe(stored)
    }

    pub(crate) fn check(&self, name: &str, definition: &Definition) -> Result<()> {
        check_name("name", name)?;
        definition.check()?;
        definition.policy.iter().try_for_each(|it| load_policy(self.manager.home(), it).map(drop))
    }

    pub fn get(&self, name: &str) -> Result<Automation> {
        self.describe(self.stored(name)?.0)
    }

    pub fn list(&self) -> Result<Vec<Automation>> {
        let all = self.manager.store().automations(None)?;
        all.into_iter().map(|(stored, _)| self.describe(stored)).collect()
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let store = self.manager.store();
        self.note(format!("the automation {} was removed", self.stored(name)?.0.name))?;
        store.remove_automation(name)?;
        for stage in [Stage::Queued, Stage::Active] {
            for record in store.runs_at::<Record>(stage, Some(name))? {
                store.change_run(&record.run.id, cancel)?;
            }
        }
        self.wake();
        Ok(())
    }

    /// Newest first.
    pub fn runs(&self, name: Option<&str>, after: Option<u64>, limit: usize) -> Result<Page<Run>> {
        let found = self.manager.store().runs(name, after, limit + 1)?;
        let next = found[..found.len().min(limit)].last().filter(|_| found.len() > limit);
        let next = next.map(|(seq, _)| seq.to_string());
        let items = found.into_iter().take(limit).map(|(_, record)| self.as_it_stands(record));
        Ok(Page { items: items.collect(), next })
    }

    pub fn run(&self, id: &str) -> Result<Run> {
        Ok(self.as_it_stands(self.manager.store().run(id)?.ok_or_else(|| no_run(id))?))
    }

    pub fn cancel(&self, id: &str) -> Result<Run> {
        let record = self.manager.store().change_run(id, cancel)?.ok_or_else(|| no_run(id))?;
        if !record.cancelling {
            return Err(Error::new(Code::Conflict, format_args!("run {id} has ended")));
        }
        self.note(format!("run {id} was cancelled"))?;
        self.wake();
        Ok(record.run)
    }

    pub(crate) fn stored(&self, name: &str) -> Result<(Stored, Timestamp)> {
        let all = self.manager.store().automations::<Stored>(None)?;
        let missing = || Error::not_found(format_args!("there is no automation {name:?}"));
        all.into_iter().find(|(stored, _)| stored.name == name).ok_or_else(missing)
    }

    fn note(&self, text: String) -> Result<()> {
        let recorder = self.manager.recorder_for("", &SandboxSpec::default());
        recorder.record(self.manager.actor(), None, &Detail::Notice { text }).map(drop)
    }

    fn as_it_stands(&self, Record { mut run, .. }: Record) -> Run {
        if let (RunStatus::Running, Some(sandbox)) = (run.status, &run.sandbox)
            && let Some(first) = self.manager.approvals(Some(sandbox), true).iter().flatten().next()
        {
            (run.status, run.approval) = (RunStatus::Waiting, Some(first.id.clone()));
        }
        run
    }

    fn describe(&self, stored: Stored) -> Result<Automation> {
        let hook = stored.hook().map(|hook| format!("/hooks/{hook}"));
        let Stored { name, definition, text, file, updated_at } = stored;
        let schedule = Schedule::of(&definition.trigger).ok().flatten();
        let next_run = schedule.filter(|_| definition.enabled);
        let next_run = next_run.and_then(|schedule| schedule.next(Timestamp::now()));
        let last_run = self.runs(Some(&name), None, 1)?.items.pop();
        let warnings = self.missing_secrets(&definition);
        Ok(Automation {
            name,
            definition,
            text,
            file,
            hook,
            next_run,
            last_run,
            warnings,
            updated_at,
        })
    }

    fn missing_secrets(&self, definition: &Definition) -> Vec<String> {
        let Definition { trigger, reply, tokens, repository, .. } = definition;
        let answers_on = match &reply.to {
            _ if reply.r#as == Form::None => Source::Manual,
            Some(Place::Slack { .. }) => Source::Slack,
            Some(Place::Linear { .. }) => Source::Linear,
            Some(_) => Source::Github,
            None => trigger.source,
        };
        let uses_github = [trigger.source, answers_on].contains(&Source::Github)
            || reply.r#as == Form::PullRequest && repository.as_deref().is_some_and(is_repository);
        let urls = &self.manager.settings().automations;
        let needed = [
            trigger.secret().map(|name| (name, None)),
            uses_github.then_some((&*tokens.github, Some(&*urls.github_api_url))),
            (answers_on == Source::Slack).then_some((&*tokens.slack, Some(&*urls.slack_api_url))),
            (answers_on == Source::Linear)
                .then_some((&*tokens.linear, Some(&*urls.linear_api_url))),
            tokens.git.as_deref().map(|name| (name, repository.as_deref())),
        ];
        let lack = |(name, url)| self.manager.reveal_secret(name, url).err();
        needed.into_iter().flatten().filter_map(lack).map(|error| error.message).collect()
    }
}

fn cancel(record: &mut Record) {
    record.cancelling |= record.stage() != Stage::Ended;
    if record.stage() == Stage::Queued {
        record.end(RunStatus::Cancelled);
    }
}

fn no_run(id: &str) -> Error {
    Error::not_found(format_args!("there is no run {id:?}"))
}
