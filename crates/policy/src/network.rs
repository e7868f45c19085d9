//! Which connections may leave the sandbox.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use belljar_protocol::verdict::Verdict;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    /// No connection leaves, whatever is listed.
    None,
    /// What `allow` lists; `otherwise` decides the rest.
    AllowList,
    /// Every public address, and what `allow` lists.
    #[default]
    Public,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Otherwise {
    #[default]
    Ask,
    Deny,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkRules {
    pub mode: NetworkMode,
    pub allow: Vec<Destination>,
    /// Wins over `allow`.
    pub deny: Vec<Destination>,
    pub otherwise: Otherwise,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkDecision {
    /// Never `Defer`.
    pub verdict: Verdict,
    /// The cause and the way forward. Empty when allowed.
    pub reason: String,
}

/// A domain, `*.domain`, `*`, address or CIDR range, with an optional `:port`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Destination {
    host: Host,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Host {
    Name(String),
    /// The ending, with its dot. Empty for `*`.
    Wildcard(String),
    Range(IpNet),
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "`{text}` is not a destination; write one like example.com, *.example.com:443, \
                 10.0.0.0/8 or [fd00::1]:5432"
            )
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|port| *port != 0).ok_or_else(invalid)?))
            }
            _ => (text, None),
        };
        let host = normal(host);
        let is_domain = |name: &str| {
            let valid = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
            name.split('.').all(|label| !label.is_empty() && label.bytes().all(valid))
                && !name.bytes().all(|b| b.is_ascii_digit() || b == b'.')
        };
        let host = if let Ok(range) = host.parse() {
            Host::Range(range)
        } else if let Ok(address) = host.parse() {
            Host::Range(unwrapped(address).into())
        } else if host == "*" || host.strip_prefix("*.").is_some_and(is_domain) {
            Host::Wildcard(host[1..].into())
        } else if is_domain(&host) {
            Host::Name(host)
        } else {
            return Err(invalid());
        };
        Ok(Self { host, port })
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Destination {
    fn matches(&self, name: Option<&str>, address: Option<IpAddr>) -> bool {
        match &self.host {
            Host::Name(own) => name == Some(own),
            Host::Wildcard(ending) => name.unwrap_or("").ends_with(ending),
            Host::Range(range) => {
                address.is_some_and(|ip| range.contains(&ip) || range.contains(&unwrapped(ip)))
            }
        }
    }

    fn on(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }
}

impl NetworkRules {
    /// Decides before anything is resolved. `host` is a name or an address in text. Whatever is
    /// then dialled must also pass [`Self::decide_address`].
    pub fn decide(&self, host: Option<&str>, port: u16) -> NetworkDecision {
        let name = host.map(normal);
        match name.as_deref().and_then(|name| name.parse().ok()) {
            Some(address) => self.decision(None, Some(address), port, &[]),
            None => self.decision(name.as_deref(), None, port, &[]),
        }
    }

    /// The whole decision on the address that is really dialled, reached through `name` if any.
    /// It repeats an `Ask` of [`Self::decide`], so after an approval only `Deny` counts. `own` are
    /// the networks that the host is on, which are private whatever their addresses.
    pub fn decide_address(
        &self,
        name: Option<&str>,
        address: SocketAddr,
        own: &[IpNet],
    ) -> NetworkDecision {
        self.decision(name.map(normal).as_deref(), Some(address.ip()), address.port(), own)
    }

    /// Whether `name` may be looked up: a connection to some port of it could be allowed.
    pub fn may_resolve(&self, name: &str) -> bool {
        let listed = self.allow.iter().filter_map(|entry| entry.port);
        listed.chain([0]).any(|port| self.decide(Some(name), port).verdict != Verdict::Deny)
    }

    fn decision(
        &self,
        name: Option<&str>,
        address: Option<IpAddr>,
        port: u16,
        own: &[IpNet],
    ) -> NetworkDecision {
        let host = name.map(String::from).or(address.map(|ip| ip.to_string()));
        let host = host.unwrap_or_else(|| "an unnamed host".into());
        let stop = |verdict, cause: &str| NetworkDecision {
            verdict,
            reason: format!("The connection to {host}, port {port}, {cause}"),
        };
        let matches = |entry: &&Destination| entry.on(port) && entry.matches(name, address);
        if self.mode == NetworkMode::None {
            return stop(Verdict::Deny, "is refused: this sandbox has no network.");
        }
        if self.deny.iter().any(|entry| matches(&entry)) {
            return stop(Verdict::Deny, "is refused: the policy lists it under `network.deny`.");
        }
        let mut listed = self.allow.iter().filter(matches);
        let is_own = |ip: IpAddr| own.iter().any(|network| network.contains(&ip));
        let is_local = address.is_some_and(|ip| is_own(ip) || is_own(unwrapped(ip)));
        if let Some(ip) = address.map(unwrapped)
            && let Some(range) = reserved(ip).or(is_local.then_some("local"))
        {
            // Whoever owns a name chooses its address, so a name opens only private networks, and
            // a wildcard, which covers names that anyone may own, opens nothing.
            let opens = |entry: &Destination| match entry.host {
                Host::Range(net) => net.prefix_len() > 0,
                Host::Name(_) => matches!(range, "private" | "local"),
                Host::Wildcard(_) => false,
            };
            if !listed.any(opens) {
                let remedy = match range {
                    "loopback" => format!("start the sandbox with `--host-port {port}`"),
                    // By itself, a list turns the mode into `allow-list`.
                    _ if self.mode == NetworkMode::Public => format!(
                        "list {ip} under `network.allow` in the policy, with `network.mode: public`"
                    ),
                    _ => format!("list {ip} under `network.allow` in the policy"),
                };
                let cause =
                    format!("is refused: {ip} is a {range} address. The user can {remedy}.");
                return stop(Verdict::Deny, &cause);
            }
        } else if self.mode == NetworkMode::AllowList && listed.next().is_none() {
            let verdict = match self.otherwise {
                Otherwise::Ask => Verdict::Ask,
                Otherwise::Deny => Verdict::Deny,
            };
            return stop(
                verdict,
                "is not listed. The user can add it to `network.allow` in the policy.",
            );
        }
        NetworkDecision { verdict: Verdict::Allow, reason: String::new() }
    }
}

fn normal(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

/// The IPv4 address inside an IPv4-mapped, NAT64 or 6to4 one.
fn unwrapped(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

/// What kind of address this is, unless it is a public one.
fn reserved(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_loopback() => Some("loopback"),
        _ if address.is_multicast() => Some("multicast"),
        IpAddr::V4(v4) => match v4.octets() {
            [169, 254, 169, 254] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => {
                Some("cloud metadata")
            }
            [169, 254, ..] => Some("link-local"),
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Some("private"),
            [0 | 240..=255, ..] | [192, 0, 0, _] | [198, 18..=19, ..] => Some("reserved"),
            _ => None,
        },
        IpAddr::V6(v6) => reserved_v6(v6),
    }
}

fn reserved_v6(address: Ipv6Addr) -> Option<&'static str> {
    match address.segments() {
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Some("cloud metadata"),
        [0xfc00..=0xfdff, ..] => Some("private"),
        [0xfe80..=0xfebf, ..] => Some("link-local"),
        // Teredo tunnels to an IPv4 address of the sender's choice.
        [0x2001, 0, ..] => Some("reserved"),
        [0x2000..=0x3fff, ..] => None,
        _ => Some("reserved"),
    }
}
