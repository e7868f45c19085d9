//! `/api/secrets`: values go in, and never come out.

use axum::{Json, body::Body};
use belljar_protocol::{
    Method::{Delete, Get, Put},
    sandbox::{Page, SecretInfo},
};
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    auth::Admin,
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters::{self, PathValues},
};

const MAX_BODY: usize = 128 << 10;

pub fn add_routes(endpoints: &mut Endpoints) {
    const ONE: &str = "/api/secrets/{name}";
    let about = "List the stored secrets, without their values.";
    endpoints.add(
        Endpoint::new("secrets.list", Get, "/api/secrets", about).reply::<Page<SecretInfo>>(),
        list,
    );
    let about = "Store or replace a secret, which sandboxes can use and cannot read.";
    endpoints.add(
        Endpoint::new("secrets.set", Put, ONE, about).parameters::<Setting>().reply::<SecretInfo>(),
        set,
    );
    let about = "Remove a secret. Running sandboxes lose it at once.";
    endpoints.add(
        Endpoint::new("secrets.remove", Delete, ONE, about).status(StatusCode::NO_CONTENT),
        remove,
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Setting {
    value: String,
    /// Who may be given it, each as `[http://]host[:port]` or `*.domain`. By default the hosts that
    /// it has, or the usual ones for its name.
    #[serde(default)]
    hosts: Vec<String>,
}

async fn list(admin: Admin) -> Answer<Json<Page<SecretInfo>>> {
    Ok(Json(Page { items: admin.manager.secrets()?, next: None }))
}

async fn set(admin: Admin, mut path: PathValues, body: Body) -> Answer<Json<SecretInfo>> {
    let name = path.take("name").expect("the route has a {name}");
    let fields = parameters::json_fields(body, MAX_BODY).await?;
    let Setting { value, hosts } = parameters::from_fields(fields)?;
    Ok(Json(admin.manager.set_secret(&name, &value, &hosts)?))
}

async fn remove(admin: Admin, mut path: PathValues) -> Answer<StatusCode> {
    admin.manager.remove_secret(&path.take("name").expect("the route has a {name}"))?;
    Ok(StatusCode::NO_CONTENT)
}
