//! `/api/sandboxes`: the lifecycle.

use axum::{Json, body::Body, extract::State};
use belljar_protocol::{
    Code, Error,
    Method::{Delete, Get, Post},
    Result,
    sandbox::{Labels, Page, SandboxInfo, SandboxSpec},
};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode, Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MAX_PAGE, Managed, page_size};
use crate::{
    app,
    auth::{self, Admin},
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::{self, Query},
};

const MAX_SPEC: usize = 1 << 20;
const DELETIONS_AT_ONCE: usize = 8;

pub fn add_routes(endpoints: &mut Endpoints) {
    const ALL: &str = "/api/sandboxes";
    const ONE: &str = "/api/sandboxes/{id}";
    let with_info =
        |name, method, path, about| Endpoint::new(name, method, path, about).reply::<SandboxInfo>();

    endpoints.add(
        with_info("sandboxes.create", Post, ALL, "Create a sandbox and start it.")
            .parameters::<Creation>()
            .headers(&[("Idempotency-Key", "The same as the field `idempotency_key`.")])
            .status(StatusCode::CREATED),
        create,
    );
    endpoints.add(
        Endpoint::new("sandboxes.list", Get, ALL, "List sandboxes, in the order of their ids.")
            .parameters::<Listing>()
            .reply::<Page<SandboxInfo>>(),
        list,
    );
    endpoints.add(with_info("sandboxes.inspect", Get, ONE, "Describe a sandbox."), inspect);
    let about = "End a sandbox's processes and keep its files. The next call resumes it.";
    endpoints.add(with_info("sandboxes.stop", Post, "/api/sandboxes/{id}/stop", about), stop);
    let about = "Start a stopped sandbox.";
    endpoints.add(with_info("sandboxes.resume", Post, "/api/sandboxes/{id}/resume", about), resume);
    let about = "Delete a sandbox and its own files. Mounted folders and volumes stay.";
    endpoints.add(
        Endpoint::new("sandboxes.delete", Delete, ONE, about)
            .parameters::<Force>()
            .reply::<Deleted>(),
        delete,
    );
    let about = "Delete every sandbox that has all the given labels. Give at least one.";
    endpoints.add(
        Endpoint::new("sandboxes.delete_by_label", Delete, ALL, about)
            .parameters::<Deletion>()
            .reply::<Deleted>(),
        delete_by_label,
    );
}

#[derive(JsonSchema)]
struct Creation {
    #[serde(flatten)]
    spec: SandboxSpec,
    /// Repeating a request with the same key returns the sandbox that the first one made.
    idempotency_key: Option<String>,
}

#[derive(JsonSchema)]
struct Selection {
    /// `name=value`. Repeat it to require several.
    #[schemars(with = "Option<Vec<String>>")]
    label: Labels,
}

#[derive(Deserialize, JsonSchema)]
struct Force {
    /// Also delete a draft that has changes which are not applied.
    #[serde(default)]
    force: bool,
}

#[derive(JsonSchema)]
struct Deletion {
    #[serde(flatten)]
    selection: Selection,
    #[serde(flatten)]
    force: Force,
}

#[derive(JsonSchema)]
struct Listing {
    #[serde(flatten)]
    selection: Selection,
    /// The `next` of the page before.
    after: Option<String>,
    /// The most items in the page; 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    /// The ids of the sandboxes that are gone.
    deleted: Vec<String>,
}

impl Creation {
    /// Serde's `flatten` would lose the paths of errors, and let unknown fields pass.
    async fn read(headers: &HeaderMap, body: Body) -> Result<Self> {
        const FIELD: &str = "idempotency_key";
        let mut fields = parameters::json_fields(body, MAX_SPEC).await?;
        let header = headers.get("idempotency-key").map(|key| key.as_bytes());
        let header = header.map(|key| Value::from(String::from_utf8_lossy(key)));
        let idempotency_key = match (fields.remove(FIELD), header) {
            (Some(field), Some(header)) if field != header => {
                return Err(Error::invalid(FIELD, "differs from the Idempotency-Key header"));
            }
            (field, header) => serde_json::from_value(field.or(header).unwrap_or_default())
                .map_err(|error| Error::invalid(FIELD, error))?,
        };
        Ok(Self { spec: parameters::from_fields(fields)?, idempotency_key })
    }
}

impl Selection {
    /// Unknown parameters are refused: a misspelt filter must not select more than was meant.
    fn read(uri: &Uri, others: &[&str]) -> Result<Self> {
        let mut labels = Labels::new();
        for (name, text) in parameters::query_pairs(uri) {
            if name == "label" {
                let (name, value) = text.split_once('=').ok_or_else(|| {
                    Error::invalid("label", format_args!("expected name=value, got {text:?}"))
                })?;
                if labels.insert(name.into(), value.into()).is_some_and(|other| other != value) {
                    return Err(Error::invalid("label", format_args!("{name:?} has two values")));
                }
            } else if !others.contains(&&*name) && !auth::QUERY_NAMES.contains(&&*name) {
                return Err(Error::invalid(name, "unknown parameter; filter by label=name=value"));
            }
        }
        Ok(Self { label: labels })
    }
}

impl Deletion {
    fn read(uri: &Uri) -> Result<Self> {
        let force = parameters::from_query(uri, &[])?;
        Ok(Self { selection: Selection::read(uri, &["force"])?, force })
    }
}

impl Listing {
    fn read(uri: &Uri) -> Result<Self> {
        #[derive(Deserialize)]
        struct Paging {
            after: Option<String>,
            limit: Option<usize>,
        }
        let Paging { after, limit } = parameters::from_query(uri, &[])?;
        Ok(Self { selection: Selection::read(uri, &["after", "limit"])?, after, limit })
    }
}

async fn create(
    State(app): app::State,
    admin: Admin,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Json<SandboxInfo>)> {
    let Creation { mut spec, idempotency_key } = Creation::read(&headers, body).await?;
    app.projects.confine(&mut spec)?;
    let info = app.uninterrupted(admin, async move |manager| {
        let checked = (spec.workspace.clone(), spec.mounts.clone());
        let info = manager.create(spec, idempotency_key).await?;
        // Another sandbox may have turned a folder into a link since it was checked. Nothing has
        // run in this one yet.
        if (&info.workspace, &info.mounts) != (&checked.0, &checked.1) {
            manager.delete(&info.id, true).await?;
            return Err(Error::new(
                Code::Conflict,
                "a host folder moved while it was being mounted",
            ));
        }
        Ok(info)
    });
    Ok((StatusCode::CREATED, Json(info.await?)))
}

async fn list(State(app): app::State, _: Admin, uri: Uri) -> Answer<Json<Page<SandboxInfo>>> {
    let Listing { selection, after, limit } = Listing::read(&uri).map_err(Failure::in_query)?;
    let all = app.manager.list(&selection.label)?;
    let mut rest = all.into_iter().filter(|info| Some(&info.id) > after.as_ref());
    let items: Vec<_> = rest.by_ref().take(page_size(limit).map_err(Failure::in_query)?).collect();
    let next = rest.next().and(items.last()).map(|last| last.id.clone());
    Ok(Json(Page { items, next }))
}

async fn inspect(State(app): app::State, Managed(id, _): Managed) -> Answer<Json<SandboxInfo>> {
    Ok(Json(app.manager.inspect(&id)?))
}

async fn stop(State(app): app::State, Managed(id, admin): Managed) -> Answer<Json<SandboxInfo>> {
    Ok(Json(app.uninterrupted(admin, async move |manager| manager.stop(&id).await).await?))
}

async fn resume(State(app): app::State, Managed(id, admin): Managed) -> Answer<Json<SandboxInfo>> {
    Ok(Json(app.uninterrupted(admin, async move |manager| manager.resume(&id).await).await?))
}

async fn delete(
    State(app): app::State,
    Managed(id, admin): Managed,
    Query(Force { force }): Query<Force>,
) -> Answer<Json<Deleted>> {
    let deleted = vec![id.clone()];
    app.uninterrupted(admin, async move |manager| manager.delete(&id, force).await).await?;
    Ok(Json(Deleted { deleted }))
}

async fn delete_by_label(State(app): app::State, admin: Admin, uri: Uri) -> Answer<Json<Deleted>> {
    let Deletion { selection: Selection { label: labels }, force: Force { force } } =
        Deletion::read(&uri).map_err(Failure::in_query)?;
    if labels.is_empty() {
        let cause = "name at least one label, as label=name=value; nothing was deleted";
        return Err(Failure::in_query(Error::invalid("label", cause)));
    }
    let deleted = app.uninterrupted(admin, async move |manager| {
        let deletions = stream::iter(manager.list(&labels)?).map(|info| {
            let manager = manager.clone();
            async move {
                match manager.delete(&info.id, force).await {
                    Err(error) if error.code != Code::NotFound => Err(error),
                    _ => Ok(info.id),
                }
            }
        });
        // All are tried before the first failure is reported.
        deletions.buffered(DELETIONS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    });
    Ok(Json(Deleted { deleted: deleted.await? }))
}
