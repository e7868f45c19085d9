//! The host names that browsers use: one for each thing in each sandbox, and one to sign in at.

use std::{fmt, net::IpAddr, num::NonZeroU16};

use belljar_protocol::{Error, Result};
use http::{HeaderMap, Uri, header::HOST, uri::Authority};
use serde::{Deserialize, Serialize};

pub const SIGN_IN: &str = "login";
/// Browsers take every name under it for this machine.
const LOCAL: &str = "localhost";

/// What a request is for, within a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    Port(NonZeroU16),
    Editor,
    Lab,
}

/// It is shown as the first label of its host name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub destination: Destination,
    pub sandbox: String,
}

#[derive(Debug, PartialEq)]
pub enum Name {
    SignIn,
    Site(Site),
}

pub struct Names {
    pub secure: bool,
    /// From the settings. Without it, names are under `localhost`, at the port that the browser used.
    base: Option<Authority>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.destination {
            Destination::Port(port) => write!(f, "{port}-{}", self.sandbox),
            Destination::Editor => write!(f, "editor-{}", self.sandbox),
            Destination::Lab => write!(f, "jupyter-{}", self.sandbox),
        }
    }
}

impl Site {
    /// `None` unless `sandbox` can be part of a host name, as every id can.
    pub fn new(destination: Destination, sandbox: &str) -> Option<Self> {
        let fits = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        (!sandbox.is_empty() && sandbox.bytes().all(fits))
            .then(|| Self { destination, sandbox: sandbox.into() })
    }
}

impl Names {
    pub fn new(url: Option<&str>) -> Result<Self> {
        let Some(text) = url else { return Ok(Self { secure: false, base: None }) };
        let invalid = |cause| Error::invalid("server.preview_url", format!("{text:?} {cause}"));
        let uri = text.to_ascii_lowercase().parse::<Uri>().ok().filter(|uri| uri.path() == "/");
        let parts = uri.as_ref().and_then(|uri| Some((uri.scheme_str()?, uri.authority()?)));
        let (scheme, base) = parts
            .filter(|(_, base)| !base.as_str().contains(['*', '@']) && address(base).is_none())
            .ok_or_else(|| invalid("is not a URL such as https://previews.example.com"))?;
        let is_local = base.host().rsplit('.').next() == Some(LOCAL);
        let usual_port = match scheme {
            "https" => 443,
            "http" if is_local => 80,
            // Only there do browsers tell which page made a request.
            _ => return Err(invalid("must use https, unless it is under localhost")),
        };
        let base = match base.port_u16() == Some(usual_port) {
            true => base.host().parse().ok(),
            false => Some(base.clone()),
        };
        Ok(Self { secure: scheme == "https", base })
    }

    /// Which of these names the request is addressed to, if any.
    pub fn of(&self, headers: &HeaderMap) -> Option<Name> {
        let (label, rest) = headers.get(HOST)?.to_str().ok()?.split_once('.')?;
        let domain = self.base.as_ref().map_or(LOCAL, Authority::host);
        if !rest.split(':').next()?.eq_ignore_ascii_case(domain) {
            return None;
        }
        let label = label.to_ascii_lowercase();
        if label == SIGN_IN {
            return Some(Name::SignIn);
        }
        let (destination, sandbox) = match label.split_once('-')? {
            ("editor", sandbox) => (Destination::Editor, sandbox),
            ("jupyter", sandbox) => (Destination::Lab, sandbox),
            (number, sandbox) => (Destination::Port(port(number)?), sandbox),
        };
        Site::new(destination, sandbox).map(Name::Site)
    }

    /// All of these names, as a content security policy gives them.
    pub fn pattern(&self) -> String {
        match self.base {
            Some(_) => self.origin_at("*", None),
            None => self.origin_at("*", None) + ":*",
        }
    }

    /// The origin of `label`, for whoever sent `headers`.
    pub fn origin(&self, label: impl fmt::Display, headers: &HeaderMap) -> Result<String> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_local = |host: &Authority| match address(host) {
            Some(address) => address.is_loopback() || address.is_unspecified(),
            None => host.host().rsplit('.').next().is_some_and(|it| it.eq_ignore_ascii_case(LOCAL)),
        };
        match host.filter(|host| self.base.is_some() || is_local(host)) {
            Some(host) => Ok(self.origin_at(label, host.port_u16())),
            None => Err(Error::refused(
                "pages from a sandbox need host names of their own; reach this server through \
                 localhost, or set server.preview_url in belljar.toml",
            )),
        }
    }

    /// The origin of `label`, for a browser that reaches the server at its own machine's `port`.
    pub fn origin_at(&self, label: impl fmt::Display, port: Option<u16>) -> String {
        let scheme = if self.secure { "https" } else { "http" };
        match (&self.base, port) {
            (Some(base), _) => format!("{scheme}://{label}.{base}"),
            (None, None | Some(80)) => format!("{scheme}://{label}.{LOCAL}"),
            (None, Some(port)) => format!("{scheme}://{label}.{LOCAL}:{port}"),
        }
    }
}

/// Digits alone, where `parse` would take a sign too.
pub fn port(text: &str) -> Option<NonZeroU16> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn address(authority: &Authority) -> Option<IpAddr> {
    authority.host().trim_matches(['[', ']']).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str) -> HeaderMap {
        HeaderMap::from_iter([(HOST, name.parse().unwrap())])
    }

    #[test]
    fn a_name_leads_back_to_its_site() {
        for url in [None, Some("https://Previews.example.com:443/")] {
            let names = Names::new(url).unwrap();
            for destination in [Destination::Editor, Destination::Port(NonZeroU16::MAX)] {
                let site = Site::new(destination, "default-0a").unwrap();
                let origin = names.origin(&site, &host("127.0.0.1:8080")).unwrap();
                let name = origin.split_once("://").unwrap().1;
                assert_eq!(names.of(&host(name)), Some(Name::Site(site)));
            }
        }
    }

    #[test]
    fn other_names_are_not_taken_for_previews() {
        let names = Names::new(None).unwrap();
        for name in ["localhost", "0-a.localhost", "1-.localhost", "1-a.b.localhost", "1-a.example"]
        {
            assert_eq!(names.of(&host(name)), None, "{name}");
        }
    }
}
