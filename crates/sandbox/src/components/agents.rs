//! Other makers' coding agents. Each has `bin/NAME`, its own interface, and `bin/NAME-acp`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use belljar_linux::{Result, Step};

use super::{
    Component, Files,
    node::NODE,
    staging::{Staging, processor},
};

const CLAUDE_ADAPTER: &str = "0.117.1";
const CODEX_ADAPTER: &str = "2.14.1";
/// The adapter names only a range.
const CODEX_ITSELF: &str = "0.177.4";
const GEMINI_CLI: &str = "0.72.0";

/// Gemini heeds a file of defaults only if root owns it, which no file in a sandbox is. Given a base
/// URL, it picks a way of signing in that it then refuses.
const GEMINI_PREAMBLE: &str = r#"[ -e "$HOME/.gemini/settings.json" ] || [ ! -d "$HOME/.gemini" ] ||
    echo '{"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
 "privacy": {"usageStatisticsEnabled": false}}' >"$HOME/.gemini/settings.json"
[ -z "$GOOGLE_GEMINI_BASE_URL" ] || export GEMINI_CLI_AUTH_OVERRIDE=gemini-api-key
"#;

pub const CLAUDE: Component =
    agent("claude", "Claude Code, and its ACP adapter", CLAUDE_ADAPTER, claude);
pub const CODEX: Component = agent("codex", "Codex, and its ACP adapter", CODEX_ADAPTER, codex);
pub const GEMINI: Component = agent("gemini", "Gemini CLI", GEMINI_CLI, gemini);

const fn agent(
    name: &'static str,
    purpose: &'static str,
    version: &'static str,
    install: fn(&Staging<'_>) -> Result<()>,
) -> Component {
    let files = Some(Files { version, install });
    Component { name, purpose, usual: false, needs: &[&NODE], programs: &[], files }
}

fn claude(staging: &Staging<'_>) -> Result<()> {
    staging.npm(&[&format!("@agentclientprotocol/claude-agent-acp@{CLAUDE_ADAPTER}")])?;
    let package = format!("claude-agent-sdk-linux-{}", processor("x64", "arm64"));
    staging.link("bin/claude", &format!("../node_modules/@anthropic-ai/{package}/claude"))?;
    launcher(staging, "claude-acp", "", "claude-agent-acp")
}

fn codex(staging: &Staging<'_>) -> Result<()> {
    staging.npm(&[
        &format!("@agentclientprotocol/codex-acp@{CODEX_ADAPTER}"),
        &format!("@openai/codex@{CODEX_ITSELF}"),
    ])?;
    launcher(staging, "codex", "", "codex")?;
    launcher(staging, "codex-acp", "", "codex-acp")
}

fn gemini(staging: &Staging<'_>) -> Result<()> {
    staging.npm(&[&format!("@google/gemini-cli@{GEMINI_CLI}")])?;
    launcher(staging, "gemini", GEMINI_PREAMBLE, "gemini")?;
    launcher(staging, "gemini-acp", GEMINI_PREAMBLE, "gemini --acp")
}

/// Runs a package's `command` on Belljar's Node, and leaves the project's own on the `PATH`.
fn launcher(staging: &Staging<'_>, name: &str, first: &str, command: &str) -> Result<()> {
    let (node, folder) =
        (format!("{}/node/bin/node", belljar_protocol::COMPONENTS), staging.inside());
    let script =
        format!("#!/bin/sh\n{first}exec {node} {folder}/node_modules/.bin/{command} \"$@\"\n");
    let path = staging.folder.join("bin").join(name);
    fs::create_dir_all(staging.folder.join("bin"))
        .and_then(|()| fs::write(&path, script))
        .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))
        .step(|| format!("write bin/{name}"))
}
