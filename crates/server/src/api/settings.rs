//! `/api/model` and `/api/mcp-servers`: what can be set while the server runs.

use std::collections::BTreeMap;

use axum::{Json, body::Body};
use belljar_agent::{ModelChoice, default_models};
use belljar_protocol::{
    Method::{Delete, Get, Put},
    hub::McpServer,
    sandbox::Page,
};
use http::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checkpoints::read;
use crate::{
    auth::Admin,
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters::PathValues,
};

pub fn add_routes(endpoints: &mut Endpoints) {
    const MODEL: &str = "/api/model";
    const SERVER: &str = "/api/mcp-servers/{name}";
    let about = "Tell which model the built-in agent gets, or why it has none.";
    endpoints.add(Endpoint::new("settings.model", Get, MODEL, about).reply::<ModelInfo>(), model);
    let about = "Choose the model of new conversations. Its key is stored as a secret.";
    let endpoint = Endpoint::new("settings.set_model", Put, MODEL, about);
    endpoints.add(endpoint.parameters::<NewModel>().reply::<ModelInfo>(), set_model);

    let about = "List the servers in `mcp.json`, without their arguments, variables and headers.";
    let endpoint = Endpoint::new("settings.mcp_servers", Get, "/api/mcp-servers", about);
    endpoints.add(endpoint.reply::<Page<McpEntry>>(), servers);
    let about = "Add or replace a server in `mcp.json`, for every sandbox.";
    let endpoint = Endpoint::new("settings.set_mcp_server", Put, SERVER, about);
    endpoints.add(endpoint.parameters::<McpServer>().status(StatusCode::NO_CONTENT), set_server);
    let about = "Take a server out of `mcp.json`.";
    let endpoint = Endpoint::new("settings.remove_mcp_server", Delete, SERVER, about);
    endpoints.add(endpoint.status(StatusCode::NO_CONTENT), remove_server);
}

#[derive(Serialize, JsonSchema)]
struct ModelInfo {
    /// As `provider/name`. Null if none can be used.
    model: Option<String>,
    /// Why none can be used.
    problem: Option<String>,
    /// The one that was named. Without it, the first provider that has a key decides.
    chosen: Option<String>,
    /// Null if the model is its provider's own, or `fixed_by` is set.
    url: Option<String>,
    /// The variable or setting that decides, and so leaves nothing to choose here.
    fixed_by: Option<&'static str>,
    /// Each provider's usual model.
    defaults: BTreeMap<&'static str, &'static str>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewModel {
    /// As `provider/name`. Without it, the first provider that has a key decides.
    model: Option<String>,
    /// A compatible server. It gets the secret `BELLJAR_MODEL_KEY`, if that is for its host.
    url: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct McpEntry {
    name: String,
    command: Option<String>,
    /// Of its `url`.
    host: Option<String>,
    disabled: bool,
}

async fn model(Admin { manager, .. }: Admin) -> Answer<Json<ModelInfo>> {
    let ModelChoice { model: chosen, url } = ModelChoice::current(&manager)?;
    let (fixed_by, model) = (ModelChoice::fixed_by(&manager), ModelChoice::resolve(&manager));
    let problem = model.as_ref().err().map(|error| error.message.clone());
    let url = url.filter(|_| fixed_by.is_none());
    Ok(Json(ModelInfo {
        model: model.ok(),
        problem,
        chosen,
        url,
        fixed_by,
        defaults: default_models().collect(),
    }))
}

async fn set_model(admin: Admin, body: Body) -> Answer<Json<ModelInfo>> {
    let NewModel { model: name, url } = read(body).await?;
    ModelChoice { model: name, url }.save(&admin.manager)?;
    model(admin).await
}

async fn servers(admin: Admin) -> Answer<Json<Page<McpEntry>>> {
    let host = |url: String| Some(url.parse::<Uri>().ok()?.host()?.to_owned());
    let items = admin.manager.home().mcp_servers()?.into_iter().map(|(name, it)| McpEntry {
        name,
        command: it.command,
        host: it.url.and_then(host),
        disabled: it.disabled,
    });
    Ok(Json(Page { items: items.collect(), next: None }))
}

async fn set_server(admin: Admin, mut path: PathValues, body: Body) -> Answer<StatusCode> {
    let (name, server) = (path.take("name").expect("the route has it"), read(body).await?);
    admin.manager.home().set_mcp_server(&name, &server)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove_server(admin: Admin, mut path: PathValues) -> Answer<StatusCode> {
    admin.manager.home().remove_mcp_server(&path.take("name").expect("the route has it"))?;
    Ok(StatusCode::NO_CONTENT)
}
