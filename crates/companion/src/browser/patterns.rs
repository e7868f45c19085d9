//! The two ways in which callers name addresses.

use belljar_protocol::{Error, Result};

/// A pattern with `*` or `{a,b}` is a glob for the whole address; any other is a part of it.
///
/// As in Playwright, `*` stops at a slash and `**` does not. At either end of a pattern, where
/// people mean "anything", `*` does not stop either.
pub fn matches(pattern: &str, url: &str) -> bool {
    if let Some((head, rest)) = pattern.split_once('{')
        && let Some((choices, tail)) = rest.split_once('}')
    {
        let with = |choice| matches(&format!("{head}{choice}{tail}"), url);
        return choices.split(',').any(with);
    }
    if !pattern.contains('*') {
        return url.contains(pattern);
    }
    let (pattern, url) = (pattern.as_bytes(), url.as_bytes());
    // For each length, whether the pattern so far can match that much of the address.
    let mut reached = vec![false; url.len() + 1];
    reached[0] = true;
    for (at, &byte) in pattern.iter().enumerate() {
        if byte == b'*' {
            let crosses = at == 0 || pattern.get(at + 1).is_none_or(|&next| next == b'*');
            for end in 0..url.len() {
                reached[end + 1] |= reached[end] && (crosses || url[end] != b'/');
            }
        } else {
            for end in (0..url.len()).rev() {
                reached[end + 1] = reached[end] && url[end] == byte;
            }
            reached[0] = false;
        }
    }
    reached[url.len()]
}

/// The parts of an address, or of a filter that may leave some out.
#[derive(Default, Clone, PartialEq)]
pub struct Address {
    pub scheme: String,
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
}

impl Address {
    pub fn read(url: &str) -> Option<Self> {
        let url = url.trim();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", url));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let authority = authority.rsplit('@').next()?;
        let (host, port) = match authority.rsplit_once(':').filter(|(_, it)| !it.ends_with(']')) {
            Some((host, "*")) => (host, None),
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (authority, None),
        };
        let (scheme, host) = (scheme.to_lowercase(), host.trim_end_matches('.').to_lowercase());
        Some(Self { scheme, host, port, path: path.into() })
    }

    pub fn origin(&self) -> (&str, &str, u16) {
        let usual = if self.scheme == "http" { 80 } else { 443 };
        (&self.scheme, &self.host, self.port.unwrap_or(usual))
    }
}

/// An entry of a block or allow list, in the format of Chromium's `URLBlocklist` policy.
pub struct Filter(Address);

impl Filter {
    pub fn list(field: &str, entries: &[String]) -> Result<Vec<Self>> {
        let read = |entry: &String| {
            let address =
                Address::read(entry).filter(|it| !it.host.is_empty() || it.scheme == "file");
            let usable = address.filter(|it| it.host == "*" || !it.host.contains(['*', ' ']));
            usable.map(Self).ok_or_else(|| {
                let form = "[scheme://][.]host[:port][/path] or *; a host includes its subdomains";
                Error::invalid(field, format_args!("{entry:?} is not {form}"))
            })
        };
        entries.iter().map(read).collect()
    }

    /// How closely it fits `url`, if it does.
    pub fn fit(&self, url: &Address) -> Option<(usize, usize)> {
        let Address { scheme, host, port, path } = &self.0;
        let path = path.trim_end_matches('*');
        let host_fits = match host.strip_prefix('.') {
            Some(exact) => url.host == exact,
            None => host == "*" || url.host == *host || url.host.ends_with(&format!(".{host}")),
        };
        let fits = host_fits
            && (matches!(scheme.as_str(), "" | "*") || *scheme == url.scheme)
            && port.is_none_or(|port| port == url.origin().2)
            && (path == "/" || url.path.starts_with(path));
        fits.then(|| (host.trim_matches('*').len(), path.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_and_parts_match_as_people_expect() {
        let url = "https://example.com/api/v1/users.json?page=2";
        for pattern in ["**/api/**", "*users*", "/v1/", "**/*.{png,json}*", "https://*/api/**"] {
            assert!(matches(pattern, url), "{pattern}");
        }
        for pattern in ["**/api/*.json?page=2", "**/*.json", "/v2/"] {
            assert!(!matches(pattern, url), "{pattern}");
        }
    }

    #[test]
    fn a_filter_covers_subdomains_but_not_lookalikes() {
        let fits = |filter: &str, url| {
            let filters = Filter::list("list", &[filter.into()]).unwrap();
            filters[0].fit(&Address::read(url).unwrap()).is_some()
        };
        assert!(fits("example.com", "https://a.Example.com./x"));
        assert!(fits("https://example.com:443/a", "https://user@example.com/ab"));
        assert!(fits("file://*", "file:///workspace"));
        assert!(!fits("example.com", "https://notexample.com"));
        assert!(!fits(".example.com", "https://a.example.com"));
    }
}
