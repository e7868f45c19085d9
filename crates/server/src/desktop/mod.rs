//! The routes to a sandbox's browser and screen that do not follow from an operation's shape.

mod cdp;
mod links;
mod socket;
mod vnc;

use axum::{Json, body::Body, extract::State, response::IntoResponse};
use belljar_protocol::{
    Error, Method, Operation, Reply,
    desktop::{BrowserInfo, GetBrowserInfo, Size, TakeScreenshot},
};
use http::{
    HeaderMap, Uri,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};

use self::links::Links;
use crate::{
    app,
    auth::Target,
    endpoint::{Endpoint, Endpoints},
    failure::{Answer, Failure},
    parameters::Query,
};

const PAC: &str = "application/x-ns-proxy-autoconfig";
/// Proxies and rules apply to every connection as it leaves the sandbox, so a browser needs none.
const NO_PROXY: &str = "function FindProxyForURL(url, host) {\n  return \"DIRECT\";\n}\n";

pub fn add_routes(endpoints: &mut Endpoints) {
    let get = |name, path, about| Endpoint::new(name, Method::Get, path, about).per_sandbox();
    let (info, picture) = (GetBrowserInfo::INFO, TakeScreenshot::INFO);
    endpoints.add(
        get(info.name, "/v1/browser/info", info.description).reply::<Reply<BrowserInfo>>(),
        describe,
    );
    endpoints.add(
        get(picture.name, "/v1/browser/screenshot", picture.description)
            .parameters::<TakeScreenshot>()
            .raw_reply("image/png"),
        screenshot,
    );
    let about = "Get the browser's proxy script, which says to connect directly.";
    endpoints.add(
        get("desktop.proxy_script", "/v1/browser/proxy.pac", about).raw_reply(PAC),
        async |target: Target| -> Answer {
            target.manager.inspect(target.id())?;
            Ok(([(CONTENT_TYPE, PAC)], NO_PROXY).into_response())
        },
    );
    cdp::add_routes(endpoints);
    vnc::add_routes(endpoints);
}

async fn describe(
    State(app): app::State,
    target: Target,
    headers: HeaderMap,
    uri: Uri,
) -> Answer<Json<Reply<BrowserInfo>>> {
    let mut reply = target.manager.call(target.id(), GetBrowserInfo {}).await?;
    let links = Links::new(&app, &target, &headers, &uri);
    reply.data.cdp_url = links.devtools(&reply.data.inner_cdp_url);
    reply.data.vnc_url = links.viewer();
    Ok(Json(reply))
}

async fn screenshot(target: Target, Query(call): Query<TakeScreenshot>) -> Answer {
    let kind = [(CONTENT_TYPE, call.format.media_type()), (CACHE_CONTROL, "no-store")];
    let reply = target.manager.open(target.id(), call, None).await.map_err(Failure::in_query)?;
    let size = Size::from_headers(reply.headers());
    let size = size.ok_or_else(|| Error::failed("the sandbox did not tell the picture's size"))?;
    Ok((kind, size.to_headers(), Body::new(reply.into_body())).into_response())
}
