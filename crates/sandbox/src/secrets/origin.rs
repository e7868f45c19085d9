//! A host that may be given a secret.

use std::{fmt, str::FromStr};

use belljar_protocol::network::Endpoint;

use crate::network::{is_host, is_inside, split_port};

#[derive(Debug, Clone, PartialEq)]
pub struct Origin {
    pub tls: bool,
    /// Its host is a name, an address, or `*.` and a name.
    pub endpoint: Endpoint,
}

impl Origin {
    /// Leaves out the path.
    pub fn of_url(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once("://").ok_or("expected an http or https URL")?;
        format!("{scheme}://{}", rest.split('/').next().unwrap_or_default()).parse()
    }

    pub fn covers(&self, destination: &Endpoint) -> bool {
        let Endpoint { host, port } = &self.endpoint;
        *port == destination.port
            && match host.strip_prefix('*') {
                Some(ending) => destination.host.ends_with(ending),
                None => {
                    *host == destination.host || is_inside(&self.endpoint) && is_inside(destination)
                }
            }
    }

    pub fn url(&self) -> String {
        if self.tls { format!("https://{self}") } else { self.to_string() }
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err("a host is given without a user or password".into());
        }
        let malformed = || format!("{text:?} is not [http://]host[:port] or *.domain[:port]");
        let lower = text.trim().to_ascii_lowercase();
        let (tls, rest) = match lower.split_once("://") {
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) => (true, rest),
            Some(_) => return Err(malformed()),
            None => (true, &*lower),
        };
        let (host, port) = split_port(rest.trim_end_matches('/')).ok_or_else(malformed)?;
        let is_valid = match host.strip_prefix("*.") {
            Some(domain) => is_host(domain) && domain.contains('.'),
            None => is_host(&host),
        };
        let endpoint = Endpoint { host, port: port.unwrap_or(usual_port(tls)) };
        is_valid.then_some(Self { tls, endpoint }).ok_or_else(malformed)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = self.endpoint.to_string();
        let short = whole.strip_suffix(&format!(":{}", usual_port(self.tls))).unwrap_or(&whole);
        write!(f, "{}{short}", if self.tls { "" } else { "http://" })
    }
}

fn usual_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_covers_only_its_own_host_and_port() {
        for (origin, host, port, expected) in [
            ("HTTPS://A.test./", "a.test", 443, true),
            ("a.test", "a.test", 80, false),
            ("a.test", "b.a.test", 443, false),
            ("*.a.test", "b.a.test", 443, true),
            ("*.a.test", "a.test", 443, false),
            ("*.a.test", "ba.test", 443, false),
            ("http://127.0.0.1:81", "localhost", 81, true),
            ("http://[2001:db8::1]", "2001:db8::1", 80, true),
        ] {
            let origin: Origin = origin.parse().unwrap();
            assert_eq!(origin.covers(&Endpoint { host: host.into(), port }), expected, "{origin}");
            assert_eq!(origin.to_string().parse(), Ok(origin));
        }
    }

    #[test]
    fn what_is_too_wide_or_no_host_is_refused() {
        for text in ["", "*", "*.com", "a.test/v1", "ftp://a.test", "me:pw@a.test", "a.test:0"] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}
