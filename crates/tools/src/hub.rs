//! The tools of third-party MCP servers.

use std::{collections::HashSet, time::Duration};

use belljar_protocol::{
    Error, Operation, Result, Seconds,
    hub::*,
    wire::{self, MAX_JSON},
};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use crate::{CATALOG, Content, Outcome, Tool, Toolbox, catalog};

/// Some clients give a listing only ten seconds.
const LIST_PATIENCE: Seconds = Seconds(Duration::from_secs(8));
const CALL_PATIENCE: Seconds = Seconds(Duration::from_secs(30));
const LATE_PATIENCE: Seconds = Seconds(Duration::from_mins(15));

impl Toolbox {
    /// The hub's servers and their tools, less those that are switched off. With `start`, those that
    /// do not run are started, and waited for that long.
    pub async fn servers(&self, which: Which, start: Option<Seconds>) -> Result<Vec<ServerInfo>> {
        let disabled = self.sandbox.manager.disabled(&self.sandbox.id)?;
        let is_on = |name: &str| self.has(name) && !disabled.has(&format!("mcp:{name}"));
        if let Which::Named(name) = &which {
            disabled.check(&format!("mcp:{name}"))?;
        } else if disabled.has(ListServers::INFO.name) {
            return Ok(Vec::new());
        }
        let mut servers = self.sandbox.call(ListServers { which, start: None }).await?.data;
        servers.retain(|server| is_on(&server.name));
        // Each by its name, so that one which is switched off is never started.
        let started = servers.into_iter().map(async |server| match server.state {
            _ if start.is_none() => Ok(server),
            ServerState::Ready => Ok(server),
            _ => {
                let which = Which::Named(server.name.clone());
                let mut found = self.sandbox.call(ListServers { which, start }).await?.data;
                Ok::<_, Error>(found.pop().unwrap_or(server))
            }
        });
        let mut servers = futures_util::future::try_join_all(started).await?;
        for ServerInfo { name, tools, .. } in &mut servers {
            tools.retain(|(_, tool)| !disabled.has(&call_of(name, tool).label()));
        }
        Ok(servers)
    }

    /// If a server was still starting, waits for it, and tells whether [`Self::list`] now has more.
    pub async fn late_tools(&self) -> bool {
        let count = async |start| {
            let servers = self.servers(Which::Shown, start).await.unwrap_or_default();
            let is_starting = servers.iter().any(|server| server.state == ServerState::Starting);
            (servers.iter().map(|server| server.tools.len()).sum::<usize>(), is_starting)
        };
        let (before, is_starting) = count(None).await;
        is_starting && count(Some(LATE_PATIENCE)).await.0 > before
    }

    /// A server that fails takes nothing from the other tools. Of two with one name, the first counts.
    pub(crate) async fn hub_tools(&self) -> Vec<Tool> {
        let servers = self.servers(Which::Shown, Some(LIST_PATIENCE)).await;
        let servers = servers.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default();
        let (mut tools, mut seen) = (Vec::new(), HashSet::new());
        for server in servers {
            if let Some(problem) = &server.problem {
                tracing::warn!("MCP server {}: {problem:?}", server.name);
            }
            for (name, mut tool) in server.tools {
                if CATALOG.find(&name).is_none() && seen.insert(name.clone()) {
                    tools.push(Tool {
                        name,
                        description: tool["description"].as_str().unwrap_or_default().into(),
                        schema: catalog::object(tool["inputSchema"].take())
                            .unwrap_or_default()
                            .into(),
                        // Clients skip their own question for such a tool, and this is only a claim.
                        read_only: false,
                    });
                }
            }
        }
        tools
    }

    pub(crate) async fn call_offered(
        &self,
        name: &str,
        arguments: Value,
        progress: Option<Sender<CallProgress>>,
    ) -> Result<Outcome> {
        let servers = match self.servers(Which::Offering(name.into()), Some(CALL_PATIENCE)).await {
            Ok(servers) => servers,
            Err(error) => return Ok(error.into()),
        };
        let offered = servers.iter().find_map(|server| {
            let (_, tool) = server.tools.iter().find(|(offered, _)| offered == name)?;
            Some(call_of(&server.name, tool))
        });
        let Some(call) = offered else {
            let unready = servers.iter().find(|server| server.state != ServerState::Ready);
            let unknown = || Error::not_found(format_args!("there is no tool {name:?}"));
            return unready.map(|server| not_ready(server).into()).ok_or_else(unknown);
        };
        let result = async {
            let call = CallTool { arguments: catalog::object(arguments)?, ..call };
            self.call_server(call, progress).await
        };
        Ok(result.await.map_or_else(Outcome::from, outcome))
    }

    /// Calls a tool by its server's own name for it, and returns the result as the server gave it.
    pub async fn call_server(
        &self,
        call: CallTool,
        progress: Option<Sender<CallProgress>>,
    ) -> Result<Value> {
        let answer = self.sandbox.open(call).await?;
        let mut updates = wire::read_json_lines(answer.into_body(), MAX_JSON);
        while let Some(Ok(update)) = updates.next().await {
            match update {
                CallUpdate::Progress(update) => _ = progress.as_ref().map(|to| to.try_send(update)),
                CallUpdate::Done(result) => return Ok(result),
            }
        }
        Err(Error::failed("the sandbox stopped before it answered; the action may have run"))
    }

    /// The tools of one of the hub's servers, as it describes them.
    pub async fn tools_of(&self, server: String) -> Result<Vec<Value>> {
        match self.servers(Which::Named(server), Some(CALL_PATIENCE)).await?.pop() {
            Some(server) if server.state != ServerState::Ready => Err(not_ready(&server)),
            server => Ok(server.into_iter().flat_map(|it| it.tools).map(|(_, it)| it).collect()),
        }
    }
}

fn call_of(server: &str, tool: &Value) -> CallTool {
    let tool = tool["name"].as_str().unwrap_or_default().into();
    CallTool { server: server.into(), tool, arguments: Default::default() }
}

fn not_ready(ServerInfo { name, state, problem, .. }: &ServerInfo) -> Error {
    let state = match state {
        ServerState::Failed => "cannot start:",
        _ => "is still starting; repeat the call.",
    };
    let problem = problem.as_deref().unwrap_or_default();
    Error::failed(format_args!("the MCP server {name} {state} {problem}"))
}

fn outcome(mut result: Value) -> Outcome {
    let block = |block: Value| {
        let field = |name: &str| block[name].as_str().map(String::from);
        let known = match block["type"].as_str() {
            Some("text") => field("text").map(Content::Text),
            Some("image") => field("mimeType")
                .zip(field("data"))
                .map(|(media_type, data)| Content::Image { media_type, data }),
            _ => None,
        };
        known.unwrap_or(Content::Other(block))
    };
    let blocks = result["content"].as_array_mut().map(std::mem::take).unwrap_or_default();
    Outcome {
        content: blocks.into_iter().map(block).collect(),
        structured: Some(result["structuredContent"].take()).filter(|value| !value.is_null()),
        is_error: result["isError"] == json!(true),
    }
}
