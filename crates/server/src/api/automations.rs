//! `/api/automations` and `/api/runs`, and `/hooks`, where signed deliveries come in.

use std::time::Duration;

use axum::{Json, body::Body, extract::State};
use belljar_automation::{
    Automation, Automations, Definition, MAX_DEFINITION, MAX_DELIVERY, Receipt, Run, Sample, Trial,
};
use belljar_protocol::{
    Code, Error,
    Method::{Delete, Get, Post, Put},
    Result,
    sandbox::Page,
};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::{MAX_PAGE, Managed, page_size};
use crate::{
    app,
    auth::Admin,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::{self, PathValues, Query},
};

/// Senders give up sooner, and a stranger's slow one must not keep its memory.
const DELIVERY_TIME: Duration = Duration::from_secs(30);

pub fn add_routes(endpoints: &mut Endpoints) {
    const ONE: &str = "/api/automations/{id}";
    let about = "List automations, by name.";
    let endpoint = Endpoint::new("automations.list", Get, "/api/automations", about);
    endpoints.add(endpoint.reply::<Page<Automation>>(), list);
    let endpoint = Endpoint::new("automations.get", Get, ONE, "Describe an automation.");
    endpoints.add(endpoint.reply::<Automation>(), get);
    let about = "Define or replace the automation of this name. With `Content-Type: \
        application/yaml`, the body is its file.";
    let endpoint = Endpoint::new("automations.put", Put, ONE, about);
    endpoints.add(endpoint.parameters::<Definition>().reply::<Automation>(), put);
    let about = "Delete an automation, and cancel its runs. Their history stays.";
    let endpoint = Endpoint::new("automations.delete", Delete, ONE, about);
    endpoints.add(endpoint.status(StatusCode::NO_CONTENT), delete);
    let about = "Tell what an event would lead to, without running anything.";
    let endpoint = Endpoint::new("automations.try", Post, "/api/automations/{id}/try", about);
    endpoints.add(endpoint.parameters::<Sample>().reply::<Trial>(), attempt);
    let about = "Queue a run, whatever the trigger and its filters.";
    let endpoint = Endpoint::new("automations.start", Post, "/api/automations/{id}/runs", about)
        .headers(&[("Idempotency-Key", "A second start with the same key is refused with 409.")]);
    endpoints
        .add(endpoint.parameters::<Sample>().status(StatusCode::ACCEPTED).reply::<Run>(), start);

    let endpoint = Endpoint::new("automations.runs", Get, "/api/runs", "List runs, newest first.");
    endpoints.add(endpoint.parameters::<Listing>().reply::<Page<Run>>(), runs);
    let endpoint = Endpoint::new("automations.run", Get, "/api/runs/{id}", "Describe a run.");
    endpoints.add(endpoint.reply::<Run>(), run);
    let about = "Take a run out of the queue, or have it stop. It posts nothing more.";
    let endpoint = Endpoint::new("automations.cancel", Post, "/api/runs/{id}/cancel", about);
    endpoints.add(endpoint.reply::<Run>(), cancel);

    let about = "Take a delivery from GitHub, Slack, Linear or another sender. Its signature \
        stands in for the key.";
    let endpoint = Endpoint::new("automations.deliver", Post, "/hooks/{name}", about);
    endpoints.add(endpoint.keyless().reply::<Receipt>(), deliver);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// Only this automation's.
    automation: Option<String>,
    /// The `next` of the page before.
    after: Option<u64>,
    /// The most items in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

async fn list(admin: Admin) -> Answer<Json<Page<Automation>>> {
    Ok(Json(Page { items: Automations::new(admin.manager).list()?, next: None }))
}

async fn get(Managed(name, admin): Managed) -> Answer<Json<Automation>> {
    Ok(Json(Automations::new(admin.manager).get(&name)?))
}

async fn put(
    State(app): app::State,
    Managed(name, admin): Managed,
    headers: HeaderMap,
    body: Body,
) -> Answer<Json<Automation>> {
    let media_type = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let (mut definition, text) = if media_type.is_some_and(|it| it.contains("yaml")) {
        let text = String::from_utf8(parameters::bytes(body, MAX_DEFINITION).await?.into());
        let text = text.map_err(|_| Error::new(Code::Invalid, "the body is not UTF-8"))?;
        (Definition::from_yaml(&text)?, Some(text))
    } else {
        (parameters::from_fields(parameters::json_fields(body, MAX_DEFINITION).await?)?, None)
    };
    app.projects.confine(&mut definition.sandbox)?;
    if let Some(project) = &mut definition.project {
        *project = app.projects.resolve(project, "project")?;
    }
    Ok(Json(Automations::new(admin.manager).put(&name, definition, text, None)?))
}

async fn delete(Managed(name, admin): Managed) -> Answer<StatusCode> {
    Automations::new(admin.manager).remove(&name)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn sample(body: Body) -> Result<Sample> {
    parameters::from_fields(parameters::json_fields(body, MAX_DELIVERY).await?)
}

async fn attempt(Managed(name, admin): Managed, body: Body) -> Answer<Json<Trial>> {
    let automations = Automations::new(admin.manager);
    let definition = automations.get(&name)?.definition;
    Ok(Json(automations.trial(&name, &definition, sample(body).await?)?))
}

async fn start(
    Managed(name, admin): Managed,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Json<Run>)> {
    let key = headers.get("idempotency-key").map(|key| key.as_bytes());
    let (automations, sample) = (Automations::new(admin.manager), sample(body).await?);
    Ok((StatusCode::ACCEPTED, Json(automations.start(&name, sample, key).await?)))
}

async fn runs(
    admin: Admin,
    Query(Listing { automation, after, limit }): Query<Listing>,
) -> Answer<Json<Page<Run>>> {
    let size = page_size(limit).map_err(Failure::in_query)?;
    Ok(Json(Automations::new(admin.manager).runs(automation.as_deref(), after, size)?))
}

async fn run(Managed(id, admin): Managed) -> Answer<Json<Run>> {
    Ok(Json(Automations::new(admin.manager).run(&id)?))
}

async fn cancel(Managed(id, admin): Managed) -> Answer<Json<Run>> {
    Ok(Json(Automations::new(admin.manager).cancel(&id)?))
}

async fn deliver(
    State(app): app::State,
    mut path: PathValues,
    headers: HeaderMap,
    body: Body,
) -> Answer<Json<Receipt>> {
    let hook = path.take("name").expect("the route has a {name}");
    let automations = Automations::new(app.manager.clone());
    automations.check_hook(&hook)?;
    let late = |_| Error::refused(format_args!("a delivery must arrive within {DELIVERY_TIME:?}"));
    let body =
        timeout(DELIVERY_TIME, parameters::bytes(body, MAX_DELIVERY)).await.map_err(late)??;
    Ok(Json(automations.deliver(hook, headers, body.into()).await?))
}
