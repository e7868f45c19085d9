//! Settings that come from the environment, as they do in a container. See `docs/aio.md`.

use std::{
    env::{self, VarError},
    fmt::Display,
    fs,
    net::Ipv4Addr,
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use belljar_protocol::{AIO_HOME, Span, sandbox::Mount};
use belljar_sandbox::Settings;

/// Many of AIO's names are common words, so they count only where this asks for them.
const AS_AIO: &str = "BELLJAR_AIO";
/// Read by programs in the sandbox.
const PASSED: &[&str] = &[
    "AIO_SKILLS_PATH",
    "BROWSER_ALLOW_FILE_SELECTION_DIALOGS",
    "BROWSER_EXTRA_ARGS",
    "BROWSER_LANG",
    "BROWSER_USER_AGENT",
    "CHROME_UI_LANG",
    "DISPLAY_HEIGHT",
    "DISPLAY_WIDTH",
    "DNS_OVER_HTTPS_TEMPLATES",
    "HOMEPAGE",
    "NPM_CONFIG_REGISTRY",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
];
const WITHOUT_EFFECT: &[(&[&str], &str)] = &[
    (&["CODE_SERVER_PORT", "SANDBOX_SRV_PORT"], "there is only the one port"),
    (&["MCP_FILTER_SERVERS"], "a null in EXTRA_MCP_SERVERS removes a server"),
    (&["PROXY_MAP"], "add mappings with POST /v1/proxy/mappings"),
    (&["PYTHON_VERSION"], "there is one Python"),
    (&["WAIT_PORTS"], "services start on their first use"),
];
/// How a container knows the machine that it runs on. No public name ends so.
const ENGINE_HOSTS: [&str; 2] = ["host.docker.internal", "host.containers.internal"];

/// An empty variable counts as unset, as container tools pass those on.
pub fn get(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
    }
}

/// All that are given. The first is the server's.
pub fn api_keys() -> Result<Vec<String>> {
    let aio_only: &[&str] = if switch(AS_AIO)? { &["AIO_API_KEY", "AUTH_TOKEN"] } else { &[] };
    let names = ["BELLJAR_API_KEY", "SANDBOX_API_KEY"].into_iter().chain(aio_only.iter().copied());
    names.filter_map(|name| get(name).transpose()).collect()
}

pub fn apply(settings: &mut Settings) -> Result<()> {
    if let Some(runtime) = get("BELLJAR_RUNTIME")? {
        settings.sandbox.runtime = runtime;
    }
    if get("BELLJAR_KEYLESS")?.is_some() {
        settings.server.keyless = switch("BELLJAR_KEYLESS")?;
    }
    settings.server.allowed_hosts.extend(list("BELLJAR_ALLOWED_HOSTS")?);
    settings.sandbox.pass_env.extend(list("BELLJAR_PASS_ENV")?);
    if switch(AS_AIO)? { apply_aio(settings) } else { Ok(()) }
}

fn apply_aio(Settings { server, sandbox, .. }: &mut Settings) -> Result<()> {
    let port = number::<u16>("PUBLIC_PORT")?.unwrap_or(server.listen.port());
    server.listen = (Ipv4Addr::UNSPECIFIED, port).into();
    server.allowed_hosts.extend(ENGINE_HOSTS.map(String::from));
    if let Some(seconds) = number::<NonZeroU32>("TICKET_TTL_SECONDS")? {
        server.ticket_lifetime = Span(Duration::from_secs(seconds.get().into()));
    }
    if let Some(most) = number::<NonZeroUsize>("MAX_SHELL_SESSIONS")? {
        sandbox.max_sessions = most.get();
    }
    sandbox.share_covered_proc.get_or_insert(true);
    sandbox.upstream_proxy = get("PROXY_SERVER")?.or(sandbox.upstream_proxy.take());
    sandbox.no_proxy.extend(list("PROXY_EXCLUDE")?);
    sandbox.proxy_only.extend(list("PROXY_INCLUDE")?);
    for &name in PASSED {
        sandbox.pass_env.extend(get(name)?.map(|_| name.to_owned()));
    }
    Ok(())
}

/// Gives nested sandboxes what was mounted into the container for them, as DeerFlow does under
/// `/mnt`. A mount that is read-only there stays so.
pub fn show_folders(Settings { sandbox, .. }: &mut Settings) -> Result<()> {
    if !switch(AS_AIO)? || sandbox.runtime != "native" {
        return Ok(());
    }
    let mounted = belljar_linux::mount_table::read()?.into_iter().map(|mount| mount.point);
    let mounted = mounted.filter(|point| point.starts_with("/mnt")).map(|point| (point, true));
    let skills = get("AIO_SKILLS_PATH")?.unwrap_or_default();
    let skills = env::split_paths(&skills).filter(|it| it.is_dir() && !it.starts_with(AIO_HOME));
    for (source, writable) in mounted.chain(skills.map(|folder| (folder, false))) {
        if !sandbox.mounts.iter().any(|mount| source.starts_with(&mount.target)) {
            let target = source.to_string_lossy().parse().map_err(anyhow::Error::msg)?;
            sandbox.mounts.push(Mount { source, target, writable });
        }
    }
    Ok(())
}

/// The default sandbox's workspace, which is made if it is missing.
pub fn workspace() -> Result<Option<PathBuf>> {
    if !switch(AS_AIO)? {
        return Ok(None);
    }
    // AIO's Compose file has quotes in the value.
    let given = get("WORKSPACE")?;
    let folder = Path::new(given.as_deref().map_or(AIO_HOME, |it| it.trim_matches('"')));
    fs::create_dir_all(folder).with_context(|| format!("WORKSPACE: {}", folder.display()))?;
    // Inside, AIO's home leads to the workspace, so only this keeps the paths below it right.
    Ok(Some(if folder.starts_with(AIO_HOME) { AIO_HOME.into() } else { folder.into() }))
}

pub fn warnings() -> Result<Vec<String>> {
    let mut warnings: Vec<String> = Vec::new();
    for (names, cause) in if switch(AS_AIO)? { WITHOUT_EFFECT } else { &[] } {
        for name in *names {
            warnings.extend(get(name)?.map(|_| format!("{name} has no effect: {cause}")));
        }
    }
    Ok(warnings)
}

fn switch(name: &str) -> Result<bool> {
    match get(name)?.map(|value| value.trim().to_lowercase()).as_deref() {
        Some("true" | "1") => Ok(true),
        Some("false" | "0") | None => Ok(false),
        Some(other) => bail!("{name}: expected true or false, got {other:?}"),
    }
}

fn number<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.trim().parse::<T>().map_err(|cause| anyhow!("{name}: {text:?} will not do: {cause}"))
    };
    get(name)?.map(parse).transpose()
}

fn list(name: &str) -> Result<Vec<String>> {
    let text = get(name)?.unwrap_or_default();
    Ok(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect())
}
