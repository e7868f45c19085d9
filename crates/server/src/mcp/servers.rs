//! `/v1/mcp`: each server's tools by REST, under the names that the server gives them.

use std::time::Duration;

use axum::{Json, body::Body};
use belljar_protocol::{
    Code, Error,
    Method::{Get, Post},
    Reply, Seconds,
    hub::{CallTool, ReloadServers, ServerState, Which},
};
use belljar_tools::{OWN_SERVERS, Object};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Tools, handler, read};
use crate::{
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters::{PathValues, Query},
};

const RELOAD_PATIENCE: Seconds = Seconds(Duration::from_secs(30));

pub fn add_routes(endpoints: &mut Endpoints) {
    let endpoint =
        |name, method, path, about| Endpoint::new(name, method, path, about).per_sandbox();
    let servers = endpoint("mcp.servers", Get, "/v1/mcp/servers", "List the MCP servers' names.");
    endpoints.add(servers.parameters::<Listing>().reply::<Reply<Vec<String>>>(), names);
    let tools = endpoint("mcp.tools", Get, "/v1/mcp/{server_name}/tools", "List a server's tools.");
    endpoints.add(tools.reply::<Reply<ToolList>>(), list);
    let about = "Call a tool. The body is the object of its arguments, and `data` is MCP's result.";
    let call_route = endpoint("mcp.call", Post, "/v1/mcp/{server_name}/tools/{tool_name}", about);
    endpoints.add(call_route.reply::<Reply<Object>>(), call);
    let about = "Tell how each third-party server stands. Nothing is started.";
    let status_route = endpoint("mcp.status", Get, "/v1/mcp/status", about);
    endpoints.add(status_route.reply::<Reply<Vec<McpStatus>>>(), async |tools| {
        status(tools, None).await
    });
    let about = "Start every third-party server anew, and tell how each stands.";
    let reload_route = endpoint("mcp.reload", Post, "/v1/mcp/reload", about);
    endpoints.add(reload_route.reply::<Reply<Vec<McpStatus>>>(), reload);
}

#[derive(Deserialize, JsonSchema)]
struct Listing {
    #[serde(default)]
    include_hidden: bool,
}

#[derive(Serialize, JsonSchema)]
struct ToolList {
    /// As MCP describes tools.
    tools: Vec<Value>,
}

#[derive(Serialize, JsonSchema)]
struct McpStatus {
    name: String,
    hidden: bool,
    state: ServerState,
    /// Why it is not ready.
    problem: Option<String>,
    /// The names under which its tools are offered at `/mcp`.
    tools: Vec<String>,
}

type Replied<T> = Answer<Json<Reply<T>>>;

async fn names(tools: Tools, Query(listing): Query<Listing>) -> Replied<Vec<String>> {
    let mut names = Vec::new();
    for name in OWN_SERVERS {
        let has_tools = !tools.toolbox.clone().only(vec![name.into()]).list().await?.is_empty();
        names.extend(has_tools.then(|| name.into()));
    }
    let which = if listing.include_hidden { Which::All } else { Which::Shown };
    names.extend(tools.toolbox.servers(which, None).await?.into_iter().map(|server| server.name));
    Ok(Json(Reply::ok(names)))
}

async fn list(Tools { toolbox, .. }: Tools, mut path: PathValues) -> Replied<ToolList> {
    let server = path.take("server_name").expect("the route has it");
    let tools = if OWN_SERVERS.contains(&&*server) {
        let own = toolbox.only(vec![server]).list().await?;
        own.into_iter().map(|tool| json!(handler::tool(tool))).collect()
    } else {
        toolbox.tools_of(server).await?
    };
    Ok(Json(Reply::ok(ToolList { tools })))
}

async fn call(Tools { toolbox, .. }: Tools, mut path: PathValues, body: Body) -> Replied<Value> {
    let [server, tool] =
        ["server_name", "tool_name"].map(|name| path.take(name).expect("the route has it"));
    let arguments = arguments(body).await?;
    let result = if OWN_SERVERS.contains(&&*server) {
        let outcome = toolbox.only(vec![server]).try_call(&tool, arguments.into(), None).await?;
        json!(handler::result(outcome))
    } else {
        toolbox.call_server(CallTool { server, tool, arguments }, None).await?
    };
    Ok(Json(Reply::ok(result)))
}

/// Unlike other bodies it keeps its nulls, which may mean something to a tool.
async fn arguments(body: Body) -> belljar_protocol::Result<Object> {
    let bytes = read(body).await?;
    let json = if bytes.trim_ascii().is_empty() { b"null" } else { &bytes[..] };
    let invalid =
        |error| Error::new(Code::Invalid, format!("the body must be a JSON object: {error}"));
    Ok(serde_json::from_slice::<Option<Object>>(json).map_err(invalid)?.unwrap_or_default())
}

async fn reload(tools: Tools) -> Replied<Vec<McpStatus>> {
    tools.target.manager.call(tools.target.id(), ReloadServers {}).await?;
    status(tools, Some(RELOAD_PATIENCE)).await
}

async fn status(tools: Tools, start: Option<Seconds>) -> Replied<Vec<McpStatus>> {
    let servers = tools.toolbox.servers(Which::All, start).await?;
    let statuses = servers.into_iter().map(|server| McpStatus {
        name: server.name,
        hidden: server.hidden,
        state: server.state,
        problem: server.problem,
        tools: server.tools.into_iter().map(|(name, _)| name).collect(),
    });
    Ok(Json(Reply::ok(statuses.collect())))
}
