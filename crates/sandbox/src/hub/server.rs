//! One server: it starts on first use, and again after it has ended.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use belljar_policy::wildcard;
use belljar_protocol::{
    event::Detail,
    hub::{McpServer, ServerInfo, ServerState},
};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Means, config::Definition, connection::Connection, lock, notes::Notes, program, remote,
};
use crate::guard::BELLJAR;

const TIMEOUT: Duration = Duration::from_mins(5);
/// A server that could not start is left alone for this long.
const REST: Duration = Duration::from_secs(5);
/// The longest name that models' APIs take for a tool.
const MAX_TOOL_NAME: usize = 64;
const MAX_PREFIX: usize = 32;

pub struct Server {
    pub name: String,
    pub definition: Definition,
    means: Arc<Means>,
    state: watch::Sender<State>,
    starting: Mutex<Option<AbortOnDropHandle<()>>>,
}

#[derive(Clone)]
enum State {
    Stopped,
    Starting(Instant, Arc<Notes>),
    Ready(Arc<Connection>),
    Failed(Instant, String),
}

impl Server {
    pub fn new(name: String, definition: Definition, means: Arc<Means>) -> Self {
        let state = match &definition {
            Ok(_) => State::Stopped,
            Err(cause) => State::Failed(Instant::now(), cause.clone()),
        };
        Self { name, definition, means, state: watch::Sender::new(state), starting: None.into() }
    }

    pub fn is_hidden(&self) -> bool {
        self.definition.as_ref().is_ok_and(|server| server.hidden)
    }

    /// Whether it can change the workspace.
    pub fn is_inside(&self) -> bool {
        self.definition.as_ref().is_ok_and(|server| {
            remote::destination(server).is_none_or(|to| self.means.network.leads_inside(&to))
        })
    }

    pub fn timeout(&self) -> Duration {
        let given = self.definition.as_ref().ok().and_then(|server| server.timeout);
        given.map(|seconds| seconds.0).filter(|limit| !limit.is_zero()).unwrap_or(TIMEOUT)
    }

    /// What the offered names of its tools start with.
    pub fn prefix(&self) -> String {
        let given = self.definition.as_ref().ok().and_then(|server| server.prefix.as_ref());
        let mut prefix = plain(given.unwrap_or(&self.name));
        prefix.truncate(MAX_PREFIX);
        if prefix.is_empty() || prefix.ends_with('_') { prefix } else { prefix + "_" }
    }

    pub fn offers(&self, tool: &str) -> bool {
        let is_in = |patterns: &[String]| patterns.iter().any(|pattern| wildcard(pattern, tool));
        self.definition.as_ref().is_ok_and(|server| {
            server.include_tools.as_deref().is_none_or(is_in) && !is_in(&server.exclude_tools)
        })
    }

    /// With `patience`, it is started, and waited for until that long after its start.
    pub async fn describe(&self, patience: Option<Duration>) -> ServerInfo {
        if let Some(patience) = patience {
            self.start_and_wait(|began| began + patience).await;
        }
        let present = self.state.borrow().clone();
        let (state, problem, tools) = match present {
            State::Ready(connection) if !connection.has_ended() => match connection.tools().await {
                Ok(tools) => (ServerState::Ready, None, tools),
                Err(cause) => (ServerState::Failed, Some(cause), Arc::default()),
            },
            State::Stopped | State::Ready(_) => (ServerState::Stopped, None, Arc::default()),
            State::Starting(_, notes) => (ServerState::Starting, notes.waiting(), Arc::default()),
            State::Failed(_, cause) => (ServerState::Failed, Some(cause), Arc::default()),
        };
        let offered = |tool: &Value| {
            let name = tool["name"].as_str().filter(|name| self.offers(name))?;
            Some((offered_name(&self.prefix(), name), tool.clone()))
        };
        let tools = tools.iter().filter_map(offered).collect();
        ServerInfo { name: self.name.clone(), hidden: self.is_hidden(), state, problem, tools }
    }

    /// The error is for the caller.
    pub async fn connection(&self, patience: Duration) -> Result<Arc<Connection>, String> {
        self.start_and_wait(|_| Instant::now() + patience).await;
        let name = &self.name;
        match &*self.state.borrow() {
            State::Ready(connection) => Ok(connection.clone()),
            State::Failed(_, cause) => Err(format!("the MCP server {name} cannot start: {cause}")),
            State::Starting(_, notes) => Err(format!(
                "the MCP server {name} is still starting; repeat the call. {}",
                notes.waiting().unwrap_or_default()
            )),
            State::Stopped => Err(format!("the MCP server {name} has not started")),
        }
    }

    /// Returns early when a person is newly asked, as the caller should know of that.
    async fn start_and_wait(&self, deadline: impl FnOnce(Instant) -> Instant) {
        let Ok(definition) = &self.definition else { return };
        let is_new = self.state.send_if_modified(|state| {
            let is_due = match state {
                State::Stopped => true,
                State::Starting(..) => false,
                State::Ready(connection) => connection.has_ended(),
                State::Failed(at, _) => at.elapsed() >= REST,
            };
            if is_due {
                *state = self.start(definition.clone());
            }
            is_due
        });
        let State::Starting(began, notes) = self.state.borrow().clone() else { return };
        let mut states = self.state.subscribe();
        let asked = async {
            let known = notes.waiting().filter(|_| !is_new);
            if notes.waiting_other_than(known.as_deref()).await.is_none() {
                notes.waiting_other_than(None).await;
            }
        };
        let settled = async {
            tokio::select! {
                _ = states.wait_for(|state| !matches!(state, State::Starting(..))) => {}
                () = asked => {}
            }
        };
        timeout_at(deadline(began), settled).await.ok();
    }

    fn start(&self, definition: McpServer) -> State {
        let (means, state, name) = (self.means.clone(), self.state.clone(), self.name.clone());
        let (notes, limit) =
            (Arc::new(Notes::new(means.guard.approvals.pending())), self.timeout());
        let starting = State::Starting(Instant::now(), notes.clone());
        let task = tokio::spawn(async move {
            let connect = async {
                let connection = match definition.command {
                    Some(_) => program::connect(&means, &name, definition, notes.clone()).await?,
                    None => remote::connect(&means, definition, notes.clone()).await?,
                };
                connection.tools().await.map(|_| connection)
            };
            let late = |_| notes.explain(format_args!("no answer in {} s", limit.as_secs_f64()));
            let (text, next) = match timeout(limit, connect).await.map_err(late).flatten() {
                Ok(connection) => ("started".into(), State::Ready(connection.into())),
                Err(why) => (format!("cannot start: {why}"), State::Failed(Instant::now(), why)),
            };
            let text = format!("the MCP server {name} {text}");
            means.guard.recorder.record_later(BELLJAR, None, Detail::Notice { text });
            state.send_replace(next);
        });
        *lock(&self.starting) = Some(AbortOnDropHandle::new(task));
        starting
    }
}

/// A name that had to change gets a mark of the original, so that two tools never share one.
fn offered_name(prefix: &str, tool: &str) -> String {
    let mut name = format!("{prefix}{}", plain(tool));
    if name.len() > MAX_TOOL_NAME || !name.ends_with(tool) {
        let mark = &blake3::hash(tool.as_bytes()).to_hex()[..6];
        name.truncate(MAX_TOOL_NAME - mark.len() - 1);
        name = format!("{name}_{mark}");
    }
    name
}

fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

#[test]
fn offered_names_suit_every_model() {
    assert_eq!(offered_name("git_", "list-all_refs"), "git_list-all_refs");
    assert_ne!(offered_name("", "a.b"), offered_name("", "a/b"));
    assert!(offered_name("", "é.b").starts_with("__b_"));
    assert_eq!(offered_name("git_", &"x".repeat(100)).len(), MAX_TOOL_NAME);
}
