//! Starts an agent, and takes up the conversation's session with it or begins one.

use belljar_protocol::{Error, Result, conversation::Entry};
use belljar_sandbox::Agent;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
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
    pub saved: Saved,
    /// US dollars, as this process last reported them.
    pub cost: f64,
}

/// What the next process needs in order to take a session up.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub id: String,
    /// How many of the history's entries the session is sure to have. An agent that is cut off may
    /// not have stored the rest, and one that fails to start was never given it.
    pub known: usize,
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
        let workspace = turn.manager.places(&turn.conversation.sandbox)?.workspace;
        let mut place = json!({ "cwd": workspace, "mcpServers": [] });
        if let Some(limit) = cost_limit(agent, turn) {
            place["_meta"] = limit;
        }
        let can = &welcome.agent_capabilities;
        let saved = match resume(&mut process, can, place.clone(), turn).await? {
            Some(saved) => saved,
            None => {
                let made: NewSessionResponse = require(&mut process, "session/new", place).await?;
                Saved { id: made.session_id.to_string(), known: 0 }
            }
        };
        if let Some(mode) = &agent.mode {
            let choice = json!({ "sessionId": saved.id, "modeId": mode });
            require::<Value>(&mut process, "session/set_mode", choice).await?;
        }
        Ok(Self { process, saved, cost: 0.0 })
    }
}

pub fn cost_limit(agent: &Agent, turn: &Turn) -> Option<Value> {
    agent.cost_limit(turn.conversation.budget.cost?)
}

/// The conversation's session, if it has one and the agent still knows it.
async fn resume(
    process: &mut Process,
    can: &AgentCapabilities,
    mut place: Value,
    turn: &Turn,
) -> Result<Option<Saved>> {
    let Some(saved) = turn.state::<Saved>()? else { return Ok(None) };
    let method = match (&can.session_capabilities.resume, can.load_session) {
        (Some(_), _) => "session/resume",
        (None, true) => "session/load",
        (None, false) => return Ok(None),
    };
    place["sessionId"] = saved.id.as_str().into();
    let Err(fault) = process.call(method, place).await? else { return Ok(Some(saved)) };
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
