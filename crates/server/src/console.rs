//! Serves the console's files, which hold no data and need no key.

use std::{io::Read, sync::Arc};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Redirect},
    routing::get,
};
use belljar_protocol::Error;
use flate2::read::GzDecoder;
use http::{
    HeaderMap, Uri,
    header::{
        ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
        REFERRER_POLICY, VARY,
    },
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    app::{self, App},
    endpoint::Endpoints,
    failure::Answer,
    parameters::{PathValues, query_pairs},
};

/// Each file's name, and its content as gzip. All but `index.html` have their hash in their name.
pub type ConsoleFiles = &'static [(&'static str, &'static [u8])];

const PAGE: &str = "index.html";
/// The terminal writes its own style sheets. No style can load anything from another host, and
/// trusted types leave no way to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    font-src 'self'; connect-src 'self'; img-src 'self' blob:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'; frame-src 'self'";

pub fn add_routes(router: Router<Arc<App>>) -> Router<Arc<App>> {
    router.route("/", get(serve)).route("/console/{file}", get(serve))
}

/// AIO's dashboard and terminal pages lead to the screens that do their work.
pub fn add_aliases(endpoints: &mut Endpoints) {
    let terminal = async |State(app): app::State, mut path: PathValues, uri: Uri| {
        let sandbox = path.take("sandbox").unwrap_or_else(|| app.default_sandbox.clone());
        let session = query_pairs(&uri).find(|(name, _)| name == "session_id");
        let session = session.map(|(_, id)| format!("?session={}", encoded(&id)));
        let (sandbox, session) = (encoded(&sandbox), session.unwrap_or_default());
        Redirect::temporary(&format!("/#/sandboxes/{sandbox}/terminal{session}"))
    };
    endpoints.add_alias("/terminal", get(terminal));
    endpoints.add_alias("/index.html", get(terminal));
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

async fn serve(State(app): app::State, mut path: PathValues, headers: HeaderMap) -> Answer {
    let name = path.take("file").unwrap_or_else(|| PAGE.into());
    let absent = || Error::not_found(format_args!("the console has no file {name:?}"));
    let (_, packed) = *app.console.iter().find(|(it, _)| *it == name).ok_or_else(absent)?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        Some("woff2") => "font/woff2",
        _ => "text/plain; charset=utf-8",
    };
    let policy = format!("{POLICY} {}", app.previews.names.pattern());
    let described = [
        (CONTENT_TYPE, media_type),
        (CACHE_CONTROL, if name == PAGE { "no-cache" } else { "max-age=31536000, immutable" }),
        (CONTENT_SECURITY_POLICY, &policy),
        (REFERRER_POLICY, "same-origin"),
        (VARY, "accept-encoding"),
    ];
    let accepted = headers.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    if accepted.is_some_and(|encodings| encodings.contains("gzip")) {
        return Ok((described, [(CONTENT_ENCODING, "gzip")], packed).into_response());
    }
    let mut content = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut content).map_err(Error::failed)?;
    Ok((described, content).into_response())
}
