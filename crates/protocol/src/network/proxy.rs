//! AIO's `/v1/proxy`. It chooses routes; the policy still judges every hop. The owner serves it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;

operations! {
    /// List the destinations that are led elsewhere.
    "proxy.list_mappings": ListMappings => Vec<Mapping>, Reads, Json, Get "/v1/proxy/mappings";
    /// Lead a destination to another, such as a port in the sandbox. It replaces a mapping of the
    /// same source.
    "proxy.add_mapping": AddMapping => Mapping, Changes, Json, Post "/v1/proxy/mappings";
    /// Remove a mapping.
    "proxy.remove_mapping": RemoveMapping => (), Changes, Json,
        Delete "/v1/proxy/mappings/{*source}";
    /// List the destinations that skip the sandbox's upstream proxy.
    "proxy.list_excludes": ListExcludes => Vec<String>, Reads, Json, Get "/v1/proxy/excludes";
    /// Let destinations skip the sandbox's upstream proxy.
    "proxy.add_exclude": AddExclude => (), Changes, Json, Post "/v1/proxy/excludes";
    /// Remove an exclusion.
    "proxy.remove_exclude": RemoveExclude => (), Changes, Json, DeleteWithBody "/v1/proxy/excludes";
    /// Show the upstream proxy that was set for this sandbox. The host's own is never shown.
    "proxy.get_upstream": GetUpstream => Option<Upstream>, Reads, Json, Get "/v1/proxy/upstream";
    /// Send this sandbox's new connections through an HTTP proxy, which the policy must allow.
    "proxy.set_upstream": SetUpstream => Upstream, Changes, Json, Put "/v1/proxy/upstream";
    /// Stop using the upstream proxy that was set for this sandbox.
    "proxy.remove_upstream": RemoveUpstream => (), Changes, Json, Delete "/v1/proxy/upstream";
    /// Tell which way a URL would take, and try to connect if the policy allows that unasked.
    "proxy.diagnose": Diagnose => Diagnosis, Reads, Json, Get "/v1/proxy/diagnose";
    /// Tell whether the sandbox's connections are being served.
    "proxy.health": GetProxyHealth => ProxyHealth, Reads, Json, Get "/v1/proxy/health";
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListMappings {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AddMapping {
    /// `[http(s)://]host[:port][/path]`. The host may begin with `*.`. Without a port or scheme,
    /// ports 80 and 443 are meant. A path works for plain HTTP only.
    pub source: String,
    /// `[host:]port[/path]`. Without a host, or with a loopback one, the port is the sandbox's own.
    pub target: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RemoveMapping {
    pub source: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Mapping {
    pub source: String,
    pub target: String,
    pub source_host: String,
    pub source_path: String,
    /// The target's port.
    pub internal_port: u16,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListExcludes {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AddExclude {
    /// A domain with all below it, an address or a CIDR range.
    pub pattern: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RemoveExclude {
    pub pattern: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetUpstream {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SetUpstream {
    /// `[http://][user:password@]host:port`. A loopback host is the sandbox's own.
    pub server: String,
    /// A command that prints `user:password`. It runs once, in the sandbox, under its policy.
    pub auth_cmd: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RemoveUpstream {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Upstream {
    pub addr: String,
    pub username: Option<String>,
    pub password: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Diagnose {
    pub url: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub url: String,
    pub matched_mapping: Option<Mapping>,
    pub resolved_target: Option<String>,
    /// If not, the reply's `hint` says why.
    pub target_reachable: bool,
    /// `mapping`, `upstream` or `direct`.
    pub route: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetProxyHealth {}

/// The fields are AIO's. Here one proxy, in the sandbox's owner, does the work of both its programs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProxyHealth {
    pub healthy: bool,
    /// There is room for another connection.
    pub gost_alive: bool,
    /// The same as `gost_alive`.
    pub nginx_alive: bool,
    pub config_consistent: bool,
    /// Routes that cannot be used, such as one to a target that the policy refuses.
    pub inconsistencies: Vec<String>,
}
