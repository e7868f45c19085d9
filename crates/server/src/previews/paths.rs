//! The ways in on the server's own name: a path, or AIO's header or host name.

use std::{net::Ipv4Addr, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Redirect, Response},
    routing::any,
};
use belljar_protocol::{Code, Error, Result};
use http::{HeaderMap, HeaderValue, header::HOST};

use super::{
    PORT_HEADER, failure,
    forward::{Course, forward},
    is_navigation,
    names::{self, Destination, Site},
    scrub::{self, Origin},
    sites,
};
use crate::{
    app::{self, App},
    auth::Target,
};

const PREFIXES: [&str; 4] = ["/proxy/{port}", "/absproxy/{port}", "/code-server", "/jupyter"];

pub fn add_routes(mut router: Router<Arc<App>>) -> Router<Arc<App>> {
    let handler = any(async |State(app): app::State, request| by_path(&app, request).await);
    for sandbox in ["", "/s/{sandbox}"] {
        for prefix in PREFIXES {
            for rest in ["", "/", "/{*rest}"] {
                router = router.route(&format!("{sandbox}{prefix}{rest}"), handler.clone());
            }
        }
    }
    router
}

/// Turns AIO's `PORT-NAME`, where the name is the server's, into that name and the header.
pub fn take_port_from_host(app: &App, headers: &mut HeaderMap) {
    // Anyone can register `80-example.com` and rebind it. Only the key keeps such a page out.
    let is_safe = |name: &str| {
        !app.manager.settings().server.keyless
            || !name.contains('.')
            || name.parse::<Ipv4Addr>().is_ok()
    };
    let split = |host: &HeaderValue| {
        let (port, host) = host.to_str().ok()?.split_once('-')?;
        let port = HeaderValue::from(names::port(port)?.get());
        let name = host.split(':').next()?;
        (app.sites.serves(name) && is_safe(name)).then_some((port, host.parse().ok()?))
    };
    if let Some((port, host)) = headers.get(HOST).and_then(split) {
        headers.insert(PORT_HEADER, port);
        headers.insert(HOST, host);
    }
}

pub async fn by_path(app: &App, request: Request) -> Response {
    let for_a_person = is_navigation(request.headers());
    serve(app, request, for_a_person).await.unwrap_or_else(|error| failure(error, for_a_person))
}

async fn serve(app: &App, request: Request, for_a_person: bool) -> Result<Response> {
    let uri = request.uri().clone();
    let (sandbox, course) = read(uri.path(), request.headers())?;
    let caller = app.caller_of(sandbox, request.headers(), &uri);
    if !for_a_person {
        let target = Target::new(app, caller?, sandbox.map(str::to_owned)).await?;
        return forward(app, target, course, request).await;
    }

    let id = sandbox.unwrap_or(&app.default_sandbox);
    let site = Site::new(course.destination, id).ok_or_else(|| Error::no_sandbox(id))?;
    let page = format!("{}{}", course.path, scrub::query(app, Origin::Server, &uri));
    let location = match caller {
        Ok(caller) => sites::entrance(app, &caller, &site, &page, request.headers())?,
        // The browser may have a cookie there, or else can sign in.
        Err(error) if error.code == Code::Unauthorized => {
            app.previews.names.origin(&site, request.headers())? + &page
        }
        Err(error) => return Err(error),
    };
    Ok(Redirect::to(&location).into_response())
}

/// Also tells which sandbox the path names, if any.
fn read<'a>(whole: &'a str, headers: &HeaderMap) -> Result<(Option<&'a str>, Course<'a>)> {
    // The first segment of a path, and the rest from its slash on.
    let first = |path: &'a str| {
        let path = path.strip_prefix('/').unwrap_or(path);
        path.split_at(path.find('/').unwrap_or(path.len()))
    };
    let port = |text: &str| {
        names::port(text).map(Destination::Port).ok_or_else(|| {
            Error::invalid("port", format_args!("expected 1 to 65535, got {text:?}"))
        })
    };
    let (sandbox, below) = match first(whole) {
        ("s", rest) if rest.len() > 1 => (Some(first(rest).0), first(rest).1),
        _ => (None, whole),
    };
    let (destination, path) = match (headers.get(PORT_HEADER), first(below)) {
        (Some(number), _) => (port(&String::from_utf8_lossy(number.as_bytes()))?, below),
        (None, ("code-server", rest)) => (Destination::Editor, rest),
        (None, ("jupyter", rest)) => (Destination::Lab, rest),
        (None, ("absproxy", rest)) => (port(first(rest).0)?, below),
        (None, (_, rest)) => (port(first(rest).0)?, first(rest).1),
    };
    let prefix = &whole[..whole.len() - path.len()];
    let path = if path.is_empty() { "/" } else { path };
    Ok((sandbox, Course { destination, origin: Origin::Server, prefix, path }))
}
