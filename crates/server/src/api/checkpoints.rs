//! `/api/sandboxes/{id}`: checkpoints, diffs and undo.

use axum::{Json, body::Body, extract::State, response::IntoResponse};
use belljar_protocol::{
    Error,
    Method::{Delete, Get, Post},
    Result, blocking,
    checkpoint::{Changes, Checkpoint, CreateCheckpoint, Selection, Undo, Undone},
    sandbox::Page,
};
use belljar_sandbox::{BoundedPatch, PatchStyle, Timeline, Unapplied, Workspace};
use http::{StatusCode, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{MAX_PAGE, Managed, page_size};
use crate::{
    app,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::{self, PathValues, Query},
};

const MAX_BODY: usize = 1 << 20;

pub fn add_routes(endpoints: &mut Endpoints) {
    const ALL: &str = "/api/sandboxes/{id}/checkpoints";
    let about = "Take a checkpoint of the workspace now.";
    let endpoint =
        Endpoint::new("checkpoints.create", Post, ALL, about).status(StatusCode::CREATED);
    endpoints.add(endpoint.parameters::<CreateCheckpoint>().reply::<Checkpoint>(), create);
    let endpoint = Endpoint::new(
        "checkpoints.list",
        Get,
        ALL,
        "List the workspace's checkpoints, oldest first.",
    );
    endpoints.add(endpoint.parameters::<Paging>().reply::<Page<Checkpoint>>(), list);
    let about = "Take a checkpoint's name away, so that it can be thinned out.";
    let endpoint = Endpoint::new(
        "checkpoints.forget",
        Delete,
        "/api/sandboxes/{id}/checkpoints/{name}",
        about,
    );
    endpoints.add(endpoint.reply::<Forgotten>(), forget);
    let about = "List what a step or a range changed.";
    let endpoint = Endpoint::new("checkpoints.diff", Get, "/api/sandboxes/{id}/diff", about);
    endpoints.add(endpoint.parameters::<Compared>().reply::<Changes>(), diff);
    let about = "What a step or a range changed, as a patch for `git apply`.";
    let endpoint = Endpoint::new("checkpoints.patch", Get, "/api/sandboxes/{id}/patch", about);
    endpoints.add(endpoint.parameters::<Compared>().raw_reply(PATCH), patch);
    let about = "Take back the last step, or other changes. Edits made on the host stay.";
    let endpoint = Endpoint::new("checkpoints.undo", Post, "/api/sandboxes/{id}/undo", about);
    endpoints.add(endpoint.parameters::<Undo>().reply::<Undone>(), undo);
    let about =
        "Take back all that sandboxes did since a checkpoint, and end the processes started since.";
    let endpoint =
        Endpoint::new("checkpoints.rollback", Post, "/api/sandboxes/{id}/rollback", about);
    endpoints.add(endpoint.parameters::<Rollback>().reply::<Undone>(), rollback);
}

const PATCH: &str = "text/x-diff";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Paging {
    /// The `next` of the page before.
    after: Option<u64>,
    /// The most items in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Compared {
    /// The step that this checkpoint belongs to. The last step by default.
    step: Option<String>,
    /// All after this checkpoint.
    since: Option<String>,
    /// With `since`: nothing after this checkpoint.
    until: Option<String>,
    /// All that the sandbox of the last step did.
    run: bool,
    /// With `since`: only what this sandbox did and is not undone.
    sandbox: Option<String>,
    /// Of a draft, in place of all these: what its project does not have yet.
    unapplied: bool,
    /// Only at or below this path.
    path: Option<String>,
    /// In a patch, only name the binary files that differ.
    text_only: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// Its id or name.
    checkpoint: String,
    /// Also overwrite files that someone else has changed since.
    #[serde(default)]
    force: bool,
    /// Take back edits made on the host too.
    #[serde(default)]
    exact: bool,
    /// Only tell what would change.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
struct Forgotten {
    name: String,
}

pub async fn read<T: DeserializeOwned>(body: Body) -> Result<T> {
    parameters::from_fields(parameters::json_fields(body, MAX_BODY).await?)
}

async fn create(Managed(id, admin): Managed, body: Body) -> Answer<(StatusCode, Json<Checkpoint>)> {
    let call: CreateCheckpoint = read(body).await?;
    Ok((StatusCode::CREATED, Json(admin.manager.call(&id, call).await?.data)))
}

async fn list(sandbox: Managed, Query(paging): Query<Paging>) -> Answer<Json<Page<Checkpoint>>> {
    let size = page_size(paging.limit).map_err(Failure::in_query)?;
    let mut items = with_timeline(sandbox, move |timeline| {
        Ok(timeline.checkpoints(paging.after.unwrap_or(0), size + 1))
    })
    .await?;
    let next = (items.len() > size).then(|| items[size - 1].id.clone());
    items.truncate(size);
    Ok(Json(Page { items, next }))
}

async fn forget(Managed(id, admin): Managed, mut path: PathValues) -> Answer<Json<Forgotten>> {
    let name = path.take("name").expect("the route has a {name}");
    admin.manager.forget_name(&Workspace::Sandbox(id), name.clone()).await?;
    Ok(Json(Forgotten { name }))
}

async fn diff(sandbox: Managed, Query(compared): Query<Compared>) -> Answer<Json<Changes>> {
    if compared.unapplied {
        return Ok(Json(with_unapplied(sandbox, compared, |mut draft| draft.changes()).await?));
    }
    Ok(Json(with_timeline(sandbox, |timeline| timeline.changes(&compared.selection())).await?))
}

async fn patch(sandbox: Managed, Query(compared): Query<Compared>) -> Answer<impl IntoResponse> {
    let style = if compared.text_only { PatchStyle::ForPeople } else { PatchStyle::ForGit };
    let mut patch = BoundedPatch::default();
    let patch = if compared.unapplied {
        with_unapplied(sandbox, compared, move |draft| {
            let written = draft.write_patch(style, &mut patch);
            patch.finish(written)
        })
        .await?
    } else {
        with_timeline(sandbox, move |timeline| {
            let written = timeline.write_patch(&compared.selection(), style, &mut patch)?;
            patch.finish(written)
        })
        .await?
    };
    let headers = [(header::CONTENT_TYPE, PATCH), (header::CONTENT_SECURITY_POLICY, "sandbox")];
    Ok((headers, patch))
}

async fn undo(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<Json<Undone>> {
    let call: Undo = read(body).await?;
    Ok(Json(
        app.uninterrupted(admin, async move |manager| manager.call(&id, call).await).await?.data,
    ))
}

async fn rollback(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<Json<Undone>> {
    let Rollback { checkpoint, force, exact, dry_run } = read(body).await?;
    let changes = Selection { since: Some(checkpoint), ..Selection::default() };
    let call = Undo { changes, redo: false, force, exact, dry_run };
    let undone = app.uninterrupted(admin, async move |manager| manager.call(&id, call).await).await;
    let rename = |error: Error| Error { field: error.field.map(|_| "checkpoint".into()), ..error };
    Ok(Json(undone.map_err(rename)?.data))
}

async fn with_timeline<T: Send + 'static>(
    Managed(id, admin): Managed,
    work: impl FnOnce(&mut Timeline) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut timeline = admin.manager.timeline(&Workspace::Sandbox(id)).await?;
    blocking(move || work(&mut timeline)).await
}

async fn with_unapplied<T: Send + 'static>(
    Managed(id, admin): Managed,
    compared: Compared,
    work: impl FnOnce(Unapplied) -> Result<T> + Send + 'static,
) -> Result<T> {
    let Selection { step: None, since: None, until: None, sandbox: None, run: false, paths } =
        compared.selection()
    else {
        return Err(Error::invalid("unapplied", "it goes only with `path`"));
    };
    let draft = admin.manager.unapplied(&id, paths).await?;
    blocking(move || work(draft)).await
}

impl Compared {
    fn selection(self) -> Selection {
        let Self { step, since, until, run, sandbox, path, .. } = self;
        Selection { step, since, until, sandbox, run, paths: path.into_iter().collect() }
    }
}
