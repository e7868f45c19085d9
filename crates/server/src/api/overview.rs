//! What this server offers, and what its sandboxes use.

use axum::{Json, extract::State};
use belljar_protocol::{
    Method::Get,
    blocking,
    runtime::RuntimeInfo,
    sandbox::{Page, PolicyChoice},
};
use belljar_sandbox::{Agent, COMPONENTS, Check, Finding, default_policy};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    app,
    auth::Admin,
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
};

pub fn add_routes(endpoints: &mut Endpoints) {
    let get = |name, path, about| Endpoint::new(name, Get, path, about);
    let about = "Describe the server: its agents, runtimes, components and defaults.";
    endpoints.add(get("server.describe", "/api/server", about).reply::<ServerInfo>(), describe);
    let about = "List the first 1,000 folders directly under `--projects`, by name.";
    endpoints.add(get("server.projects", "/api/projects", about).reply::<Page<String>>(), projects);
    let about = "Tell what this machine supports, as `belljar doctor` does.";
    let endpoint = get("server.checks", "/api/checks", about);
    endpoints.add(endpoint.reply::<Page<MachineCheck>>(), checks);
    let about = "Measure the sandboxes that this server runs. It wakes none, and keeps none awake.";
    endpoints.add(get("server.usage", "/api/usage", about).reply::<Page<SandboxUsage>>(), usage);
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ServerDescription")]
struct ServerInfo {
    version: &'static str,
    default_sandbox: String,
    /// Whether that can be used without a key.
    keyless: bool,
    default_policy: PolicyChoice,
    /// The folder under which callers may mount.
    projects: Option<String>,
    agents: Vec<String>,
    runtimes: Vec<RuntimeInfo>,
    components: Vec<ComponentInfo>,
}

#[derive(Serialize, JsonSchema)]
struct ComponentInfo {
    name: &'static str,
    purpose: &'static str,
    installed: bool,
}

#[derive(Serialize, JsonSchema)]
struct MachineCheck {
    topic: &'static str,
    /// `good`, `limited` or `bad`.
    state: &'static str,
    detail: String,
    remedy: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SandboxUsage {
    sandbox: String,
    memory_bytes: u64,
    /// Processor time since it started.
    cpu_usec: u64,
}

async fn describe(State(app): app::State, Admin { manager, .. }: Admin) -> Json<ServerInfo> {
    let components = COMPONENTS.iter().map(|it| ComponentInfo {
        name: it.name,
        purpose: it.purpose,
        installed: it.is_installed(manager.home()),
    });
    Json(ServerInfo {
        version: env!("CARGO_PKG_VERSION"),
        default_sandbox: app.default_sandbox.clone(),
        keyless: manager.settings().server.keyless,
        default_policy: default_policy(manager.settings()),
        projects: app.projects.folder().map(|folder| folder.display().to_string()),
        agents: Agent::names(manager.settings()),
        runtimes: manager.runtimes(),
        components: components.collect(),
    })
}

async fn projects(State(app): app::State, _: Admin) -> Answer<Json<Page<String>>> {
    let mut items = app.projects.names()?;
    items.truncate(super::MAX_PAGE);
    Ok(Json(Page { items, next: None }))
}

async fn checks(Admin { manager, .. }: Admin) -> Answer<Json<Page<MachineCheck>>> {
    let findings = blocking(move || Ok(manager.examine())).await?;
    let describe = |Finding { topic, check, detail, remedy }| {
        let state = match check {
            Check::Good => "good",
            Check::Limited => "limited",
            Check::Bad => "bad",
        };
        MachineCheck { topic, state, detail, remedy }
    };
    let items = findings.into_iter().map(describe).collect();
    Ok(Json(Page { items, next: None }))
}

async fn usage(admin: Admin) -> Json<Page<SandboxUsage>> {
    let (here, far) = tokio::join!(admin.manager.usage(), admin.manager.far_usage());
    let items = here.into_iter().chain(far).map(|(sandbox, used)| SandboxUsage {
        sandbox,
        memory_bytes: used.mem_current_bytes,
        cpu_usec: used.cpu_usage_usec,
    });
    Json(Page { items: items.collect(), next: None })
}
