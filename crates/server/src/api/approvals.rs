//! `/api/approvals`: what waits for a person. Only an [`Admin`] answers, so an agent that holds its
//! sandbox's key cannot approve its own requests.

use axum::{Json, body::Body};
use belljar_protocol::{
    Error,
    Method::{Get, Post},
    Result,
    approval::{AnswerApproval, Approval, ApprovalState, Choice},
    sandbox::Page,
    verdict::Risk,
};
use belljar_sandbox::redacted;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{MAX_PAGE, Managed, page_size};
use crate::{
    auth::Admin,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::{self, Query},
};

const MAX_BODY: usize = 64 << 10;

pub fn add_routes(endpoints: &mut Endpoints) {
    const ONE: &str = "/api/approvals/{id}";
    let about = "List the requests that wait for approval, oldest first.";
    endpoints.add(
        Endpoint::new("approvals.list", Get, "/api/approvals", about)
            .parameters::<Listing>()
            .reply::<Page<Approval>>(),
        list,
    );
    let one =
        |name, method, path, about| Endpoint::new(name, method, path, about).reply::<Approval>();
    endpoints.add(one("approvals.inspect", Get, ONE, "Describe a request."), inspect);
    endpoints.add(
        one("approvals.answer", Post, ONE, "Answer a request.").parameters::<Decision>(),
        async |managed, body| settle(managed, read(body).await?).await,
    );
    endpoints.add(
        one("approvals.approve", Post, "/api/approvals/{id}/approve", "Approve a request once.")
            .parameters::<Remark>(),
        async |managed, body| settle(managed, read::<Remark>(body).await?.on(Choice::Once)).await,
    );
    endpoints.add(
        one("approvals.deny", Post, "/api/approvals/{id}/deny", "Deny a request.")
            .parameters::<Remark>(),
        async |managed, body| settle(managed, read::<Remark>(body).await?.on(Choice::Deny)).await,
    );
    let about = "Answer several requests alike. If the risk of one is not low, none is answered.";
    endpoints.add(
        Endpoint::new("approvals.batch", Post, "/api/approvals/batch", about)
            .parameters::<Batch>()
            .reply::<Settled>(),
        batch,
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listing {
    sandbox: Option<String>,
    /// Also those that were answered, expired or withdrawn.
    #[serde(default)]
    all: bool,
    /// The `next` of the page before.
    after: Option<String>,
    /// The most items in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Decision {
    choice: Choice,
    /// For the agent.
    note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Remark {
    /// For the agent.
    note: Option<String>,
}

impl Remark {
    fn on(self, choice: Choice) -> Decision {
        Decision { choice, note: self.note }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    ids: Vec<String>,
    choice: Choice,
    /// For the agent.
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Settled {
    /// Each request as it now stands. One that had ended already is unchanged.
    items: Vec<Approval>,
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T> {
    parameters::from_fields(parameters::json_fields(body, MAX_BODY).await?)
}

/// Sorts as requests are listed, and stays valid when its own request is gone.
fn position(approval: &Approval) -> String {
    format!("{:015}-{}", approval.requested_at.as_millisecond(), approval.id)
}

async fn list(
    admin: Admin,
    Query(Listing { sandbox, all, after, limit }): Query<Listing>,
) -> Answer<Json<Page<Approval>>> {
    let size = page_size(limit).map_err(Failure::in_query)?;
    admin.manager.catch_up().await;
    let found = admin.manager.approvals(sandbox.as_deref(), !all)?;
    let mut rest = found.iter().filter(|approval| Some(position(approval)) > after);
    let items: Vec<_> = rest.by_ref().take(size).map(redacted).collect();
    let next = rest.next().and(items.last()).map(position);
    Ok(Json(Page { items, next }))
}

async fn inspect(Managed(id, admin): Managed) -> Answer<Json<Approval>> {
    Ok(Json(redacted(&admin.manager.approval(&id)?)))
}

async fn settle(Managed(id, admin): Managed, decision: Decision) -> Answer<Json<Approval>> {
    let Decision { choice, note } = decision;
    if admin.manager.approval(&id).is_err() {
        admin.manager.catch_up().await;
    }
    Ok(Json(redacted(&admin.manager.answer(AnswerApproval { id, choice, note }).await?)))
}

async fn batch(Admin { manager, .. }: Admin, body: Body) -> Answer<Json<Settled>> {
    let Batch { ids, choice, note } = read(body).await?;
    for id in &ids {
        let risk = manager.approval(id)?.judgement.risk;
        if risk > Risk::Low {
            let cause = format!("request {id} has {risk} risk, so it needs an answer of its own");
            return Err(Error::invalid("ids", cause).into());
        }
    }
    let mut items = Vec::new();
    for id in ids {
        let answer = AnswerApproval { id: id.clone(), choice, note: note.clone() };
        let approval = match manager.answer(answer).await {
            Ok(approval) => approval,
            Err(error) => {
                let ended = |approval: &Approval| approval.state != ApprovalState::Pending;
                Some(manager.approval(&id)?).filter(ended).ok_or(error)?
            }
        };
        items.push(redacted(&approval));
    }
    Ok(Json(Settled { items }))
}
