//! `/api/sandboxes/{id}/keys`: keys that reach one sandbox.

use axum::{Json, body::Body, extract::State};
use belljar_protocol::{
    Error,
    Method::{Delete, Get, Post},
    random_id,
    sandbox::Page,
};
use belljar_sandbox::room_among;
use belljar_store::Key;
use http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Managed;
use crate::{
    app, auth,
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters::PathValues,
};

pub fn add_routes(endpoints: &mut Endpoints) {
    const KEYS: &str = "/api/sandboxes/{id}/keys";
    endpoints.add(
        Endpoint::new("keys.create", Post, KEYS, "Make a key that reaches only this sandbox.")
            .status(StatusCode::CREATED)
            .parameters::<KeyOptions>()
            .reply::<NewKey>(),
        create,
    );
    endpoints.add(
        Endpoint::new("keys.list", Get, KEYS, "List a sandbox's keys, without their secrets.")
            .reply::<Page<KeyInfo>>(),
        list,
    );
    let about = "Revoke a key, and the tickets made with it.";
    endpoints.add(
        Endpoint::new("keys.revoke", Delete, "/api/sandboxes/{id}/keys/{key_id}", about)
            .status(StatusCode::NO_CONTENT),
        revoke,
    );
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct KeyOptions {
    /// Capabilities, operations and tools to switch off for this key.
    disable: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct KeyInfo {
    id: String,
    sandbox: String,
    created_at: Timestamp,
    disable: Vec<String>,
}

impl From<Key> for KeyInfo {
    fn from(Key { id, sandbox, created_at, disable, .. }: Key) -> Self {
        Self { id, sandbox, created_at, disable }
    }
}

#[derive(Serialize, JsonSchema)]
struct NewKey {
    #[serde(flatten)]
    info: KeyInfo,
    /// The secret. Only its hash is kept, so it is never shown again.
    key: String,
}

async fn create(
    State(app): app::State,
    Managed(id, admin): Managed,
    body: Body,
) -> Answer<(StatusCode, Json<NewKey>)> {
    let KeyOptions { disable } = super::checkpoints::read(body).await?;
    admin.manager.without(&disable)?;
    let sandbox = app.manager.inspect(&id)?.id;
    room_among(app.manager.store().keys(&sandbox)?.len(), "a sandbox's keys")?;
    let secret = random_id(32);
    let hash = auth::key_hash(&secret);
    let key = Key { id: random_id(6), sandbox, hash, created_at: Timestamp::now(), disable };
    app.manager.store().add_key(&key)?;
    Ok((StatusCode::CREATED, Json(NewKey { info: key.into(), key: secret })))
}

async fn list(State(app): app::State, Managed(id, _): Managed) -> Answer<Json<Page<KeyInfo>>> {
    let keys = app.manager.store().keys(&app.manager.inspect(&id)?.id)?;
    Ok(Json(Page { items: keys.into_iter().map(KeyInfo::from).collect(), next: None }))
}

async fn revoke(
    State(app): app::State,
    Managed(id, _): Managed,
    mut path: PathValues,
) -> Answer<StatusCode> {
    let key_id = path.take("key_id").expect("the route has a {key_id}");
    if !app.manager.store().remove_key(&id, &key_id)? {
        return Err(Error::not_found(format_args!("sandbox {id} has no key {key_id}")).into());
    }
    Ok(StatusCode::NO_CONTENT)
}
