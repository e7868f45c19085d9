//! HTTP proxies further on: the host's own, or one that a caller set for a sandbox.

use std::{env, io, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use belljar_protocol::network::{Endpoint, Socket};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::{clearance::is_host, mapping::split_port, web::read_head};
use crate::settings::{SandboxSettings, Settings};

#[derive(Clone, Serialize, Deserialize)]
pub struct Proxy {
    pub endpoint: Endpoint,
    /// A user and a password.
    pub credentials: Option<(String, String)>,
}

impl Proxy {
    /// The error never repeats `text`, which can hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "expected [http://][user:password@]host:port";
        let rest = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return Err("only http:// proxies are supported"),
            None => text.trim(),
        };
        let (user, address) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let (host, port) = split_port(address.trim_end_matches('/')).ok_or(FORM)?;
        if !is_host(&host) {
            return Err(FORM);
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = user.map(|user| user.split_once(':').unwrap_or((user, "")));
        Ok(Self {
            endpoint: Endpoint { host, port: port.unwrap_or(80) },
            credentials: credentials.map(|(user, password)| (decoded(user), decoded(password))),
        })
    }

    /// Nothing of a refusal but its status is passed on, as proxies quote the request in theirs.
    pub async fn open_tunnel(&self, socket: &mut dyn Socket, to: &Endpoint) -> io::Result<()> {
        let mut request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n");
        if let Some((user, password)) = &self.credentials {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            request += &format!("Proxy-Authorization: Basic {encoded}\r\n");
        }
        socket.write_all((request + "\r\n").as_bytes()).await?;
        let head = read_head(socket).await?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head).ok();
        let cause = match response.code {
            Some(200..=299) => return Ok(()),
            Some(407) => "wants other credentials (status 407)".into(),
            Some(code) => format!("answered with status {code}"),
            None => "did not answer in HTTP".into(),
        };
        Err(io::Error::other(format!("the proxy {} {cause}", self.endpoint)))
    }
}

/// An entry of `NO_PROXY`: a domain with all below it, an address, a range or `*`.
pub enum Bypass {
    All,
    Range(IpNet),
    Domain(String, Option<u16>),
}

impl Bypass {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if text == "*" {
            Some(Self::All)
        } else if let Ok(range) = text.parse().or(text.parse::<IpAddr>().map(IpNet::from)) {
            Some(Self::Range(range))
        } else {
            let (host, port) = split_port(text.trim_start_matches(['*', '.']))?;
            is_host(&host).then_some(Self::Domain(host, port))
        }
    }

    /// Without a `port`, only an entry for all ports matches.
    pub fn matches(&self, host: &str, port: Option<u16>) -> bool {
        match self {
            Self::All => true,
            Self::Range(range) => host.parse().is_ok_and(|ip: IpAddr| range.contains(&ip)),
            Self::Domain(domain, own_port) => {
                (own_port.is_none() || *own_port == port)
                    && host
                        .strip_suffix(domain)
                        .is_some_and(|it| it.is_empty() || it.ends_with('.'))
            }
        }
    }
}

/// A proxy that is named but unusable fails its connections. They never go round it.
type Named = Option<Result<Proxy, String>>;

pub struct HostProxies {
    /// For port 80.
    plain: Named,
    other: Named,
    bypass: Vec<Bypass>,
    /// If there are any, all else goes direct.
    only: Vec<Bypass>,
}

impl HostProxies {
    pub fn of_this_process(settings: &Settings) -> Self {
        Self::find(&settings.sandbox, |name| env::var(name).ok())
    }

    fn find(settings: &SandboxSettings, variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| {
            let mut values =
                [name.to_lowercase(), name.into()].into_iter().filter_map(|n| variable(&n));
            values.find(|value| !value.trim().is_empty())
        };
        let named = |own: &'static str| {
            let (name, text) = match &settings.upstream_proxy {
                Some(text) if text.is_empty() => return None,
                Some(text) => ("sandbox.upstream_proxy", text.clone()),
                None => [own, "ALL_PROXY"].iter().find_map(|n| Some((*n, either_case(n)?)))?,
            };
            Some(Proxy::parse(&text).map_err(|cause| format!("the host's {name}: {cause}")))
        };
        let listed = either_case("NO_PROXY").unwrap_or_default();
        let entries = listed.split([',', ' ']).chain(settings.no_proxy.iter().map(String::as_str));
        Self {
            plain: named("HTTP_PROXY"),
            other: named("HTTPS_PROXY"),
            bypass: entries.filter_map(Bypass::parse).collect(),
            only: settings.proxy_only.iter().filter_map(|entry| Bypass::parse(entry)).collect(),
        }
    }

    pub fn for_destination(&self, to: &Endpoint) -> Option<&Result<Proxy, String>> {
        let proxy = if to.port == 80 { &self.plain } else { &self.other };
        proxy.as_ref().filter(|_| self.carries(&to.host, Some(to.port)))
    }

    fn carries(&self, host: &str, port: Option<u16>) -> bool {
        let lists = |entries: &[Bypass]| entries.iter().any(|entry| entry.matches(host, port));
        !lists(&self.bypass) && (self.only.is_empty() || lists(&self.only))
    }

    /// Whether connections to some port of `name` go through a proxy.
    pub fn may_carry(&self, name: &str) -> bool {
        self.named().next().is_some() && self.carries(name, None)
    }

    pub fn named(&self) -> impl Iterator<Item = &Result<Proxy, String>> {
        [&self.other, &self.plain].into_iter().flatten()
    }

    pub fn faults(&self) -> impl Iterator<Item = &String> {
        self.named().filter_map(|proxy| proxy.as_ref().err())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn way(variables: &[(&str, &str)], host: &str, port: u16) -> String {
        let variable = |name: &str| Some(variables.iter().find(|(n, _)| *n == name)?.1.to_owned());
        let proxies = HostProxies::find(&SandboxSettings::default(), variable);
        match proxies.for_destination(&Endpoint { host: host.into(), port }) {
            None => "direct".into(),
            Some(Ok(proxy)) => proxy.endpoint.to_string(),
            Some(Err(cause)) => cause.clone(),
        }
    }

    #[test]
    fn variables_choose_the_proxy() {
        let set = [
            ("http_proxy", "plain:1"),
            ("HTTPS_PROXY", "http://u:p@secure:2/"),
            ("NO_PROXY", "corp.test, *.lab.test,.dev.test:8443 192.0.2.0/24,::1"),
        ];
        for (host, port, expected) in [
            ("a.test", 80, "plain:1"),
            ("a.test", 22, "secure:2"),
            ("corp.test", 443, "direct"),
            ("git.corp.test", 443, "direct"),
            ("notcorp.test", 443, "secure:2"),
            ("x.lab.test", 80, "direct"),
            ("x.dev.test", 8443, "direct"),
            ("x.dev.test", 443, "secure:2"),
            ("192.0.2.9", 443, "direct"),
        ] {
            assert_eq!(way(&set, host, port), expected, "{host}:{port}");
        }
        assert_eq!(way(&[("ALL_PROXY", "[::1]:3")], "a.test", 80), "[::1]:3");
        assert_eq!(way(&[], "a.test", 80), "direct");
        let unusable = way(&[("ALL_PROXY", "socks5://u:secret@a:1")], "a.test", 80);
        assert_eq!(unusable, "the host's ALL_PROXY: only http:// proxies are supported");
    }

    #[test]
    fn credentials_are_decoded() {
        let proxy = Proxy::parse("corp%5Cme:p@ss:w%20rd@proxy:8080").unwrap();
        assert_eq!(proxy.credentials, Some((r"corp\me".into(), "p@ss:w rd".into())));
    }
}
