//! `/api/policies` and `/api/verdicts`: named policies, and trying one without running anything.

use axum::{Json, body::Body};
use belljar_policy::{Judgement, Policy};
use belljar_protocol::{
    Error,
    Method::{Delete, Get, Post, Put},
    blocking,
    sandbox::{Page, PolicyChoice},
};
use belljar_sandbox::{NamedPolicy, default_policy, load_policy, usual_scope};
use http::StatusCode;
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
    const ONE: &str = "/api/policies/{name}";
    let about = "List the profiles and the named policies, with their text.";
    let endpoint = Endpoint::new("policies.list", Get, "/api/policies", about);
    endpoints.add(endpoint.reply::<Page<PolicyInfo>>(), list);
    let about = "Store or replace a named policy. It applies from each sandbox's next action.";
    let endpoint = Endpoint::new("policies.set", Put, ONE, about).status(StatusCode::NO_CONTENT);
    endpoints.add(endpoint.parameters::<PolicyText>(), set);
    let about = "Delete a named policy that no sandbox uses.";
    let endpoint = Endpoint::new("policies.remove", Delete, ONE, about);
    endpoints.add(endpoint.status(StatusCode::NO_CONTENT), remove);
    let about = "Tell the verdict on a command, without running it.";
    let endpoint = Endpoint::new("policies.check", Post, "/api/verdicts", about);
    endpoints.add(endpoint.parameters::<Trial>().reply::<Judgement>(), check);
}

#[derive(Serialize, JsonSchema)]
struct PolicyInfo {
    name: String,
    /// A profile, which cannot be changed.
    built_in: bool,
    /// YAML.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PolicyText {
    /// YAML.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Trial {
    command: String,
    /// The working folder; the workspace by default.
    folder: Option<String>,
    /// A policy's name. By default, the one that a new sandbox would get.
    policy: Option<String>,
    /// A policy as YAML, in place of a name.
    text: Option<String>,
}

async fn list(admin: Admin) -> Json<Page<PolicyInfo>> {
    let describe = |NamedPolicy { name, built_in, text }| PolicyInfo { name, built_in, text };
    let items = admin.manager.named_policies().into_iter().map(describe).collect();
    Json(Page { items, next: None })
}

async fn set(admin: Admin, mut path: PathValues, body: Body) -> Answer<StatusCode> {
    let PolicyText { text } = read(body).await?;
    admin.manager.save_policy(&path.take("name").expect("the route has a {name}"), &text)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(admin: Admin, mut path: PathValues) -> Answer<StatusCode> {
    admin.manager.remove_policy(&path.take("name").expect("the route has a {name}"))?;
    Ok(StatusCode::NO_CONTENT)
}

async fn check(Admin { manager, .. }: Admin, body: Body) -> Answer<Json<Judgement>> {
    let Trial { command, folder, policy, text } = read(body).await?;
    let policy = match (policy, text) {
        (None, None) => load_policy(manager.home(), &default_policy(manager.settings()))?,
        (Some(name), None) if !name.contains('/') => {
            load_policy(manager.home(), &PolicyChoice::Named(name))?
        }
        (None, Some(text)) => {
            Policy::from_yaml(&text).map_err(|error| Error::invalid("text", error))?.into()
        }
        _ => return Err(Error::invalid("policy", "give a name that is no path, or `text`").into()),
    };
    let scope = usual_scope(folder.as_deref());
    Ok(Json(blocking(move || Ok(policy.judge_text(&scope, &command))).await?))
}
