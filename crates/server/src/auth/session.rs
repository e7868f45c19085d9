//! The console's sign-in: a cookie that no script can read, and a token for a header. Neither counts
//! alone. Cookies ignore ports, so a sandbox's published port is sent the cookie; but only the
//! console's own origin has the token.

use std::time::Duration;

use axum::{Json, body::Body, extract::State, response::IntoResponse};
use belljar_protocol::{Code, Error, Method, random_id};
use http::{
    HeaderMap, StatusCode,
    header::{CACHE_CONTROL, ORIGIN, SET_COOKIE},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LinkCode;
use crate::{
    app::{self, App},
    endpoint::{Endpoint, Endpoints},
    failure::Answer,
    parameters,
    previews::cookies::{self, Cookie},
};

const HEADER: &str = "x-belljar-session";
const LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_BODY: usize = 16 << 10;

pub struct Sessions {
    /// From the API key, so that sessions outlast a restart and end when the key is replaced.
    secret: [u8; 32],
    link: LinkCode,
}

impl Sessions {
    pub fn new(api_key: &str) -> Self {
        let secret = blake3::derive_key("belljar console session", api_key.as_bytes());
        Self { secret, link: LinkCode::new() }
    }

    /// The id of the sign-in whose two halves are in `headers`. It may have ended.
    pub fn presented(&self, headers: &HeaderMap) -> Option<String> {
        let token = blake3::Hash::from_hex(headers.get(HEADER)?.as_bytes()).ok()?;
        cookies::ours(headers).any(|cookie| self.token(cookie) == token).then(|| id_of(token))
    }

    fn token(&self, cookie: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.secret, cookie.as_bytes())
    }
}

fn id_of(token: blake3::Hash) -> String {
    blake3::hash(token.as_bytes()).to_string()
}

/// For the link that `serve` prints.
pub fn code(app: &App) -> &str {
    &app.credentials.sessions.link.text
}

pub fn add_routes(endpoints: &mut Endpoints) {
    const PATH: &str = "/api/session";
    let about = "Sign a browser in. It gets a cookie, and sends `token` with that as the header \
        `X-Belljar-Session`.";
    let endpoint = Endpoint::new("auth.sign_in", Method::Post, PATH, about).keyless();
    endpoints.add(endpoint.parameters::<SignIn>().reply::<Session>(), begin);
    let about = "End that sign-in, and the tickets that it made.";
    let endpoint = Endpoint::new("auth.sign_out", Method::Delete, PATH, about);
    endpoints.add(endpoint.keyless().status(StatusCode::NO_CONTENT), end);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SignIn {
    /// From the link that `belljar serve` printed. It works once.
    code: Option<String>,
    /// The API key, in its place.
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Session {
    token: String,
}

async fn begin(State(app): app::State, headers: HeaderMap, body: Body) -> Answer {
    let SignIn { code, key } =
        parameters::from_fields(parameters::json_fields(body, MAX_BODY).await?)?;
    let sessions = &app.credentials.sessions;
    let (is_valid, refusal) = match (code, key) {
        (Some(code), None) => {
            (sessions.link.redeem(&code), "that link was used already, or has expired")
        }
        (None, Some(key)) => {
            app.credentials.allow_api_key()?;
            (app.credentials.is_api_key(key.trim()), "that is not this server's API key")
        }
        _ => return Err(Error::invalid("key", "give either `key` or `code`").into()),
    };
    if !is_valid {
        app.credentials.rates.count_failure()?;
        return Err(Error::new(Code::Unauthorized, refusal).into());
    }
    let value = random_id(32);
    let token = sessions.token(&value);
    app.manager.store().add_session(&id_of(token), Timestamp::now() + LIFETIME)?;
    let token = token.to_string();
    let cookie = [(SET_COOKIE, cookie(&app, &headers, &value, LIFETIME))];
    Ok((cookie, [(CACHE_CONTROL, "no-store")], Json(Session { token })).into_response())
}

async fn end(State(app): app::State, headers: HeaderMap) -> Answer {
    if let Some(id) = app.credentials.sessions.presented(&headers) {
        app.manager.store().remove_session(&id)?;
    }
    let cookie = [(SET_COOKIE, cookie(&app, &headers, "", Duration::ZERO))];
    Ok((StatusCode::NO_CONTENT, cookie).into_response())
}

fn cookie(app: &App, headers: &HeaderMap, value: &str, lifetime: Duration) -> String {
    let secure = crate::https::is_secure(headers)
        || headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    Cookie { port: app.previews.port, value, path: "/", lifetime, secure, framed: false }.header()
}
