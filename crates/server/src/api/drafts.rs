//! `/api`: applying drafts, forks and templates.

use axum::{Json, body::Body, extract::State};
use belljar_protocol::{
    Method::{Delete, Get, Post},
    draft::{Applied, Apply, Fork, Template},
    sandbox::{Labels, Page, SandboxInfo},
};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Managed, checkpoints::read};
use crate::{
    app,
    auth::Admin,
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters::PathValues,
};

pub fn add_routes(endpoints: &mut Endpoints) {
    const TEMPLATES: &str = "/api/templates";
    let about = "Make a sandbox from this one's files, home and packages, and start it.";
    let endpoint = Endpoint::new("sandboxes.fork", Post, "/api/sandboxes/{id}/fork", about);
    endpoints.add(
        endpoint.parameters::<Forking>().reply::<SandboxInfo>().status(StatusCode::CREATED),
        fork,
    );
    let about = "Bring a draft's changes to its project, and name the conflicts.";
    let endpoint = Endpoint::new("sandboxes.apply", Post, "/api/sandboxes/{id}/apply", about);
    endpoints.add(endpoint.parameters::<Apply>().reply::<Applied>(), apply);
    let about = "Keep a sandbox's home, packages and own workspace under a name.";
    let endpoint =
        Endpoint::new("templates.save", Post, TEMPLATES, about).status(StatusCode::CREATED);
    endpoints.add(endpoint.parameters::<Saving>().reply::<Template>(), save);
    let endpoint = Endpoint::new("templates.list", Get, TEMPLATES, "List templates, by name.");
    endpoints.add(endpoint.reply::<Page<Template>>(), list);
    let about = "Delete a template. The sandboxes that were made from it stay.";
    let endpoint = Endpoint::new("templates.delete", Delete, "/api/templates/{name}", about);
    endpoints.add(endpoint.reply::<RemovedTemplate>(), remove);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Saving {
    /// The id of the prepared sandbox.
    sandbox: String,
    /// Up to 64 letters, digits, `.`, `-` and `_`.
    name: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Forking {
    /// Added to the source's labels, or in place of those with the same name.
    labels: Labels,
    /// The fork's workspace is as this checkpoint of the source holds it.
    checkpoint: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct RemovedTemplate {
    name: String,
}

async fn fork(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<(StatusCode, Json<SandboxInfo>)> {
    let Forking { labels, checkpoint } = read(body).await?;
    let info = app.uninterrupted(admin, async move |manager| {
        manager.fork_at(&id, Fork { labels }, checkpoint).await
    });
    Ok((StatusCode::CREATED, Json(info.await?)))
}

async fn apply(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<Json<Applied>> {
    let apply: Apply = read(body).await?;
    Ok(Json(app.uninterrupted(admin, async move |manager| manager.apply(&id, apply).await).await?))
}

async fn save(
    State(app): app::State,
    admin: Admin,
    body: Body,
) -> Answer<(StatusCode, Json<Template>)> {
    let Saving { sandbox, name } = read(body).await?;
    let saved =
        app.uninterrupted(admin, async move |manager| manager.save_template(&sandbox, &name).await);
    Ok((StatusCode::CREATED, Json(saved.await?)))
}

async fn list(admin: Admin) -> Json<Page<Template>> {
    Json(Page { items: admin.manager.templates(), next: None })
}

async fn remove(admin: Admin, mut path: PathValues) -> Answer<Json<RemovedTemplate>> {
    let name = path.take("name").expect("the route has a {name}");
    admin.manager.remove_template(&name).await?;
    Ok(Json(RemovedTemplate { name }))
}
