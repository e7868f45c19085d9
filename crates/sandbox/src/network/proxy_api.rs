//! Serves `/v1/proxy`. None of it can widen the policy or go round the host's own upstream proxy.

use std::time::Duration;

use belljar_protocol::{
    Error, Reply, Result,
    file::{FileDelete, FileDownload},
    frame::{self, Control, Frame},
    network::{Endpoint, proxy::*},
    process::ProcessRun,
    random_id,
    verdict::Verdict,
    wire::{self, Body},
};
use futures_util::StreamExt;
use http::{Response, Uri};
use http_body_util::{BodyExt, Limited};
use serde_json::json;
use tokio::time::timeout;

use super::{
    Asker, dial, mapping,
    upstream::{Bypass, Proxy},
};
use crate::door::{self, Visit};

const AUTH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CREDENTIALS: usize = 16 << 10;

pub async fn list_mappings(visit: Visit, _: ListMappings) -> Result<Vec<Mapping>> {
    Ok(visit.lease.network.routes.current().mappings.iter().map(|it| it.describe()).collect())
}

pub async fn add_mapping(visit: Visit, written: AddMapping) -> Result<Mapping> {
    let mapping = mapping::Mapping::parse(written)?;
    let described = mapping.describe();
    visit.lease.network.routes.change(|routing| {
        routing.mappings.retain(|other| other.written.source != described.source);
        routing.mappings.push(mapping);
        Ok(())
    })?;
    Ok(described)
}

pub async fn remove_mapping(visit: Visit, RemoveMapping { source }: RemoveMapping) -> Result<()> {
    // AIO's Python SDK puts the source in the path unescaped, and loses a slash of `://`.
    let plain = |source: &str| source.replace("://", ":/");
    visit.lease.network.routes.change(|routing| {
        let found =
            routing.mappings.iter().position(|it| plain(&it.written.source) == plain(&source));
        let missing = || Error::not_found(format_args!("there is no mapping of {source:?}"));
        routing.mappings.remove(found.ok_or_else(missing)?);
        Ok(())
    })
}

pub async fn list_excludes(visit: Visit, _: ListExcludes) -> Result<Vec<String>> {
    Ok(visit.lease.network.routes.current().excludes.clone())
}

pub async fn add_exclude(visit: Visit, AddExclude { pattern }: AddExclude) -> Result<()> {
    if matches!(Bypass::parse(&pattern), None | Some(Bypass::Domain(_, Some(_)))) {
        let form = "expected one like *.example.com, .example.com or 10.0.0.0/8";
        return Err(Error::invalid("pattern", form));
    }
    visit.lease.network.routes.change(|routing| {
        routing.excludes.retain(|other| *other != pattern);
        routing.excludes.push(pattern);
        Ok(())
    })
}

pub async fn remove_exclude(visit: Visit, RemoveExclude { pattern }: RemoveExclude) -> Result<()> {
    visit.lease.network.routes.change(|routing| {
        let found = routing.excludes.iter().position(|other| *other == pattern);
        let missing = || Error::not_found(format_args!("{pattern:?} is not excluded"));
        routing.excludes.remove(found.ok_or_else(missing)?);
        Ok(())
    })
}

pub async fn get_upstream(visit: Visit, _: GetUpstream) -> Result<Option<Upstream>> {
    Ok(visit.lease.network.routes.current().upstream.as_ref().map(describe))
}

pub async fn set_upstream(visit: Visit, call: SetUpstream) -> Result<Upstream> {
    if call.server.len() > MAX_CREDENTIALS {
        return Err(Error::invalid("server", "it is longer than 16 KiB"));
    }
    let mut proxy = Proxy::parse(&call.server).map_err(|cause| Error::invalid("server", cause))?;
    if let Some(command) = call.auth_cmd.filter(|command| !command.trim().is_empty()) {
        proxy.credentials = Some(credentials(&visit, &command).await?);
    }
    let described = describe(&proxy);
    visit.lease.network.routes.change(|routing| {
        routing.upstream = Some(proxy);
        Ok(())
    })?;
    Ok(described)
}

pub async fn remove_upstream(visit: Visit, _: RemoveUpstream) -> Result<()> {
    visit.lease.network.routes.change(|routing| {
        routing.upstream = None;
        Ok(())
    })
}

pub async fn diagnose(visit: Visit, Diagnose { url }: Diagnose) -> Result<Response<Body>> {
    let invalid = || Error::invalid("url", "expected one like https://example.com/path");
    let whole = if url.contains("://") { url.clone() } else { format!("http://{url}") };
    let uri: Uri = whole.parse().map_err(|_| invalid())?;
    let (host, _) = uri.host().and_then(mapping::split_port).ok_or_else(invalid)?;
    let usual = if matches!(uri.scheme_str(), Some("https" | "wss")) { 443 } else { 80 };
    let destination = Endpoint { host, port: uri.port_u16().unwrap_or(usual) };

    let network = &visit.lease.network;
    let routing = network.routes.current();
    let mapping = routing.mapping_for(&destination, uri.path());
    let target = mapping.map_or(destination, |mapping| mapping.target.clone());
    let route = match mapping {
        Some(_) => "mapping",
        None if dial::is_inside(&target) => "direct",
        None if routing.upstream_for(&target.host).is_some() => "upstream",
        None if network.proxies.for_destination(&target).is_some() => "upstream",
        None => "direct",
    };
    let mut asker = Asker { actor: visit.actor.clone(), action: None, line: None };
    let failure = network.reach_target(&mut asker, target.clone()).await.err();
    let diagnosis = Diagnosis {
        url,
        matched_mapping: mapping.map(|mapping| mapping.describe()),
        resolved_target: Some(target.to_string()),
        target_reachable: failure.is_none(),
        route: route.into(),
    };
    Ok(wire::json_response(&Reply::ok(diagnosis).with_hint(failure.map(|it| it.text()))))
}

pub async fn health(visit: Visit, _: GetProxyHealth) -> Result<ProxyHealth> {
    let network = &visit.lease.network;
    let (routing, rules) = (network.routes.current(), network.rules());
    let targets = routing.mappings.iter().map(|mapping| &mapping.target);
    let hops = targets.chain(routing.upstream.iter().map(|proxy| &proxy.endpoint));
    let decisions =
        hops.filter(|hop| !dial::is_inside(hop)).map(|hop| rules.decide(Some(&hop.host), hop.port));
    let refused = decisions.filter(|it| it.verdict == Verdict::Deny).map(|it| it.reason);
    let mut inconsistencies: Vec<_> = refused.chain(network.proxies.faults().cloned()).collect();
    inconsistencies.dedup();
    let has_room = network.room.available_permits() > 0;
    Ok(ProxyHealth {
        healthy: has_room && inconsistencies.is_empty(),
        gost_alive: has_room,
        nginx_alive: has_room,
        config_consistent: inconsistencies.is_empty(),
        inconsistencies,
    })
}

fn describe(proxy: &Proxy) -> Upstream {
    let (username, password) = proxy.credentials.clone().unzip();
    Upstream { addr: proxy.endpoint.to_string(), username, password }
}

/// Runs `command` as any other of the caller's. It prints to a file, as output goes in the log.
async fn credentials(visit: &Visit, command: &str) -> Result<(String, String)> {
    let invalid = |cause: &str| Error::invalid("auth_cmd", cause);
    let path = format!("/tmp/.proxy-auth-{}", random_id(8));
    let argv = ["bash", "-c", &format!("exec >{path}\n{command}")].map(Into::into).into();
    let process = ProcessRun { argv, env: Default::default(), folder: None, terminal: None };
    let run = async {
        let (_open, input) = frame::channel();
        let output = door::pass(visit.clone(), process.into(), Some(input)).await?;
        let (mut frames, mut said) = (frame::read(output.into_body()), Vec::new());
        loop {
            match frames.next().await {
                Some(Ok(Frame::Control(Control::Exit(0)))) => return Ok(()),
                Some(Ok(Frame::Control(Control::Exit(code)))) => {
                    let said = String::from_utf8_lossy(&said);
                    return Err(invalid(format!("it exited with {code}. {said}").trim_end()));
                }
                Some(Ok(Frame::ErrorOutput(bytes))) if said.len() < 1024 => said.extend(bytes),
                Some(Ok(_)) => {}
                _ => return Err(Error::failed("the sandbox stopped before auth_cmd ended")),
            }
        }
    };
    let ran = timeout(AUTH_TIMEOUT, run).await;
    let file = json!({ "path": path });
    let printed = async {
        let download: FileDownload = serde_json::from_value(file.clone()).ok()?;
        let answer = door::send(visit.lease.guest(), download, None).await.ok()?;
        Some(Limited::new(answer.into_body(), MAX_CREDENTIALS).collect().await.ok()?.to_bytes())
    };
    let printed = printed.await.unwrap_or_default();
    let delete: FileDelete = serde_json::from_value(file).map_err(Error::failed)?;
    door::send(visit.lease.guest(), delete, None).await.ok();

    ran.map_err(|_| invalid("it did not end in 30 s"))??;
    let printed = String::from_utf8_lossy(&printed);
    let pair =
        printed.trim().split_once(':').ok_or_else(|| invalid("it must print user:password"))?;
    Ok((pair.0.into(), pair.1.into()))
}
