//! What `belljar doctor` says of the network.

use belljar_linux::network::probe;

use super::upstream::HostProxies;
use crate::{Check, Finding, Settings};

const TOPIC: &str = "network";

pub fn examine(settings: &Settings) -> Finding {
    let limited = |detail, remedy: &str| Finding {
        topic: TOPIC,
        check: Check::Limited,
        detail,
        remedy: Some(remedy.into()),
    };
    let proxies = HostProxies::of_this_process(settings);
    if let Err(error) = probe() {
        let remedy = "allow that call; in Docker, add --security-opt seccomp=unconfined";
        limited(format!("no connection can leave a sandbox: {error}"), remedy)
    } else if let Some(fault) = proxies.faults().next() {
        limited(
            fault.clone(),
            "set sandbox.upstream_proxy to an http:// proxy, or to \"\" for none",
        )
    } else if let Some(proxy) = proxies.named().flatten().next() {
        Finding::good(TOPIC, format!("connections leave through {}", proxy.endpoint))
    } else {
        Finding::good(TOPIC, "connections leave directly")
    }
}
