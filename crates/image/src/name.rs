//! Images' names, by Docker's rules.

use std::{fmt, net::Ipv4Addr, str::FromStr};

use belljar_protocol::Error;

use crate::Digest;

const HUB: &str = "docker.io";
const OFFICIAL: &str = "library/";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// With its port.
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Version {
    Tag(String),
    /// Of a manifest or an index. A tag beside it is only a comment.
    Digest(Digest),
}

impl Name {
    /// What Docker files the registry's credentials under.
    pub fn login_server(&self) -> &str {
        if self.registry == HUB { "https://index.docker.io/v1/" } else { &self.registry }
    }

    pub(crate) fn api_server(&self) -> &str {
        if self.registry == HUB { "registry-1.docker.io" } else { &self.registry }
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        is_loopback(without_port(&self.registry))
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    matches!(host, "localhost" | "[::1]") || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback())
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |rule: &str| {
            Error::invalid("image", format_args!("{text:.300?} is not an image's name: {rule}"))
        };
        let (rest, digest) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let tagged = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (path, tag) = tagged.unwrap_or((rest, "latest"));
        let (registry, repository) = split_registry(path).unwrap_or((HUB, path));
        let registry = if registry == "index.docker.io" { HUB } else { registry };

        let in_tag = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        if !is_host(without_port(registry)) {
            return Err(invalid("its registry is no host name or address"));
        } else if repository.len() > 255 || !repository.split('/').all(is_component) {
            return Err(invalid("use lower-case letters and digits, as in python:3.12-slim"));
        } else if !(1..=128).contains(&tag.len())
            || tag.starts_with(['.', '-'])
            || !tag.chars().all(in_tag)
        {
            return Err(invalid(
                "a tag has 1 to 128 letters, digits, dots, dashes and underscores",
            ));
        }
        let version = match digest {
            Some(digest) => {
                Version::Digest(digest.to_owned().try_into().map_err(|it: String| invalid(&it))?)
            }
            None => Version::Tag(tag.into()),
        };
        let prefix = if registry == HUB && !repository.contains('/') { OFFICIAL } else { "" };
        Ok(Self { registry: registry.into(), repository: format!("{prefix}{repository}"), version })
    }
}

/// The shortest text that means this name.
impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registry, repository, version } = self;
        if registry != HUB || split_registry(repository).is_some() {
            write!(out, "{registry}/{repository}")?;
        } else {
            let official = repository.strip_prefix(OFFICIAL).filter(|rest| !rest.contains('/'));
            out.write_str(official.unwrap_or(repository))?;
        }
        match version {
            Version::Tag(tag) => write!(out, ":{tag}"),
            Version::Digest(digest) => write!(out, "@{digest}"),
        }
    }
}

fn split_registry(path: &str) -> Option<(&str, &str)> {
    path.split_once('/').filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
}

fn without_port(registry: &str) -> &str {
    let split = registry.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    split.map_or(registry, |(host, _)| host)
}

fn is_host(host: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    }
}

fn is_component(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joins = |gap: &str| matches!(gap, "." | "_" | "__") || gap.chars().all(|c| c == '-');
    part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(joins)
}

#[test]
fn names_follow_dockers_rules() {
    let digest = Digest::of(b"");
    for (text, registry, repository, shown) in [
        ("python", HUB, "library/python", "python:latest"),
        ("index.docker.io/python:3.12-slim", HUB, "library/python", "python:3.12-slim"),
        ("docker.io/a__b/c--d:X", HUB, "a__b/c--d", "a__b/c--d:X"),
        ("docker.io/a.b/c", HUB, "a.b/c", "docker.io/a.b/c:latest"),
        ("localhost/a", "localhost", "a", "localhost/a:latest"),
        ("localhost:5000", HUB, "library/localhost", "localhost:5000"),
        ("[::1]:5000/a/b:1", "[::1]:5000", "a/b", "[::1]:5000/a/b:1"),
        (&format!("r.test/a:1@{digest}"), "r.test", "a", &format!("r.test/a@{digest}")),
    ] {
        let name: Name = text.parse().unwrap();
        assert_eq!((&*name.registry, &*name.repository), (registry, repository));
        assert_eq!(name.to_string(), shown);
        assert_eq!(shown.parse::<Name>().unwrap(), name);
    }
    for text in
        ["", "Python", "a:", "a b", "../a", "a/../b", "a//b", "a@sha256:1", "http://r.test/a"]
    {
        assert!(text.parse::<Name>().is_err(), "{text}");
    }
}

#[test]
fn only_loopback_is_loopback() {
    let is = |registry| format!("{registry}/a").parse::<Name>().unwrap().is_on_loopback();
    assert!(["localhost", "localhost:1", "127.9.0.1:1", "[::1]", "[::1]:1"].into_iter().all(is));
    assert!(!["localhost.test", "127.0.0.1.test", "192.0.2.1:1"].into_iter().any(is));
}
