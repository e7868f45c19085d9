//! Puts the routes together, and serves those about the server itself.

use std::{future::ready, sync::Arc, time::Instant};

use axum::{
    Json, Router,
    extract::{MatchedPath, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get},
};
use belljar_protocol::{Error, Method, sandbox, wire};
use bytes::Bytes;
use http::{
    HeaderValue, StatusCode, Uri,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    api,
    app::{self, App},
    auth::{self, Admin},
    console,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    metrics, openapi, previews, v1,
};

const DOCS_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn router(app: &Arc<App>) -> Router {
    let mut endpoints = Endpoints::default();
    api::add_routes(&mut endpoints);
    v1::add_routes(&mut endpoints);
    crate::mcp::add_routes(&mut endpoints);
    auth::add_routes(&mut endpoints);
    console::add_aliases(&mut endpoints);
    let about = "Tell whether the server is up.";
    endpoints.add(
        Endpoint::new("server.health", Method::Get, "/healthz", about).keyless().reply::<Health>(),
        async || Json(Health { status: "ok" }),
    );
    endpoints.add(
        Endpoint::new("server.metrics", Method::Get, "/metrics", "Read metrics for Prometheus.")
            .raw_reply(metrics::MEDIA_TYPE),
        read_metrics,
    );

    let document = fixed("application/json", wire::to_json(&openapi::document(&endpoints.all)));
    let page = fixed("text/html; charset=utf-8", include_str!("../docs/index.html"));
    let mut router = console::add_routes(previews::add_routes(endpoints.router))
        .route("/openapi.json", document.clone())
        .route("/v1/openapi.json", document)
        .route("/docs", page.clone())
        .route("/v1/docs", page)
        .route("/docs/docs.js", fixed("text/javascript", include_str!("../docs/docs.js")))
        .route("/docs/docs.css", fixed("text/css", include_str!("../docs/docs.css")))
        .fallback(unknown_route)
        .method_not_allowed_fallback(unknown_method);
    if let Some(cors) = app.sites.cors() {
        router = router.layer(cors);
    }
    router.layer(middleware::from_fn_with_state(app.clone(), every_request)).with_state(app.clone())
}

async fn every_request(State(app): app::State, mut request: Request, next: Next) -> Response {
    let started = Instant::now();
    let method = request.method().clone();
    app.sites.follow_proxies(request.headers_mut());
    previews::take_port_from_host(&app, request.headers_mut());
    if let Some(name) = app.previews.names.of(request.headers()) {
        let response = Box::pin(previews::by_name(&app, name, request)).await;
        app.metrics.record(&method, Some("preview"), response.status(), started.elapsed());
        return response;
    }
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut response = match app.sites.check(request.headers()) {
        Ok(()) if request.headers().contains_key(previews::PORT_HEADER) => {
            Box::pin(previews::by_path(&app, request)).await
        }
        Ok(()) => next.run(request).await,
        Err(refusal) => Failure::from(refusal).into_response(),
    };
    // Nearly any reply can hold text from a sandbox, so only a page that says otherwise may run.
    let headers = response.headers_mut();
    headers.entry(CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static("sandbox"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let route = route.as_ref().map(MatchedPath::as_str);
    app.metrics.record(&method, route, response.status(), started.elapsed());
    response
}

/// A part of the documentation, which needs no key.
fn fixed(media_type: &'static str, content: impl Into<Bytes>) -> MethodRouter<Arc<App>> {
    let headers = [(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, DOCS_POLICY)];
    let reply = (headers, content.into());
    get(move || ready(reply))
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: &'static str,
}

async fn read_metrics(State(app): app::State, _: Admin) -> Answer {
    let all = app.manager.list(&sandbox::Labels::new())?;
    let running = all.iter().filter(|info| info.state == sandbox::State::Running).count();
    let page = app.metrics.render(running, all.len() - running);
    Ok(([(CONTENT_TYPE, metrics::MEDIA_TYPE)], page).into_response())
}

async fn unknown_route(uri: Uri) -> Failure {
    Error::not_found(format_args!("there is no route {}; /docs lists them all", uri.path())).into()
}

async fn unknown_method(method: http::Method, uri: Uri) -> (StatusCode, Failure) {
    let error = Error::refused(format_args!("{} does not take {method}", uri.path()));
    (StatusCode::METHOD_NOT_ALLOWED, error.into())
}
