//! A preview's own host name. A ticket for it alone is exchanged there for a cookie, which counts
//! only for requests that its own pages or the user made.

use std::time::Duration;

use axum::{
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use belljar_protocol::{Code, Error, Result};
use http::{
    HeaderMap, Uri,
    header::{ORIGIN, SET_COOKIE},
};

use super::{
    cookies::{self, Cookie},
    forward::{Course, forward},
    is_navigation,
    names::Site,
    pages,
    scrub::{self, Origin},
    sign_in,
};
use crate::{
    app::App,
    auth::{Caller, Target},
    parameters::query_pairs,
};

const VISIT: Duration = Duration::from_hours(12);

/// The URL that lets `caller`'s browser in to `page`.
pub fn entrance(
    app: &App,
    caller: &Caller,
    site: &Site,
    page: &str,
    headers: &HeaderMap,
) -> Result<String> {
    caller.narrow(Some(site.sandbox.clone()))?;
    let tickets = &app.credentials.tickets;
    let ticket = tickets.seal(&format!("enter {site}"), caller, tickets.lifetime);
    let joint = if page.contains('?') { '&' } else { '?' };
    Ok(format!("{}{page}{joint}ticket={ticket}", app.previews.names.origin(site, headers)?))
}

pub async fn serve(app: &App, site: Site, request: Request) -> Result<Response> {
    let (uri, headers) = (request.uri().clone(), request.headers());
    let own_origin = app.previews.names.origin(&site, headers)?;
    let is_own = is_own_request(headers, &own_origin);
    let navigates = is_navigation(headers);
    let page = || format!("{}{}", uri.path(), scrub::query(app, Origin::Preview, &uri));

    // The page must not find the credential in its address.
    if navigates && let Some(caller) = from_query(app, &site, &uri) {
        caller.narrow(Some(site.sandbox.clone()))?;
        let cookie = Cookie {
            port: app.previews.port,
            value: &app.credentials.tickets.seal(&format!("visit {site}"), &caller, VISIT),
            path: "/",
            lifetime: VISIT,
            secure: app.previews.names.secure,
            framed: headers.get("sec-fetch-dest").is_some_and(|place| place == "iframe"),
        };
        // After a redirect, the browser would still say that another site made the request.
        let onward = pages::onward(&(own_origin + &page()));
        return Ok(([(SET_COOKIE, cookie.header())], onward).into_response());
    }

    let visitor = cookies::ours(headers)
        .filter(|_| is_own)
        .find_map(|value| app.holder(&format!("visit {site}"), value));
    let identify = || app.caller_of(Some(&site.sandbox), headers, &uri);
    let caller = match visitor.map_or_else(identify, Ok) {
        Ok(caller) => caller,
        Err(error) if error.code != Code::Unauthorized => return Err(error),
        Err(_) if navigates && is_own => {
            let location = sign_in::on_the_way_to(app, &site, &page(), headers)?;
            return Ok(Redirect::to(&location).into_response());
        }
        Err(_) if navigates => return Ok(pages::confirm(&(own_origin + &page()))),
        Err(_) if !is_own && headers.contains_key(ORIGIN) => {
            return Err(Error::new(Code::Forbidden, "another site's page cannot use this preview"));
        }
        Err(error) => return Err(error),
    };
    let named = Some(site.sandbox).filter(|id| *id != app.default_sandbox);
    let target = Target::new(app, caller, named).await?;
    let (destination, origin) = (site.destination, Origin::Preview);
    forward(app, target, Course { destination, origin, prefix: "", path: uri.path() }, request)
        .await
}

fn from_query(app: &App, site: &Site, uri: &Uri) -> Option<Caller> {
    let mut tickets = query_pairs(uri).filter(|(name, _)| name == "ticket");
    tickets
        .find_map(|(_, ticket)| app.holder(&format!("enter {site}"), &ticket))
        .or_else(|| app.credentials.admit(app.manager.store(), &HeaderMap::new(), uri).ok())
}

/// Whether the browser vouches that the user, or a page of `origin`, made the request.
fn is_own_request(headers: &HeaderMap, origin: &str) -> bool {
    match headers.get("sec-fetch-site") {
        Some(site) => site == "same-origin" || site == "none",
        // As for a WebSocket.
        None => headers.get(ORIGIN).is_some_and(|sender| sender == origin),
    }
}
