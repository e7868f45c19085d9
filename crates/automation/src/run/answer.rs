//! Posting a run's answer, and the approvals that it waits for.

use std::{collections::HashSet, convert::Infallible, future::pending};

use belljar_protocol::{Error, Result, approval::Approval, text::fenced};

use super::{Checkout, Job};
use crate::{
    Form, Place, Run,
    record::Phase,
    services::{Post, github, text},
    template::render,
};

impl Job {
    fn place(&self) -> Option<&Place> {
        self.definition.place_for(&self.event)
    }

    fn post<'a>(&self, key: &'a str, text: &'a str) -> Post<'a> {
        Post { key, text, may_exist: self.is_resumed }
    }

    /// Returns a link to it, if there is a place for it and that gives one.
    async fn comment(&self, post: Post<'_>) -> Result<Option<String>> {
        let Some(place) = self.place() else { return Ok(None) };
        let posting = self.means.services.comment(&self.definition.tokens, place, post);
        self.unless_cancelled(posting).await
    }

    pub(super) async fn answer(&mut self) -> Result<()> {
        let (id, form) = (self.record.run.id.clone(), self.definition.reply.r#as);
        let (mut text, mut failure) = (self.wording(), None);
        let mut has_failed = self.record.run.error.is_some();
        if form == Form::PullRequest && !has_failed {
            match self.propose(&text).await {
                Ok(Some(link)) => {
                    text += &format!("\n\nThe changes are in {link}");
                    self.note_link(Some(link))?;
                }
                Ok(None) => text += "\n\nNo files were changed.",
                Err(error) => {
                    text += &format!("\n\nThe changes could not be proposed. See run {id}.");
                    (failure, has_failed) = (Some(error), true);
                }
            }
        }
        if has_failed || !self.definition.reply.only_failures {
            let is_first = self.record.phase == Phase::Answering { follows_up: false };
            if let Some(Place::Issue { repository, number }) = self.place()
                && (form == Form::Review && self.event.is_pull_request && is_first && !has_failed)
            {
                let api = self.means.services.github(&self.definition.tokens);
                let pull = format!("/repos/{repository}/pulls/{number}");
                let commit = self.record.checkout.as_ref().and_then(|it| it.commit.as_deref());
                let review = github::review(api, &pull, commit, self.post(&id, &text));
                let link;
                (link, text) = self.unless_cancelled(review).await?;
                self.note_link(Some(link))?;
            }
            if !text.is_empty() {
                let link = self.comment(self.post(&id, &text)).await?;
                self.note_link(link)?;
            }
        }
        failure.map_or(Ok(()), Err)
    }

    fn note_link(&mut self, link: Option<String>) -> Result<()> {
        match link.filter(|link| link.starts_with("http") && !self.record.run.posted.contains(link))
        {
            Some(link) => self.save(|record| record.run.posted.push(link)),
            None => Ok(()),
        }
    }

    /// An error's text stays in the history: it can name hosts and accounts, and the place may be public.
    fn wording(&self) -> String {
        let Run { id, automation, answer, error, exit_code, .. } = &self.record.run;
        let output = answer.as_deref().filter(|it| !it.is_empty()).map(fenced);
        match (exit_code, error, answer) {
            (Some(code), ..) => {
                let output = output.unwrap_or_default();
                format!("`{automation}` exited with code {code}.\n\n{output}")
            }
            (None, Some(_), _) => {
                format!("`{automation}` could not finish. Run {id} has the reason.")
            }
            (None, None, Some(answer)) => answer.clone(),
            (None, None, None) => format!("`{automation}` has finished."),
        }
    }

    /// Returns the link to the pull request, unless there is nothing new to push.
    async fn propose(&self, description: &str) -> Result<Option<String>> {
        let run = &self.record.run;
        let Some(checkout @ Checkout { repository: Some(repository), .. }) = &self.record.checkout
        else {
            return Err(Error::failed("no repository on GitHub was cloned"));
        };
        let title = self.definition.reply.title.as_ref().map(|title| render(title, &self.event));
        let title = title.filter(|title| !title.trim().is_empty());
        let title = title.unwrap_or_else(|| format!("{}: {}", run.automation, run.title));
        let title = text::hide_mentions(&title.split_whitespace().collect::<Vec<_>>().join(" "));
        if !self.push(checkout, &title).await? {
            return Ok(None);
        }
        let api = self.means.services.github(&self.definition.tokens);
        let open = async {
            let base = match &checkout.base {
                Some(base) => base.clone(),
                None => github::base_branch(api, repository, checkout.pull).await?,
            };
            let text = format!("{description}\n\n{}", self.event.url);
            let post = self.post(&run.id, &text);
            github::pull_request(api, repository, (&checkout.branch, &base), &title, post).await
        };
        let (number, link) = self.unless_cancelled(open).await?;
        if let Some(thread) = &run.thread {
            let place = Place::Issue { repository: repository.clone(), number };
            self.manager.store().link_thread(&run.automation, &place.to_string(), thread)?;
        }
        Ok(Some(link))
    }

    pub(super) async fn announce_approvals(&self) -> Infallible {
        let mut told = HashSet::new();
        let mut log = self.manager.watch_log().ok().filter(|_| self.place().is_some());
        while let Some(log) = &mut log {
            if let Some(mut requests) = self.manager.pending(self.sandbox()) {
                loop {
                    let waiting = requests.borrow_and_update().clone();
                    for request in waiting {
                        if told.insert(request.id.clone()) {
                            self.announce(&request).await;
                        }
                    }
                    if requests.changed().await.is_err() {
                        break;
                    }
                }
            }
            // It is not running, or not here. Its start, or its request, will be in the log.
            for request in self.manager.approvals(Some(self.sandbox()), true).unwrap_or_default() {
                if told.insert(request.id.clone()) {
                    self.announce(&request).await;
                }
            }
            if log.changed().await.is_err() {
                break;
            }
        }
        pending().await
    }

    /// What is asked for is shown only to those who can sign in.
    async fn announce(&self, Approval { id, expires_at, .. }: &Approval) {
        let text = format!(
            "`{}` is waiting for approval until {} UTC: {}/#/approvals/{id}\n\n\
             On the server, `belljar approvals` shows the request and `belljar approve {id}` grants it.",
            self.record.run.automation,
            expires_at.strftime("%H:%M"),
            self.means.url,
        );
        if let Err(error) = self.comment(Post { key: id, text: &text, may_exist: false }).await {
            tracing::warn!("run {}: request {id} was not announced: {error}", self.record.run.id);
        }
    }
}
