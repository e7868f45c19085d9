//! `/api`: managing sandboxes from outside.

mod keys;
mod projects;
mod sandboxes;

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;
pub use projects::Projects;

use crate::{
    app::App,
    auth::Admin,
    endpoint::Endpoints,
    failure::{Answer, Failure},
    parameters::PathValues,
};

pub fn add_routes(endpoints: &mut Endpoints) {
    sandboxes::add_routes(endpoints);
    keys::add_routes(endpoints);
}

/// The `{id}` of a sandbox that the caller may manage.
struct Managed(String);

impl FromRequestParts<Arc<App>> for Managed {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        Admin::from_request_parts(parts, app).await?;
        let mut path = PathValues::from_request_parts(parts, app).await?;
        Ok(Self(path.take("id").expect("the route has an {id}")))
    }
}
