//! What a sandbox is given so that another maker's coding agent can work in it.

mod known;

use std::{
    collections::BTreeMap,
    path::{Component as Part, Path, PathBuf},
};

use belljar_protocol::{COMPONENTS, Error, HOME, Result, conversation::BUILT_IN};

use crate::{Component, Manager, Settings, blocking, resolve::Resolved, settings::OtherAgent};

/// What the agents run by themselves, to learn about the machine.
const PROBES: &[&[&str]] = &[
    &["bwrap", "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "/bin/true"],
    &["lsb_release", "-a"],
    &["getopt", "--name", "lsb_release"],
];

#[derive(Clone)]
pub struct Agent {
    pub name: String,
    /// Starts it in a sandbox, speaking ACP.
    pub command: Vec<String>,
    /// The ACP mode in which it asks before it acts.
    pub mode: Option<String>,
    pub may_report_cost: bool,
    component: Option<&'static Component>,
    /// Secrets that it is lent if they exist.
    keys: &'static [&'static str],
    /// Secrets that it needs.
    pub(crate) secrets: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    /// The folder in its home that all projects share.
    state: Option<String>,
    /// The folders in that one which they do not.
    history: &'static [&'static str],
    model_variable: Option<String>,
}

impl Agent {
    /// One in the settings replaces the known one of its name.
    pub fn named(name: &str, settings: &Settings) -> Result<Self> {
        if let Some(configured) = settings.agents.get(name) {
            return Self::configured(name, configured.clone());
        }
        known::agent(name).ok_or_else(|| {
            let all = Self::names(settings);
            let cause = format!("there is no agent {name:?}; there are {}", all.join(", "));
            Error::invalid("agent", cause)
        })
    }

    /// All that a conversation can have, the built-in one first.
    pub fn names(settings: &Settings) -> Vec<String> {
        let known = known::names().filter(|name| !settings.agents.contains_key(*name));
        let known = [BUILT_IN].into_iter().chain(known).map(String::from);
        known.chain(settings.agents.keys().cloned()).collect()
    }

    fn configured(name: &str, configured: OtherAgent) -> Result<Self> {
        let OtherAgent { command, mode, secrets, env, state, model_variable } = configured;
        let invalid =
            |field: &str, cause| Err(Error::invalid(format!("agents.{name}{field}"), cause));
        let is_below = |path: &String| {
            !path.is_empty()
                && Path::new(path).components().all(|part| matches!(part, Part::Normal(_)))
        };
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return invalid("", "an agent's name has only letters, digits, - and _");
        } else if command.is_empty() {
            return invalid(".command", "it names no program");
        } else if !state.iter().all(is_below) {
            return invalid(".state", "expected a folder below the home, such as \".config/name\"");
        }
        let (name, component, keys, history) = (name.into(), None, &[][..], &[][..]);
        Ok(Self {
            name,
            command,
            mode,
            may_report_cost: true,
            component,
            keys,
            secrets,
            env,
            state,
            history,
            model_variable,
        })
    }

    /// The variable, and its value, that make it use `model`.
    pub fn choosing(&self, model: &str) -> Result<(String, String)> {
        let variable = self.model_variable.clone().ok_or_else(|| {
            Error::invalid(
                "model",
                format!("set agents.{}.model_variable to choose one", self.name),
            )
        })?;
        let value = known::model_value(&variable, model);
        Ok((variable, value))
    }

    /// The `_meta` of a session in which it stops by itself once its process has spent `dollars`.
    pub fn cost_limit(&self, dollars: f64) -> Option<serde_json::Value> {
        known::cost_limit(self.component?.name, dollars)
    }

    /// For someone whom it has asked to sign in.
    pub fn sign_in_advice(&self) -> String {
        let name = &self.name;
        match self.keys.first() {
            Some(key) => format!("Set {key}, or sign in once with `belljar run -- {name}`."),
            None => format!("Give it its key through agents.{name}.secrets."),
        }
    }

    /// Its folder of programs in a sandbox.
    pub(crate) fn programs(&self) -> Option<String> {
        self.component.map(|component| format!("{COMPONENTS}/{}/bin", component.name))
    }

    pub(crate) fn settings_file(&self, resolved: &Resolved) -> Option<(&'static str, String)> {
        known::settings_file(self.component?.name, &resolved.env)
    }

    /// Host folders, each with its place in the sandbox. `home` is the sandbox's, on the host.
    pub(crate) fn folders(&self, volumes: &Path, home: &Path) -> Vec<(PathBuf, PathBuf)> {
        let Some(state) = &self.state else { return Vec::new() };
        let (shared, name) = (Path::new(HOME).join(state), format!("agent-{}", self.name));
        let own = |folder: &&str| (home.with_file_name(&name).join(folder), shared.join(folder));
        let own = self.history.iter().map(own);
        [(volumes.join(&name), shared.clone())].into_iter().chain(own).collect()
    }

    /// Whether this is the agent itself, as opposed to something that its model has asked for.
    pub(crate) fn is_itself(&self, program: &str, argv: &[String]) -> bool {
        let Some(component) = self.component else { return argv == self.command };
        let is_own = |path: &str| {
            path.starts_with(&format!("{COMPONENTS}/{}/", component.name)) && !path.contains("/../")
        };
        let is_limit = |word: &&String| word.starts_with("--max-") || word.starts_with("--no-");
        let script = argv.iter().skip(1).find(|word| !is_limit(word));
        let name = program.strip_prefix("/usr/bin/").unwrap_or_default();
        let is_probe = |probe: &&[&str]| {
            probe[0] == name && argv.get(1..probe.len()).is_some_and(|words| words == &probe[1..])
        };
        program == self.name
            || is_own(program)
            || program == format!("{COMPONENTS}/node/bin/node")
                && script.is_some_and(|it| is_own(it))
            || PROBES.iter().any(is_probe)
    }
}

impl Manager {
    /// Installs its component, unless that is there. `progress` is told each step.
    pub async fn install_agent(&self, agent: &Agent, progress: fn(&str)) -> Result<()> {
        let home = self.home().clone();
        match agent.component.filter(|component| !component.is_installed(&home)) {
            Some(component) => blocking(move || component.install(&home, false, &progress)).await,
            None => Ok(()),
        }
    }

    /// What the sandbox's creator chose comes first.
    pub(crate) fn equip(&self, resolved: &mut Resolved, agent: &Agent) -> Result<()> {
        for key in agent.keys {
            if !resolved.env.contains_key(*key) && self.has_secret(key)? {
                resolved.secrets.insert((*key).into());
            }
        }
        resolved.secrets.extend(agent.secrets.clone());
        for (name, value) in &agent.env {
            resolved.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        Ok(())
    }
}
