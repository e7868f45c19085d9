//! AIO's `/tickets` and `/auth`.

use axum::{Json, extract::State};
use belljar_protocol::{Error, Method};
use http::{HeaderMap, Uri};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    app,
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters::PathValues,
};

pub fn add_routes(endpoints: &mut Endpoints) {
    super::session::add_routes(endpoints);
    let about = "Make a short-lived ticket to pass as `?ticket=`, where a header cannot be set.";
    endpoints.add(
        Endpoint::new("auth.ticket", Method::Post, "/tickets", about)
            .per_sandbox()
            .reply::<Ticket>(),
        ticket,
    );
    let about = "Check credentials for a reverse proxy, including any in `X-Original-URI`.";
    endpoints.add(
        Endpoint::new("auth.check", Method::Get, "/auth", about).per_sandbox().reply::<Checked>(),
        check,
    );
}

#[derive(Serialize, JsonSchema)]
struct Ticket {
    ticket: String,
    /// Seconds.
    expires_in: u64,
}

#[derive(Serialize, JsonSchema)]
struct Checked {
    status: &'static str,
}

async fn ticket(
    State(app): app::State,
    mut path: PathValues,
    headers: HeaderMap,
    uri: Uri,
) -> Answer<Json<Ticket>> {
    let sandbox = path.take("sandbox");
    let caller = app.caller_of(sandbox.as_deref(), &headers, &uri)?;
    let ticket = caller.ticket(&app, sandbox.as_deref())?;
    Ok(Json(Ticket { ticket, expires_in: app.credentials.tickets.lifetime.as_secs() }))
}

/// What a proxy guards with the bare `/auth` is unknown here, so scoped credentials pass only
/// `/s/{sandbox}/auth`.
async fn check(
    State(app): app::State,
    mut path: PathValues,
    headers: HeaderMap,
    uri: Uri,
) -> Answer<Json<Checked>> {
    let uri = match headers.get("x-original-uri") {
        Some(original) => Uri::try_from(original.as_bytes())
            .map_err(|error| Error::refused(format_args!("X-Original-URI: {error}")))?,
        None => uri,
    };
    let caller = app.credentials.admit(app.manager.store(), &headers, &uri)?;
    caller.require(path.take("sandbox").as_deref())?;
    Ok(Json(Checked { status: "ok" }))
}
