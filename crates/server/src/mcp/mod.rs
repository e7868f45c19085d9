//! MCP: a sandbox's tools on streamable HTTP, server-sent events, a WebSocket or a pair of streams.

mod connections;
mod handler;
mod lenient;
mod servers;

use std::sync::Arc;

use axum::{
    body::{Body, Bytes},
    extract::{FromRequestParts, Request},
    routing::{get, post},
};
use belljar_protocol::{Method, Result};
use belljar_tools::Toolbox;
use http::{
    HeaderValue, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE},
    request::Parts,
};
use rmcp::transport::{
    StreamableHttpServerConfig, StreamableHttpService,
    streamable_http_server::session::never::NeverSessionManager,
};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::connections::{Sessions, serve_streams};
use self::handler::Handler;
use crate::{
    app::App,
    auth::Target,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::{self, Query},
};

const MAX_MESSAGE: usize = 64 << 20;

pub fn add_routes(endpoints: &mut Endpoints) {
    let about =
        "Send a JSON-RPC message by MCP's streamable HTTP. It needs no handshake or session.";
    endpoints.add(
        Endpoint::new("mcp.message", Method::Post, "/mcp", about)
            .per_sandbox()
            .reply::<serde_json::Value>(),
        message,
    );
    let about = "Open an MCP session on a WebSocket.";
    endpoints.add(
        Endpoint::new("mcp.socket", Method::Get, "/mcp/ws", about)
            .per_sandbox()
            .parameters::<Choice>()
            .status(StatusCode::SWITCHING_PROTOCOLS),
        connections::socket,
    );
    let about = "Open an MCP session on the older transport. The first event names where to post.";
    endpoints.add(
        Endpoint::new("mcp.events", Method::Get, "/mcp/sse", about)
            .per_sandbox()
            .parameters::<Choice>()
            .raw_reply("text/event-stream"),
        connections::events,
    );
    servers::add_routes(endpoints);

    let either = post(message).get(connections::socket);
    for path in ["/mcp/", "/v1/mcp", "/v1/mcp/"] {
        endpoints.add_alias(path, either.clone());
    }
    endpoints.add_alias("/mcp", get(connections::socket));
    endpoints.add_alias("/mcp/messages", post(connections::post));
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// Only the tools of these servers, separated by commas.
    search: Option<String>,
}

/// The tools that a request may use.
struct Tools {
    toolbox: Toolbox,
    target: Target,
}

impl FromRequestParts<Arc<App>> for Tools {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let target = Target::from_request_parts(parts, app).await?;
        target.manager.permit(target.id(), "mcp")?;
        let Query(Choice { search }) = Query::from_request_parts(parts, app).await?;
        let mut toolbox = Toolbox::new(target.manager.clone(), target.id());
        if let Some(names) = search.filter(|names| !names.is_empty()) {
            toolbox = toolbox.only(names.split(',').map(|name| name.trim().into()).collect());
        }
        Ok(Self { toolbox, target })
    }
}

/// Each message stands alone, so a restart of the server loses no client's session.
async fn message(tools: Tools, request: Request) -> Answer {
    let (mut head, body) = request.into_parts();
    let body = Body::from(lenient::body(read(body).await?));
    // AIO's clients send neither, and get JSON unless they ask for progress.
    let headers = &mut head.headers;
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    headers.remove(CONTENT_LENGTH);
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    // `Sites` has checked the host and the origin.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_MESSAGE);
    let handler = move || Ok(Handler::for_one_message(tools.toolbox.clone()));
    let service =
        StreamableHttpService::new(handler, NeverSessionManager::default().into(), config);
    Ok(service.handle(Request::from_parts(head, body)).await.map(Body::new))
}

async fn read(body: Body) -> Result<Bytes> {
    let message = parameters::bytes(body, MAX_MESSAGE).await?;
    parameters::admit_values(&message).map(|()| message)
}
