//! `/api`: managing sandboxes from outside.

mod approvals;
mod automations;
mod checkpoints;
mod conversations;
mod drafts;
mod events;
mod keys;
mod overview;
mod policies;
mod projects;
mod sandboxes;
mod secrets;
mod settings;

use std::sync::Arc;

use axum::extract::FromRequestParts;
use belljar_protocol::{Error, Result};
use http::request::Parts;
pub use projects::Projects;

use crate::{
    app::App,
    auth::Admin,
    endpoint::Endpoints,
    failure::{Answer, Failure},
    parameters::PathValues,
};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

pub fn add_routes(endpoints: &mut Endpoints) {
    sandboxes::add_routes(endpoints);
    checkpoints::add_routes(endpoints);
    drafts::add_routes(endpoints);
    keys::add_routes(endpoints);
    secrets::add_routes(endpoints);
    policies::add_routes(endpoints);
    settings::add_routes(endpoints);
    overview::add_routes(endpoints);
    events::add_routes(endpoints);
    approvals::add_routes(endpoints);
    conversations::add_routes(endpoints);
    automations::add_routes(endpoints);
}

fn page_size(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        size @ 1..=MAX_PAGE => Ok(size),
        _ => Err(Error::invalid("limit", format_args!("expected 1 to {MAX_PAGE}"))),
    }
}

/// The `{id}` of a sandbox or a request, which the caller may manage.
struct Managed(String, Admin);

impl FromRequestParts<Arc<App>> for Managed {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let admin = Admin::from_request_parts(parts, app).await?;
        let mut path = PathValues::from_request_parts(parts, app).await?;
        Ok(Self(path.take("id").expect("the route has an {id}"), admin))
    }
}
