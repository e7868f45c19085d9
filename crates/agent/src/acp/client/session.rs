//! Starts an agent, and takes up the conversation's session with it or begins one.

use belljar_protocol::{Error, Result, WORKSPACE, conversation::Entry};
use belljar_sandbox::Agent;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{install, process::Process};
use crate::{
    Turn,
    acp::{
        VERSION,
        schema::{AgentCapabilities, InitializeResponse, NewSessionResponse},
    },
};

pub struct Session {
    pub process: Process,
    pub id: String,
    /// The agent has been told nothing yet.
    pub is_blank: bool,
    /// US dollars, as it last reported them for the whole session.
    pub cost: f64,
}

impl Session {
    pub async fn open(agent: &Agent, turn: &Turn) -> Result<Self> {
        install(&turn.manager, agent).await?;
        let mut process = Process::start(agent, turn).await?;
        // Its own tools work in the sandbox, so it is offered none of the client's.
        let hello = json!({
            "protocolVersion": VERSION,
            "clientCapabilities": {},
            "clientInfo": { "name": "belljar", "version": env!("CARGO_PKG_VERSION") },
        });
        let welcome: InitializeResponse = require(&mut process, "initialize", hello).await?;
        if welcome.protocol_version != VERSION.into() {
            let (name, version) = (&agent.name, welcome.protocol_version);
            return Err(Error::failed(format_args!("{name} speaks ACP {version}, not {VERSION}")));
        }
        let resumed = resume(&mut process, &welcome.agent_capabilities, turn).await?;
        let is_blank = resumed.is_none();
        let id = match resumed {
            Some(id) => id,
            None => {
                let place = json!({ "cwd": WORKSPACE, "mcpServers": [] });
                let made: NewSessionResponse = require(&mut process, "session/new", place).await?;
                made.session_id.to_string()
            }
        };
        if let Some(mode) = &agent.mode {
            let choice = json!({ "sessionId": id, "modeId": mode });
            require::<Value>(&mut process, "session/set_mode", choice).await?;
        }
        Ok(Self { process, id, is_blank, cost: 0.0 })
    }
}

/// The id of the conversation's session, if it has one and the agent still knows it.
async fn resume(
    process: &mut Process,
    can: &AgentCapabilities,
    turn: &Turn,
) -> Result<Option<String>> {
    let Some(id) = turn.state::<String>()? else { return Ok(None) };
    let method = match (&can.session_capabilities.resume, can.load_session) {
        (Some(_), _) => "session/resume",
        (None, true) => "session/load",
        (None, false) => return Ok(None),
    };
    let place = json!({ "sessionId": id, "cwd": WORKSPACE, "mcpServers": [] });
    let Err(fault) = process.call(method, place).await? else { return Ok(Some(id)) };
    let text = format!("A new session is told what was said so far. {}", process.explain(&fault));
    turn.emit(Entry::Notice { text })?;
    Ok(None)
}

async fn require<T: DeserializeOwned>(
    process: &mut Process,
    method: &str,
    params: Value,
) -> Result<T> {
    let result = process.call(method, params).await?.map_err(|fault| process.explain(&fault))?;
    serde_json::from_value(result)
        .map_err(|error| Error::failed(format_args!("the agent's answer to {method}: {error}")))
}
