//! A run as one turn of a conversation.

use belljar_protocol::{
    Error, Result,
    conversation::{Entry, Status, Stop, Update, Usage},
    event::{Detail, Event},
};
use futures_util::TryStreamExt;

use super::Job;
use crate::{event::text_at, record::Phase, template::render};

const PAGE: usize = 1000;
/// A review's comment comes with its place.
const LINE: &str = " on {{ payload.comment.path }}:{{ payload.comment.line }}";

/// What the log says of the run's message and the turn that answers it.
#[derive(Default)]
struct Progress {
    is_sent: bool,
    is_heard: bool,
    reply: String,
    usage: Usage,
    end: Option<(Stop, Option<String>)>,
}

impl Progress {
    fn add(&mut self, event: Event, actor: &str) {
        let Detail::Conversation { entry, .. } = event.detail else { return };
        match entry {
            Entry::Message { .. } => self.is_sent |= event.actor == actor,
            _ if !self.is_sent || self.end.is_some() => {}
            Entry::Heard => self.is_heard = true,
            Entry::Reply { text } => self.reply = text,
            Entry::Usage(usage) => self.usage += usage,
            Entry::TurnEnded { stop: Stop::Paused, .. } => {}
            // A turn that someone else began can end before the message is heard.
            Entry::TurnEnded { stop, error, .. } if self.is_heard || stop != Stop::Finished => {
                self.end = Some((stop, error));
            }
            _ => {}
        }
    }
}

impl Job {
    pub(super) async fn take_turn(&mut self) -> Result<()> {
        let (Phase::Working { mut after, follows_up }, Some(id)) =
            (self.record.phase, self.record.run.conversation.clone())
        else {
            return Err(Error::failed("the run has no conversation"));
        };
        // Read first: if it was idle and the log then has no end, nobody is taking the turn.
        let was_idle = self.conversations.get(&id)?.status == Status::Idle;
        let (mut progress, mut is_behind) = (Progress::default(), self.is_resumed);
        while is_behind {
            let page = self.conversations.events(&id, after, PAGE).await?;
            page.events.into_iter().for_each(|event| progress.add(event, self.manager.actor()));
            (after, is_behind) = (page.next.max(after), !page.is_last);
        }
        if !progress.is_sent {
            self.conversations.send(&id, self.message(follows_up)).await?;
        } else if was_idle && progress.end.is_none() {
            self.conversations.resume(&id).await?;
        }
        let outcome = self.attend(self.follow(&id, after, &mut progress)).await;
        let Progress { reply, usage, end, .. } = progress;
        self.save(|record| {
            record.run.usage = usage;
            record.run.answer = Some(reply).filter(|reply| !reply.trim().is_empty());
        })?;
        outcome?;
        let cause = match end {
            Some((Stop::Finished, _)) => return Ok(()),
            Some((_, Some(error))) => return Err(Error::failed(error)),
            Some((Stop::StepBudget, _)) => "the agent used up its steps",
            Some((Stop::CostBudget, _)) => "the agent used up its money",
            Some((Stop::TimeBudget, _)) => "the agent used up its time",
            Some((Stop::Stuck, _)) => "the agent kept repeating itself",
            Some((Stop::Refused, _)) => "the model declined",
            Some(_) => "the agent was interrupted",
            None => "the conversation was deleted",
        };
        Err(Error::failed(cause))
    }

    async fn follow(&self, id: &str, after: u64, progress: &mut Progress) -> Result<()> {
        let mut updates = self.conversations.stream(id, after)?;
        while progress.end.is_none()
            && let Some(update) = updates.try_next().await?
        {
            if let Update::Event(event) = update {
                progress.add(*event, self.manager.actor());
            }
        }
        Ok(())
    }

    fn message(&self, follows_up: bool) -> String {
        let event = &self.event;
        let line = if text_at(&event.payload, &["/comment/path"]).is_empty() { "" } else { LINE };
        let comment = render(&["{{ sender }} wrote", line, ":\n\n{{ text }}"].concat(), event);
        match render(self.definition.prompt.as_deref().unwrap_or_default(), event) {
            _ if follows_up => comment,
            prompt if event.is_comment && !prompt.contains(&render("{{ text }}", event)) => {
                format!("{prompt}\n\n{comment}")
            }
            prompt => prompt,
        }
    }

    /// Frees the sandbox's memory until the next follow-up, unless a person is using it.
    pub(super) async fn rest(&self, id: &str) {
        if self.conversations.get(id).is_ok_and(|it| it.status == Status::Idle) {
            self.manager.stop(self.sandbox()).await.ok();
        }
    }
}
