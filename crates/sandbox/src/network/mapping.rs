//! A rule that leads one destination to another.

use belljar_protocol::{
    Error, Result,
    network::{
        Endpoint,
        proxy::{self, AddMapping},
    },
};
use serde::{Deserialize, Serialize};

use super::clearance::is_host;

const MAX_LENGTH: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct Mapping {
    pub written: AddMapping,
    /// A name, or `*.` and a name.
    host: String,
    ports: Vec<u16>,
    /// What a request's path must begin with.
    path: String,
    pub target: Endpoint,
    /// Replaces `path`.
    target_path: Option<String>,
}

impl Mapping {
    pub fn parse(written: AddMapping) -> Result<Self> {
        let source = || Error::invalid("source", "expected [http://|https://]host[:port][/path]");
        let target = || Error::invalid("target", "expected [host:]port[/path]");
        let (scheme, rest) = written.source.split_once("://").unwrap_or(("", &written.source));
        let (address, path) = split_path(rest).ok_or_else(source)?;
        let (host, port) = split_port(address).ok_or_else(source)?;
        if !is_host(host.strip_prefix("*.").unwrap_or(&host)) {
            return Err(source());
        }
        let path = path.map_or("/", |path| path.trim_end_matches('*')).to_owned();

        let rest = written.target.strip_prefix("http://").unwrap_or(&written.target);
        let (address, target_path) = split_path(rest).ok_or_else(target)?;
        let address = if address.contains(':') { address.into() } else { format!(":{address}") };
        let (target_host, target_port) = split_port(&address).ok_or_else(target)?;
        let target_host = if target_host.is_empty() { "127.0.0.1".into() } else { target_host };
        let port_of_target = target_port.filter(|_| is_host(&target_host)).ok_or_else(target)?;
        let target_path = target_path.filter(|own| *own != path).map(str::to_owned);

        let has_path = path != "/" || target_path.is_some();
        let usual = match (scheme, has_path) {
            ("http", _) | ("", true) => vec![80],
            ("https", false) => vec![443],
            ("", false) => vec![80, 443],
            ("https", true) => {
                return Err(Error::invalid(
                    "source",
                    "a path cannot be seen in an https connection",
                ));
            }
            _ => return Err(source()),
        };
        let ports = port.map_or(usual, |port| vec![port]);
        let target = Endpoint { host: target_host, port: port_of_target };
        Ok(Self { written, host, ports, path, target, target_path })
    }

    pub fn has_path(&self) -> bool {
        self.path != "/" || self.target_path.is_some()
    }

    pub fn covers_name(&self, name: &str) -> bool {
        self.host.strip_prefix('*').map_or(self.host == name, |ending| name.ends_with(ending))
    }

    pub fn covers(&self, destination: &Endpoint) -> bool {
        self.covers_name(&destination.host) && self.ports.contains(&destination.port)
    }

    /// `None` if it is not for a request with this `path`. Of two that are, the greater wins.
    pub fn rank(&self, path: &str) -> Option<impl Ord + use<>> {
        let rank = (!self.host.starts_with('*'), self.host.len(), self.path.len());
        path.starts_with(&self.path).then_some(rank)
    }

    /// The path that the target is asked for. `path` must have a [`Self::rank`].
    pub fn rewrite(&self, path: &str) -> String {
        let (start, rest) =
            (self.target_path.as_ref().unwrap_or(&self.path), &path[self.path.len()..]);
        match (start.ends_with('/'), self.path.ends_with('/')) {
            (true, false) => format!("{start}{}", rest.strip_prefix('/').unwrap_or(rest)),
            (false, true) => format!("{start}/{rest}"),
            _ => format!("{start}{rest}"),
        }
    }

    pub fn describe(&self) -> proxy::Mapping {
        proxy::Mapping {
            source: self.written.source.clone(),
            target: self.written.target.clone(),
            source_host: self.host.clone(),
            source_path: self.path.clone(),
            internal_port: self.target.port,
        }
    }
}

fn split_path(text: &str) -> Option<(&str, Option<&str>)> {
    let is_plain = text.len() <= MAX_LENGTH && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_plain.then(|| text.find('/').map_or((text, None), |at| (&text[..at], Some(&text[at..]))))
}

/// Splits `host[:port]`. The host comes back in lower case and without brackets.
pub fn split_port(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
        None => (text, None),
    };
    Some((host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase(), port))
}

#[test]
fn fuzz_a_mapping_leads_to_a_path() {
    let seeds = ["http://*.a.test:81/api/* [::1]:3000/v2/", "a.test 8000", "a.test/x/ b.test:1/y"];
    belljar_fuzz::text(&seeds, |text| {
        let (source, target) = text.split_once(' ').unwrap_or_default();
        if let Ok(mapping) =
            Mapping::parse(AddMapping { source: source.into(), target: target.into() })
        {
            let path = mapping.rewrite(&format!("{}more", mapping.path));
            assert!(path.starts_with('/') && path.ends_with("more") && !path.contains([' ', '\r']));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str, target: &str) -> Result<Mapping> {
        Mapping::parse(AddMapping { source: source.into(), target: target.into() })
    }

    #[test]
    fn paths_are_replaced() {
        for (source, target, asked, sent) in [
            ("a.test/v1/*", ":1", "/v1/x?y", "/v1/x?y"),
            ("a.test/v1/*", ":1/api/", "/v1/x", "/api/x"),
            ("a.test/v1/*", ":1/api", "/v1/x", "/api/x"),
            ("a.test/v1", "1/", "/v1/x", "/x"),
            ("a.test", "b.test:1/app/", "/x", "/app/x"),
        ] {
            assert_eq!(parse(source, target).unwrap().rewrite(asked), sent);
        }
    }

    #[test]
    fn bad_parts_are_named() {
        for (source, target, field) in [
            ("", ":1", "source"),
            ("ftp://a.test", ":1", "source"),
            ("https://a.test/v1", ":1", "source"),
            ("a.test", "b.test", "target"),
            ("a.test", ":0", "target"),
            ("a.test", ":1/a\r\nb", "target"),
        ] {
            assert_eq!(parse(source, target).err().unwrap().field.unwrap(), field);
        }
    }
}
