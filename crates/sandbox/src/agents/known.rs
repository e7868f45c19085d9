//! How Claude Code, Codex and Gemini CLI are set up in a sandbox.

use std::collections::BTreeMap;

use belljar_protocol::{COMPONENTS, HOME};

use super::Agent;
use crate::Component;

struct Known {
    name: &'static str,
    /// It is lent those of these that exist.
    keys: &'static [&'static str],
    env: &'static [(&'static str, &'static str)],
    /// The folders below `~/.NAME` that hold what was said and done in one project.
    history: &'static [&'static str],
    mode: Option<&'static str>,
    /// The variable that chooses its model.
    model: &'static str,
    reports_cost: bool,
}

const KNOWN: &[Known] = &[
    Known {
        name: "claude",
        keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
        env: &[
            // So that `.claude.json`, which holds part of the sign-in, lies there too.
            ("CLAUDE_CONFIG_DIR", "~/.claude"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
        ],
        history: &["projects", "file-history"],
        // It starts in one where a model decides, and the policy would not be asked.
        mode: Some("default"),
        model: "ANTHROPIC_MODEL",
        reports_cost: true,
    },
    Known {
        name: "codex",
        keys: &["OPENAI_API_KEY", "CODEX_API_KEY"],
        // Its own sandbox would only cut its commands off from this one's network.
        env: &[
            ("CODEX_SQLITE_HOME", "~/.codex/sessions/state"),
            ("INITIAL_AGENT_MODE", "agent-full-access"),
        ],
        history: &["sessions"],
        mode: None,
        model: "CODEX_CONFIG",
        reports_cost: false,
    },
    Known {
        name: "gemini",
        keys: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        env: &[("GEMINI_CLI_TRUST_WORKSPACE", "true")],
        history: &["tmp", "history"],
        mode: Some("default"),
        model: "GEMINI_MODEL",
        reports_cost: false,
    },
];

/// Below the user's own `config.toml`, which can change each.
const CODEX_DEFAULTS: &str = r#"check_for_update_on_startup = false
sandbox_mode = "danger-full-access"
analytics.enabled = false
features.apps = false
features.plugins = false
"#;

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    KNOWN.iter().map(|known| known.name)
}

pub fn agent(name: &str) -> Option<Agent> {
    let known = KNOWN.iter().find(|known| known.name == name)?;
    let env = known.env.iter().chain(&[("NO_BROWSER", "1"), ("SHELL", "/bin/bash")]);
    Some(Agent {
        name: name.into(),
        command: vec![format!("{COMPONENTS}/{name}/bin/{name}-acp")],
        mode: known.mode.map(String::from),
        may_report_cost: known.reports_cost,
        component: Component::named(name),
        keys: known.keys,
        secrets: Vec::new(),
        env: env.map(|(name, value)| (name.to_string(), value.replace('~', HOME))).collect(),
        state: Some(format!(".{name}")),
        history: known.history,
        model_variable: Some(known.model.into()),
    })
}

/// What `variable` must hold for the agent to use `model`.
pub fn model_value(variable: &str, model: &str) -> String {
    match variable {
        "CODEX_CONFIG" => serde_json::json!({ "model": model }).to_string(),
        _ => model.into(),
    }
}

/// Claude reports its cost only when a turn ends, so it has to watch that itself.
pub fn cost_limit(name: &str, dollars: f64) -> Option<serde_json::Value> {
    (name == "claude")
        .then(|| serde_json::json!({ "claudeCode": { "options": { "maxBudgetUsd": dollars } } }))
}

/// A path in the sandbox's root, and its text. `env` is the sandbox's.
pub fn settings_file(name: &str, env: &BTreeMap<String, String>) -> Option<(&'static str, String)> {
    let codex = KNOWN.iter().find(|known| known.name == name && name == "codex")?;
    let mut text = CODEX_DEFAULTS.to_owned();
    // Its usual provider wants a sign-in, and takes no key from the environment.
    if let Some(key) = codex.keys.iter().rfind(|key| env.contains_key(**key)) {
        let url = env.get("OPENAI_BASE_URL").map_or("https://api.openai.com/v1", String::as_str);
        text += &format!(
            "model_provider = \"api-key\"\n[model_providers.api-key]\nname = \"API key\"\n\
             env_key = \"{key}\"\nbase_url = {}\n",
            toml::Value::from(url)
        );
    }
    Some(("etc/codex/config.toml", text))
}
