//! Where servers are defined: a file, AIO's variables, then the sandbox's own spec.

use std::{
    collections::BTreeMap,
    env,
    fmt::Display,
    fs, io,
    path::{self, PathBuf},
};

use belljar_protocol::{
    Code, Error, Result,
    hub::{McpServer, McpServers},
};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Home, home::resolve_existing, input::variable, resolve::Resolved};

const MAX_SERVERS: usize = 64;
const MAX_NAME: usize = 100;
/// Under `/v1/mcp`, these are Belljar's own tools.
const RESERVED: [&str; 2] = ["sandbox", "browser"];
const FILE_VARIABLE: &str = "MCP_SERVERS_CONFIG";
const EXTRA_VARIABLE: &str = "EXTRA_MCP_SERVERS";

pub struct Sources {
    file: PathBuf,
    /// The host paths that the workload can change.
    writable: Vec<PathBuf>,
    own: McpServers,
}

#[derive(Deserialize)]
struct File {
    #[serde(rename = "mcpServers")]
    servers: McpServers,
}

/// An error is why this one server cannot start.
pub type Definition = std::result::Result<McpServer, String>;

impl Sources {
    pub fn new(home: &Home, resolved: &Resolved, own: McpServers) -> Self {
        let writable = resolved.writable().into_iter().map(PathBuf::from).collect();
        Self { file: home.mcp_file(), writable, own }
    }

    /// As they now stand, so that an edit counts from the next call.
    pub fn read(&self) -> Result<BTreeMap<String, Definition>> {
        let as_given = |servers: McpServers| servers.into_iter().map(|(n, it)| (n, it.map(Ok)));
        let mut all = BTreeMap::new();
        if let Some(bytes) = read_if_there(&self.file)? {
            let File { servers } = parse(&self.file.display(), &bytes)?;
            all.extend(servers.into_iter().map(|(name, server)| (name, server.map(expanded))));
        }
        if let Some(path) = variable(FILE_VARIABLE) {
            let File { servers } = parse(&path, &self.read_named(&path)?)?;
            all.extend(as_given(servers));
        }
        if let Some(json) = variable(EXTRA_VARIABLE) {
            all.extend(as_given(parse(&EXTRA_VARIABLE, json.as_bytes())?));
        }
        all.extend(as_given(self.own.clone()));

        let wanted = all.into_iter().filter_map(|(name, definition)| {
            let checked = definition?.and_then(|server| check(&name, &server).map(|()| server));
            (!checked.as_ref().is_ok_and(|server| server.disabled)).then_some((name, checked))
        });
        let wanted: BTreeMap<_, _> = wanted.collect();
        if wanted.len() > MAX_SERVERS {
            return Err(Error::refused(format_args!(
                "there are more than {MAX_SERVERS} MCP servers"
            )));
        }
        Ok(wanted)
    }

    fn read_named(&self, path: &str) -> Result<Vec<u8>> {
        let unusable =
            |cause: &dyn Display| Error::refused(format_args!("{FILE_VARIABLE}: {path}: {cause}"));
        let path = path::absolute(path).map_err(|error| unusable(&error))?;
        // A link on the way could be in the workspace, wherever it leads now.
        let mut steps = path.ancestors().map(resolve_existing);
        if steps.any(|step| self.writable.iter().any(|folder| step.starts_with(folder))) {
            return Err(unusable(&"the sandbox could change it; move it out of the workspace"));
        }
        fs::read(path).map_err(|error| unusable(&error))
    }
}

/// For the servers of a new sandbox's spec.
pub fn admit(servers: &McpServers) -> Result<()> {
    if servers.len() > MAX_SERVERS {
        return Err(Error::invalid("mcp_servers", format!("there are more than {MAX_SERVERS}")));
    }
    servers.iter().try_for_each(|(name, server)| {
        let checked = server.as_ref().map_or(Ok(()), |server| check(name, server));
        checked.map_err(|cause| Error::invalid(format!("mcp_servers.{name}"), cause))
    })
}

pub(super) fn check(name: &str, server: &McpServer) -> std::result::Result<(), String> {
    let is_unfit = |c: char| c.is_control() || "/:".contains(c);
    if server.disabled {
        return Ok(());
    } else if name.is_empty() || name.len() > MAX_NAME || name.contains(is_unfit) {
        return Err(format!("a server's name has 1 to {MAX_NAME} bytes, and no / or :"));
    } else if RESERVED.contains(&name) {
        return Err("that name stands for Belljar's own tools; choose another".into());
    }
    match (&server.command, &server.url) {
        (Some(_), None) => Ok(()),
        (None, Some(_)) => url(server).and(headers(server)).map(drop),
        _ => Err("give either `command` or `url`".into()),
    }
}

/// No error here quotes a value, which may be secret.
pub fn url(server: &McpServer) -> std::result::Result<reqwest::Url, String> {
    let url = reqwest::Url::parse(server.url.as_deref().unwrap_or_default());
    let url = url.map_err(|error| format!("`url` is not valid: {error}"))?;
    let is_http = ["http", "https"].contains(&url.scheme());
    is_http.then_some(url).ok_or_else(|| "`url` must start with http:// or https://".into())
}

pub fn headers(server: &McpServer) -> std::result::Result<HeaderMap, String> {
    let header = |(name, value): (&String, &String)| {
        let both = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        both.ok_or_else(|| format!("the header {name:?} is not valid"))
    };
    server.headers.iter().map(header).collect()
}

pub(super) fn read_if_there(path: &PathBuf) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes).filter(|bytes| !bytes.trim_ascii().is_empty())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::refused(format_args!("{}: {error}", path.display()))),
    }
}

/// Serde's own message would quote a value, which may be secret, to whoever calls the sandbox.
pub(super) fn parse<T: DeserializeOwned>(source: &dyn Display, bytes: &[u8]) -> Result<T> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let unusable = |cause| Error::new(Code::Refused, format_args!("{source}: {cause}"));
    let text = str::from_utf8(json).map_err(|_| unusable("it is not saved as UTF-8".into()))?;
    let value: serde_json::Value = serde_json::from_str(text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let cause = match line.get(error.column().saturating_sub(1)..) {
            Some(rest) if rest.starts_with(['/', '#']) => "; JSON has no comments",
            Some(rest) if rest.starts_with(|c: char| !c.is_ascii()) => {
                "; a curly quote or a no-break space must be a plain one"
            }
            _ => "",
        };
        unusable(format!("{error}{cause}"))
    })?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        let Error { field, message, .. } = error.into();
        let expected =
            message.rsplit_once(", expected ").map(|(_, kind)| format!("expected {kind}"));
        let cause = expected.unwrap_or(message);
        unusable(field.map_or(cause.clone(), |field| format!("{field}: {cause}")))
    })
}

/// Fills in the host's variables. Only the file beside the settings, which is the user's own, may.
fn expanded(mut server: McpServer) -> Definition {
    let McpServer { command, args, env, url, headers, disabled, .. } = &mut server;
    let texts = command.iter_mut().chain(url).chain(args);
    for text in texts.chain(env.values_mut()).chain(headers.values_mut()).filter(|_| !*disabled) {
        *text = expand(text, &|name| env::var(name).ok())?;
    }
    Ok(server)
}

/// `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
fn expand(
    mut text: &str,
    look_up: &dyn Fn(&str) -> Option<String>,
) -> std::result::Result<String, String> {
    let mut done = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inner, after)) = rest.split_once('}')
    {
        let inner = inner.strip_prefix("env:").unwrap_or(inner);
        let (name, default) = inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
        let found = look_up(name).filter(|value| !value.is_empty() || default.is_none());
        let value = found.or(default.map(String::from));
        done += before;
        done += &value.ok_or_else(|| format!("the variable {name} is not set on the host"))?;
        text = after;
    }
    Ok(done + text)
}

#[test]
fn variables_are_filled_in_once() {
    let look_up = |name: &str| (name == "A").then(|| "${A}".to_owned());
    assert_eq!(expand("${A}/${env:A}/${B:-b}/$A/${", &look_up).unwrap(), "${A}/${A}/b/$A/${");
    assert!(expand("${B}", &look_up).unwrap_err().contains("B is not set"));
}
