//! The variables that a workload starts with. Nothing else of the host's passes.

use std::{collections::BTreeMap, env};

use belljar_protocol::{HOME, USER, network::SSH_AGENT_SOCKET};

use super::{Launch, toolchains::Toolchains};

const PASSED: &[&str] = &[
    "COLORTERM",
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "LANG",
    "LANGUAGE",
    // By name: people send secrets through SSH as `LC_ANYTHING`.
    "LC_ADDRESS",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
    "NO_COLOR",
    "TERM",
    "TZ",
];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn for_workload(launch: &Launch<'_>, toolchains: &Toolchains) -> BTreeMap<String, String> {
    let prefix = format!("{HOME}/.local");
    let mut path = vec![format!("{prefix}/bin")];
    for folder in toolchains.path.iter().map(String::as_str).chain(SYSTEM_PATH.split(':')) {
        if !path.iter().any(|known| known == folder) {
            path.push(folder.into());
        }
    }
    // Last, as the user may have installed the agent too.
    path.extend(launch.agent.and_then(|agent| agent.programs()));
    let defaults = [
        ("BELLJAR_SANDBOX", launch.id),
        // A git from /usr/local or conda would look under its own prefix.
        ("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
        ("HOME", HOME),
        ("LANG", "C.UTF-8"),
        ("LOGNAME", USER),
        ("PATH", &path.join(":")),
        // The system's Python is the sandbox's own, and pip falls back to `~/.local`.
        ("PIP_BREAK_SYSTEM_PACKAGES", "1"),
        ("TERM", "xterm-256color"),
        ("USER", USER),
    ];
    let agent = launch.resolved.network.ssh_agent;
    let passed = PASSED.iter().filter_map(|&name| Some((name.to_owned(), env::var(name).ok()?)));
    (defaults.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())))
        .chain(passed)
        .chain(launch.trust.env.clone())
        .chain(agent.then(|| ("SSH_AUTH_SOCK".into(), SSH_AGENT_SOCKET.into())))
        .chain(toolchains.env.clone())
        .chain(launch.resolved.env.clone())
        .collect()
}
