//! The variables that a workload starts with. Nothing else of the host's passes.

use std::{collections::BTreeMap, env};

use belljar_protocol::{USER, control::IMAGE_PATH, network::SSH_AGENT_SOCKET, places::Places};

use super::Launch;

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
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub type Variables = BTreeMap<String, String>;

/// Over the host's system folders, with toolchains in `path` that need the variables `own`.
pub fn on_machine(
    launch: &Launch<'_>,
    path: &[String],
    own: impl IntoIterator<Item = (String, String)>,
) -> Variables {
    let path = path.iter().map(String::as_str).chain(SYSTEM_PATH.split(':'));
    // A git from /usr/local or conda would look under its own prefix.
    let defaults = [("GIT_CONFIG_SYSTEM", "/etc/gitconfig"), ("LANG", "C.UTF-8")];
    let own = (owned(defaults).chain(passed(|_| true))).chain(launch.trust.env.clone()).chain(own);
    assemble(launch, &Places::default(), path, own)
}

/// To lie over an image's own variables. An image seldom has the host's locale.
pub fn over_image(launch: &Launch<'_>, places: &Places, own: Variables) -> Variables {
    let passed = passed(|name| !name.starts_with("LANG") && !name.starts_with("LC_"));
    assemble(launch, places, [IMAGE_PATH].into_iter(), passed.chain(own))
}

fn assemble<'a>(
    launch: &Launch<'_>,
    places: &Places,
    system_path: impl Iterator<Item = &'a str>,
    own: impl Iterator<Item = (String, String)>,
) -> Variables {
    let mut path = vec![format!("{}/.local/bin", places.home)];
    for folder in system_path {
        if !path.iter().any(|known| known == folder) {
            path.push(folder.into());
        }
    }
    // Last, as the user may have installed the agent too.
    path.extend(launch.agent.and_then(|agent| agent.programs()));
    let defaults = [
        ("BELLJAR_SANDBOX", launch.id),
        ("HOME", &places.home),
        ("LOGNAME", USER),
        ("PATH", &path.join(":")),
        // The system's Python is the sandbox's own, and pip falls back to `~/.local`.
        ("PIP_BREAK_SYSTEM_PACKAGES", "1"),
        ("TERM", "xterm-256color"),
        ("USER", USER),
    ];
    let agent = launch.resolved.network.ssh_agent;
    owned(defaults)
        .chain(agent.then(|| ("SSH_AUTH_SOCK".into(), places.in_run(SSH_AGENT_SOCKET))))
        .chain(own)
        .chain(launch.resolved.env.clone())
        .collect()
}

fn owned<const N: usize>(pairs: [(&str, &str); N]) -> impl Iterator<Item = (String, String)> {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()))
}

fn passed(fits: fn(&str) -> bool) -> impl Iterator<Item = (String, String)> {
    let names = PASSED.iter().filter(move |name| fits(name));
    names.filter_map(|&name| Some((name.to_owned(), env::var(name).ok()?)))
}
