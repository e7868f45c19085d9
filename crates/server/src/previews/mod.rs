//! Previews, VS Code and JupyterLab: web servers in a sandbox, reached through this one.
//!
//! Programs use paths on the server's own name. Browsers are sent on to a host name for each
//! sandbox and port, where no route of the API answers. See `docs/console.md`.

pub mod cookies;
mod forward;
mod names;
mod pages;
mod paths;
mod pool;
mod scrub;
mod sign_in;
mod sites;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use belljar_protocol::{Code, Error, Result};
use http::{HeaderMap, StatusCode};

pub use self::{
    names::Name,
    paths::{add_routes, by_path, take_port_from_host},
};
use self::{names::Names, pool::Pool, sign_in::SignIn};
use crate::{app::App, failure::Failure};

/// AIO's way to name a port, whatever the path.
pub const PORT_HEADER: &str = "x-aio-proxy-port";

pub struct Previews {
    pub names: Names,
    pool: Pool,
    sign_in: SignIn,
    /// The one that the server listens on.
    pub port: u16,
}

impl Previews {
    pub fn new(url: Option<&str>, port: u16, has_tls: bool) -> Result<Self> {
        let mut names = Names::new(url)?;
        names.secure |= has_tls && url.is_none();
        Ok(Self { names, pool: Pool::default(), sign_in: SignIn::new(), port })
    }
}

/// A link that signs one browser in.
pub fn sign_in_link(app: &App) -> String {
    sign_in::link(app)
}

/// Answers a request to one of the previews' host names.
pub async fn by_name(app: &App, name: Name, request: Request) -> Response {
    let for_a_person = is_navigation(request.headers());
    let answer = match name {
        Name::SignIn => sign_in::serve(app, request).await,
        Name::Site(site) => sites::serve(app, site, request).await,
    };
    answer.unwrap_or_else(|error| failure(error, for_a_person))
}

/// Whether a browser is about to show the answer as a page.
fn is_navigation(headers: &HeaderMap) -> bool {
    match headers.get("sec-fetch-mode") {
        Some(mode) => mode == "navigate",
        // Browsers send the first only to secure and local addresses.
        None => headers.contains_key("upgrade-insecure-requests"),
    }
}

fn failure(error: Error, for_a_person: bool) -> Response {
    let status = match error.code {
        Code::Refused | Code::Failed => StatusCode::BAD_GATEWAY,
        code => code.status(),
    };
    match for_a_person {
        true => (status, pages::problem(&error)).into_response(),
        false => (status, Failure::from(error)).into_response(),
    }
}
