//! A browser's sign-in. Its cookie is on a host name of its own, and is good for one thing: getting
//! a ticket for the preview that sent the browser here.

use std::time::Duration;

use axum::{
    body::to_bytes,
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use belljar_protocol::{Code, Error, Result, random_id};
use http::{
    HeaderMap, Method, StatusCode, Uri,
    header::{AUTHORIZATION, ORIGIN, SET_COOKIE},
};

use super::{
    cookies::{self, Cookie},
    names::{Destination, SIGN_IN, Site},
    pages, sites,
};
use crate::{
    app::App,
    auth::{Caller, LinkCode},
    parameters::query_pairs,
};

const SESSION: Duration = Duration::from_hours(7 * 24);
/// For filling in the form.
const PATIENCE: Duration = Duration::from_hours(1);
const MAX_FORM: usize = 16 << 10;

pub struct SignIn {
    /// Cookies ignore ports, so a page on another port of this name would get one whose path it knew.
    path: String,
    /// The printed link's.
    code: LinkCode,
}

impl SignIn {
    pub fn new() -> Self {
        Self { path: format!("/{}", random_id(12)), code: LinkCode::new() }
    }
}

pub fn link(app: &App) -> String {
    let origin = app.previews.names.origin_at(SIGN_IN, Some(app.previews.port));
    format!("{origin}/?code={}", app.previews.sign_in.code.text)
}

/// Where to send a browser that wants `page`. It is sealed, so that no other page can ask for it.
pub fn on_the_way_to(app: &App, site: &Site, page: &str, headers: &HeaderMap) -> Result<String> {
    let wish = app.credentials.tickets.seal("wish", &(site, page), PATIENCE);
    let origin = app.previews.names.origin(SIGN_IN, headers)?;
    Ok(format!("{origin}{}?for={wish}", app.previews.sign_in.path))
}

pub async fn serve(app: &App, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let path = &app.previews.sign_in.path;
    let parameter =
        |wanted| query_pairs(&head.uri).find(|(name, _)| name == wanted).map(|(_, value)| value);

    if head.method == Method::POST {
        let own = app.previews.names.origin(SIGN_IN, &head.headers)?;
        if head.headers.get(ORIGIN).is_none_or(|sender| *sender != own) {
            return Err(Error::new(Code::Forbidden, "sign in with this server's own form"));
        }
        let form = to_bytes(body, MAX_FORM).await;
        let form = form.map_err(|error| Error::new(Code::TooLarge, error))?;
        let again = match head.uri.path_and_query() {
            Some(here) if here.path() == path => here.as_str(),
            _ => path,
        };
        return Ok(match by_key(app, &form) {
            Ok(caller) => begin_session(app, &caller, again),
            Err(error) => refusal(&error.message),
        });
    }
    if let Some(code) = parameter("code") {
        return Ok(match app.previews.sign_in.code.redeem(&code) {
            true => begin_session(app, &Caller::by_link(), path),
            false => refusal("that link was used already, or has expired"),
        });
    }
    if head.uri.path() != path {
        return Ok(Redirect::to(path).into_response());
    }
    let Some(caller) = cookies::ours(&head.headers).find_map(|it| app.holder("session", it)) else {
        return Ok((StatusCode::UNAUTHORIZED, pages::sign_in(None)).into_response());
    };
    let wish = parameter("for").and_then(|wish| app.credentials.tickets.unseal("wish", &wish));
    let Some((site, page)): Option<(Site, String)> = wish else {
        return welcome(app, &caller, &head.headers);
    };
    Ok(match sites::entrance(app, &caller, &site, &page, &head.headers) {
        Ok(location) => Redirect::to(&location).into_response(),
        Err(error) => refusal(&error.message),
    })
}

fn by_key(app: &App, form: &[u8]) -> Result<Caller> {
    let key = form_urlencoded::parse(form).find(|(name, _)| name == "key");
    let header = key.and_then(|(_, key)| format!("Bearer {}", key.trim()).parse().ok());
    let headers = HeaderMap::from_iter(header.map(|header| (AUTHORIZATION, header)));
    app.credentials.admit(app.manager.store(), &headers, &Uri::default())
}

fn begin_session(app: &App, caller: &Caller, next: &str) -> Response {
    let cookie = Cookie {
        port: app.previews.port,
        value: &app.credentials.tickets.seal("session", caller, SESSION),
        path: &app.previews.sign_in.path,
        lifetime: SESSION,
        secure: app.previews.names.secure,
        framed: false,
    };
    ([(SET_COOKIE, cookie.header())], Redirect::to(next)).into_response()
}

fn refusal(cause: &str) -> Response {
    (StatusCode::UNAUTHORIZED, pages::sign_in(Some(cause))).into_response()
}

fn welcome(app: &App, caller: &Caller, headers: &HeaderMap) -> Result<Response> {
    let sandbox = caller.narrow(None)?.unwrap_or_else(|| app.default_sandbox.clone());
    let link = |destination| {
        on_the_way_to(app, &Site { destination, sandbox: sandbox.clone() }, "/", headers)
    };
    let ports = app.previews.names.origin(format_args!("PORT-{sandbox}"), headers)?;
    Ok(pages::welcome(&link(Destination::Editor)?, &link(Destination::Lab)?, &ports))
}
