//! Where an editor's conversations run: in this process, or on a server.

use belljar_protocol::{
    Result,
    approval::AnswerApproval,
    conversation::{Conversation, NewConversation, Sent, Status, Update},
    event::Event,
};
use belljar_sandbox::Manager;
use futures_util::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use serde::de::IgnoredAny;
use serde_json::json;

use super::remote::Remote;
use crate::{Conversations, Tenure};

#[derive(Clone)]
pub enum Backend {
    Local(Manager, Conversations),
    Remote(Remote),
}

impl Backend {
    pub(super) async fn create(&self, new: NewConversation) -> Result<Conversation> {
        match self {
            Self::Local(_, all) => all.create(new, Tenure::Run).await,
            Self::Remote(server) => server.post(&["conversations"], json!(new)).await,
        }
    }

    pub(super) async fn get(&self, id: &str) -> Result<Conversation> {
        match self {
            Self::Local(_, all) => all.get(id),
            Self::Remote(server) => server.get(&["conversations", id]).await,
        }
    }

    pub(super) async fn list(&self) -> Result<Vec<Conversation>> {
        match self {
            Self::Local(_, all) => all.list(),
            Self::Remote(server) => server.all(&["conversations"]).await,
        }
    }

    pub(super) async fn past(&self, id: &str) -> Result<Vec<Event>> {
        match self {
            Self::Local(_, all) => all.replay(id)?.try_collect().await,
            Self::Remote(server) => server.all(&["conversations", id, "events"]).await,
        }
    }

    /// Returns what follows the message.
    pub(super) async fn send(
        &self,
        id: &str,
        text: String,
    ) -> Result<BoxStream<'static, Result<Update>>> {
        // The stream comes first, as the first pieces of the answer are not kept for latecomers.
        let (updates, seq) = match self {
            Self::Local(manager, all) => {
                (all.stream(id, manager.store().last_seq()?)?, all.send(id, text).await?)
            }
            Self::Remote(server) => {
                let (updates, path) = (server.follow(id).await?, ["conversations", id, "messages"]);
                (updates, server.post::<Sent>(&path, json!({ "text": text })).await?.seq)
            }
        };
        // An editor has no other way to end a pause, and would wait for ever.
        if self.get(id).await?.status == Status::Paused {
            self.resume(id).await?;
        }
        let is_later = move |update: &Update| !matches!(update, Update::Event(it) if it.seq <= seq);
        Ok(updates.try_filter(move |update| ready(is_later(update))).boxed())
    }

    async fn resume(&self, id: &str) -> Result<Conversation> {
        match self {
            Self::Local(_, all) => all.resume(id).await,
            Self::Remote(server) => server.post(&["conversations", id, "resume"], json!({})).await,
        }
    }

    pub(super) async fn interrupt(&self, id: &str) -> Result<Conversation> {
        match self {
            Self::Local(_, all) => all.interrupt(id).await,
            Self::Remote(server) => {
                server.post(&["conversations", id, "interrupt"], json!({})).await
            }
        }
    }

    pub(super) async fn answer(&self, answer: AnswerApproval) -> Result<()> {
        match self {
            Self::Local(manager, _) => manager.answer(answer).await.map(drop),
            Self::Remote(server) => {
                let choice = json!({ "choice": answer.choice });
                server.post(&["approvals", &answer.id], choice).await.map(|_: IgnoredAny| ())
            }
        }
    }

    /// Stops an idle conversation's sandbox, which would make the project's next one a draft.
    pub(super) async fn put_to_rest(&self, id: &str) -> Result<()> {
        let Conversation { sandbox, status: Status::Idle, shared: false, draft: false, .. } =
            self.get(id).await?
        else {
            return Ok(());
        };
        match self {
            Self::Local(manager, _) => drop(manager.finish(&sandbox).await),
            Self::Remote(server) => {
                server.post::<IgnoredAny>(&["sandboxes", &sandbox, "stop"], json!({})).await?;
            }
        }
        Ok(())
    }
}
